"""Kubernetes Events are sent without repeats or floods."""

from types import SimpleNamespace

from tests.simulation.run import Clock
from tests.unit.operator.builders import OWNER
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.status.events import PER_WINDOW, WINDOW, Events


def events_and_sent(clock):
    sent = []
    cluster = SimpleNamespace(namespace="ci", create=lambda _, event: sent.append(event["message"]))
    return Events(cluster, SimpleNamespace(start=lambda group, name, work: work()), clock), sent


def test_a_repeat_is_sent_only_after_the_window():
    clock = Clock()
    events, sent = events_and_sent(clock)
    for pause, total in ((0, 1), (WINDOW - 1, 1), (2, 2)):
        clock.now += pause
        events.emit(OWNER.reference(), Cause(Reason.POD_REFUSED, "Over quota."))
        assert len(sent) == total


def test_a_flood_of_one_reason_does_not_silence_another():
    events, sent = events_and_sent(Clock())
    for number in range(2 * PER_WINDOW):
        events.emit(OWNER.reference(), Cause(Reason.POD_CREATED, f"Created pod {number}."))
    events.emit(OWNER.reference(), Cause(Reason.POD_REFUSED, "Over quota."))
    assert (len(sent), sent[-1]) == (PER_WINDOW + 1, "Over quota.")
