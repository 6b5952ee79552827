"""A runner that registers and cannot connect to GitHub: the back-off, and what the pool says."""

import pytest

from tests.unit.operator import test_lifecycle_transitions as transitions
from tests.unit.operator.builders import NOW
from tests.unit.operator.test_lifecycle_transitions import pod_in, pool
from tests.unit.operator.test_pod_parsing import exited, parsed
from warmforge.api import names
from warmforge.api.reasons import Reason
from warmforge.api.values import precise_timestamp
from warmforge.controller.runners.lifecycle import CONNECT_PATIENCE, PROVEN_AFTER
from warmforge.model import Job, Pool, State
from warmforge.planning.actions import Retire
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot
from warmforge.policy.connection import explain
from warmforge.protocol.messages import FinalReport, Heartbeat, RunnerConnection

SILENCE = Heartbeat(has_job=False, connection=RunnerConnection(connected=False))
CONNECTED = Heartbeat(has_job=False, connection=RunnerConnection(connected=True))

time, lifecycle = transitions.time, transitions.lifecycle


def planned(lifecycle, pod, now):
    spec = pool().spec
    target = spec.github.target
    job = Job(1, target.api_url, "acme/app", 1, 1, frozenset({"gpu"}), "queued", NOW)
    pools = [Pool("gpu", spec, pod.runner.revision)]
    return plan(Snapshot(now, pools, [job], [pod.runner], unconnected=lifecycle.unconnected), lifecycle.histories)


def idle_since(now):
    return pod_in(State.IDLE, dict.fromkeys((names.CREATED, names.STATE_SINCE), precise_timestamp(now)))


def failed_pod(lifecycle, time):
    pod = pod_in(State.IDLE)
    time.now += CONNECT_PATIENCE + 1
    lifecycle.heartbeat(pod.parsed, SILENCE)
    return pod


def test_it_is_deregistered_and_not_replaced_at_once(lifecycle, time):
    result = planned(lifecycle, failed_pod(lifecycle, time), time.now)
    [retire] = result.actions
    report = result.reports["gpu"]
    assert isinstance(retire, Retire)
    assert retire.cause == report.problem == report.waiting
    assert retire.cause.reason is Reason.RUNNER_CANNOT_CONNECT
    assert "allowedCidrs" in retire.cause.message


def test_its_replacement_proves_nothing_until_it_connects(lifecycle, time):
    lifecycle.pod_gone(failed_pod(lifecycle, time).parsed)
    history, delays = lifecycle.histories["gpu"], []
    for _ in range(3):
        delays.append(history.retry_at - time.now)
        pod = idle_since(history.retry_at)
        time.now = history.retry_at + PROVEN_AFTER + 1
        lifecycle.heartbeat(pod.parsed, SILENCE)
        assert planned(lifecycle, pod, time.now).reports["gpu"].waiting.reason is Reason.RUNNER_CANNOT_CONNECT
        time.now += CONNECT_PATIENCE - PROVEN_AFTER
        lifecycle.heartbeat(pod.parsed, SILENCE)
        lifecycle.pod_gone(pod.parsed)
    assert delays == [5, 10, 20]
    lifecycle.heartbeat(idle_since(time.now + 1).parsed, CONNECTED)
    assert history.failure is None


@pytest.mark.parametrize("beat", [CONNECTED, Heartbeat(has_job=True)])
def test_a_runner_that_connects_after_an_outage_stays_and_clears_the_failure(lifecycle, time, beat):
    pod = failed_pod(lifecycle, time)
    time.now += 600
    lifecycle.heartbeat(pod.parsed, beat)
    assert (lifecycle.unconnected, lifecycle.histories["gpu"].failure) == ({}, None)


@pytest.mark.parametrize(("state", "beat"), [(State.BUSY, SILENCE), (State.IDLE, Heartbeat(has_job=False))])
def test_a_busy_runner_and_an_older_agent_are_left_alone(lifecycle, time, state, beat):
    time.now += 3600
    lifecycle.heartbeat(pod_in(state).parsed, beat)
    assert (lifecycle.unconnected, lifecycle.histories["gpu"].failure) == ({}, None)


def test_a_refused_session_is_named_although_the_runner_exits_with_0():
    refused = RunnerConnection(
        connected=False, error="POST request to https://b/session failed. HTTP Status: Forbidden."
    )
    status = exited(0) | exited(0, "agent", message=FinalReport(connection=refused).model_dump_json())
    cause = parsed(status).runner.exit
    assert cause.reason is Reason.RUNNER_CANNOT_CONNECT
    assert "runnerImage" in cause.message


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("", "allowedCidrs"),
        ("POST request to https://b/session failed (Socket Error: TimedOut).", "allowedCidrs"),
        ("POST request to https://b/session failed (Socket Error: TryAgain).", "DNS"),
        ("POST request to https://b/session failed. Name or service not known (b:443).", "DNS"),
        ("POST request to https://b/session failed (HTTP Status: ServiceUnavailable).", "keeps trying"),
        ("The token is not valid until 12:00. Current server time is 11:00.", "node's clock"),
    ],
)
def test_the_fix_follows_from_the_error(error, fix):
    assert fix in explain(error).message
    assert error in explain(error).message
