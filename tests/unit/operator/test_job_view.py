import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.operator.builders import REPOSITORY, job, seeded
from warmforge.queue.view import LISTING_LAG, JobView

ON_POD = {"runner_id": 5, "runner_name": "pod"}
LIFE = [job(status="waiting"), job(), job(status="in_progress", **ON_POD), job(status="completed", **ON_POD)]
WAITING, QUEUED, RUNNING, DONE = LIFE


def told(*deliveries):
    view = JobView(lambda: None)
    for now, delivery in enumerate(deliveries):
        view.announce(delivery, now)
    return view


@seeded
@given(st.lists(st.sampled_from(LIFE), max_size=8))
def test_webhooks_in_any_order_never_move_a_started_job_back(deliveries):
    view = told(*deliveries)
    furthest = DONE if DONE in deliveries else RUNNING if RUNNING in deliveries else None
    assert view.on_runner("pod") == furthest
    assert bool(view.queued) == (furthest is None and deliveries[-1:] == [QUEUED])


@seeded
@given(st.data(), st.integers(0, 3))
def test_one_poll_repairs_whatever_webhooks_were_lost(data, stage):
    view = told(*data.draw(st.lists(st.sampled_from(LIFE[: stage + 1]), max_size=8)))
    truth = LIFE[stage]
    view.observe_run(REPOSITORY, 1, [truth], 100)
    assert bool(view.queued) == (truth is QUEUED)
    assert view.on_runner("pod") == (truth if truth.runner_name else None)
    assert view.unfinished_runs(REPOSITORY) == (set() if truth is DONE else {1})


def test_a_job_behind_an_environment_gate_is_queued_again():
    assert told(QUEUED, WAITING).queued == {}
    assert told(QUEUED, WAITING, QUEUED).queued == {1: QUEUED}


@pytest.mark.parametrize(("asked_at", "queued"), [(-1, False), (60, False), (LISTING_LAG + 1, True)])
def test_only_a_poll_that_cannot_be_lagging_puts_a_job_back_in_the_queue(asked_at, queued):
    view = told(RUNNING)
    view.observe(QUEUED, asked_at)
    assert (bool(view.queued), view.on_runner("pod") is None) == (queued, queued)


def test_completed_is_final():
    view = told(DONE)
    view.observe(QUEUED, 100)
    assert (view.queued, view.completed(1)) == ({}, DONE)


@pytest.mark.parametrize("status", ["in_progress", "completed"])
def test_a_delivery_that_names_no_runner_does_not_erase_the_known_one(status):
    assert told(RUNNING, job(status=status)).on_runner("pod") is not None


@pytest.mark.parametrize(("asked_at", "kept"), [(5, True), (120, False)])
def test_a_job_that_lists_lack_is_dropped_only_after_they_had_time_to_catch_up(asked_at, kept):
    view = told(QUEUED)
    view.observe_run(REPOSITORY, 1, [], asked_at)
    assert bool(view.queued) is kept


def test_forgetting_a_repository_spares_the_others():
    view = told(QUEUED, job(2, repository="acme/other"))
    view.forget(REPOSITORY)
    assert (list(view.queued), view.repositories()) == ([2], ["acme/other"])


def test_repeated_news_does_not_wake_the_planner():
    changes = []
    view = JobView(lambda: changes.append(None))
    view.announce(QUEUED, 0)
    view.announce(QUEUED, 1)
    view.observe_run(REPOSITORY, 1, [QUEUED], 2)
    assert len(changes) == 1
