"""Jobs that one pool cannot run reach another, and stay there until they start."""

from collections import Counter

import pytest

from tests.unit.operator.builders import NOW, busy, idle, job, jobs, only, pending, planned, pool, summary
from warmforge.api.reasons import Cause, Reason
from warmforge.planning.actions import Create
from warmforge.planning.history import STOCK_OUT_MEMORY, History
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot
from warmforge.planning.unserved import UnservedJobs

SMALL = pool("small", labels=["gpu"], resources={"gpu": 1})
LARGE = pool("large", labels=["gpu"], resources={"gpu": 8}, placements=[{"name": "spot"}, {"name": "last"}])
FAILED = History(failure=Cause(Reason.IMAGE_PULL_FAILED, ""), failures=3, failed_at=NOW - 2000)
STOCKED_OUT = History(stocked_out_until={"": NOW - 1})


def started(result):
    return Counter(create.pool for create in only(Create, result))


@pytest.mark.parametrize(
    ("history", "placement", "new", "removed"),
    [
        (FAILED, "last", {}, []),
        (STOCKED_OUT, "last", {}, []),
        (STOCKED_OUT, "spot", {"large": 1}, [Reason.PLACEMENT_EXHAUSTED]),
        (History(), "last", {"small": 1}, [Reason.NOT_NEEDED]),
    ],
)
def test_a_pool_that_failed_lately_takes_no_job_from_another_pools_starting_pod(history, placement, new, removed):
    runners = [pending(age=700, pool="large", placement=placement)]
    result = planned(SMALL, LARGE, queued=jobs(1), runners=runners, history=history)
    assert (started(result), [reason for *_, reason in summary(result)]) == (new, removed)


@pytest.mark.parametrize("history", [FAILED, STOCKED_OUT])
def test_a_job_stays_with_the_starting_pod_of_a_pool_that_limits_its_repository(history):
    limited = pool("large", labels=["gpu"], resources={"gpu": 8}, budget={"perRepository": {"maxRunners": 1}})
    result = planned(SMALL, limited, queued=jobs(1), runners=[pending(age=200, pool="large")], history=history)
    assert result.actions == []


@pytest.mark.parametrize(("seconds_ago", "new"), [(5, {"large": 1}), (90, {"small": 1})])
def test_a_job_stays_with_a_full_pool_whose_pod_is_changing_placement(seconds_ago, new):
    left_spot = History(stocked_out_until={"spot": NOW - seconds_ago + STOCK_OUT_MEMORY})
    assert started(plan(Snapshot(NOW, [SMALL, LARGE], jobs(1)), {"small": STOCKED_OUT, "large": left_spot})) == new


def test_jobs_move_on_when_the_last_placement_has_no_node_though_earlier_stock_outs_expired():
    small = pool("small", labels=["gpu"], placements=[{"name": "a"}, {"name": "b"}, {"name": "c"}])
    runners = [pending(age=1201, pool="small", placement="c")]
    assert started(planned(small, LARGE, queued=jobs(1), runners=runners)) == {"large": 1}


def watched(pools, runner, queued, unserved=None, start=NOW):
    unserved = unserved or UnservedJobs()
    return [unserved.mark(Snapshot(start + later, pools, queued, [runner])) for later in (0, 61)][-1]


@pytest.mark.parametrize(
    ("its_pool", "runner", "labels", "missed"),
    [
        (pool(), idle(), ["gpu"], True),
        (pool(), idle(age=1), ["gpu"], False),
        (pool(), idle(), ["cpu"], False),
        (pool(), idle(ended_at=NOW), ["gpu"], False),
        (pool(), busy(), ["gpu"], False),
        (pool(queue_complete=False), idle(), ["gpu"], False),
    ],
)
def test_a_job_is_set_aside_after_waiting_beside_an_idle_runner(its_pool, runner, labels, missed):
    marked = watched([its_pool], runner, [job(1, labels)])
    assert (marked.set_aside, marked.starved) == (({1}, {"idle"}) if missed else (set(), set()))


def test_the_pause_doubles_up_to_half_an_hour():
    unserved, now = UnservedJobs(), NOW
    for pause in (60, 120, 240, 480, 960, 1800, 1800):
        now = watched([pool()], idle(), jobs(1), unserved, now).now + pause
        assert [unserved.mark(Snapshot(at, [pool()], jobs(1))).set_aside for at in (now - 1, now)] == [{1}, set()]


@pytest.mark.parametrize(("later", "order"), [(62, ("large",)), (900, ("large", "small"))])
def test_a_job_that_one_pool_did_not_get_goes_to_the_next(later, order):
    unserved = UnservedJobs()
    watched([SMALL, LARGE], idle(pool="small"), jobs(1), unserved)
    marked = unserved.mark(Snapshot(NOW + later, [SMALL, LARGE], jobs(1)))
    assert (marked.set_aside, marked.pools_to_try) == (set(), {1: order})
    assert started(planned(SMALL, LARGE, queued=jobs(1), pools_to_try=marked.pools_to_try)) == {"large": 1}
