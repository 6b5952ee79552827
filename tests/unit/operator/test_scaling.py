import pytest

from tests.unit.operator.builders import NOW, busy, idle, job, jobs, only, pending, planned, pool, scheduled, summary
from warmforge.api.reasons import Cause, Reason
from warmforge.model import State
from warmforge.planning.actions import Create, Remove, Retire

NO_SECRET = Cause(Reason.SECRET_MISSING, "Create it.")


@pytest.mark.parametrize(
    ("fields", "queued", "runners", "new"),
    [
        ({}, 0, [], 0),
        ({}, 3, [], 3),
        ({}, 9, [], 4),
        ({}, 3, [pending(), idle()], 1),
        ({}, 1, [busy()], 1),
        ({"maxRunners": 2}, 5, [busy("a"), busy("b")], 0),
        ({"maxRunners": 0}, 5, [], 0),
        ({"minIdleRunners": 2}, 0, [], 2),
        ({"minIdleRunners": 2}, 1, [idle("a"), idle("b")], 1),
        ({"minIdleRunners": 2}, 0, [idle(), busy()], 1),
        ({"minIdleRunners": 2, "maxRunners": 2}, 0, [idle(), busy()], 0),
        ({"queue_complete": False}, 2, [], 2),
        ({"blocked": NO_SECRET, "minIdleRunners": 1}, 2, [], 0),
        ({"draining_since": NOW, "minIdleRunners": 1}, 2, [], 0),
        ({}, 1, [idle(state=State.RETIRING)], 1),
        ({"maxRunners": 1}, 1, [idle(state=State.RETIRING)], 0),
        ({"maxRunners": 1}, 1, [idle(deleted_at=NOW)], 0),
        ({"maxRunners": 1}, 1, [idle(age=900, deleted_at=NOW - 600)], 1),
        ({"maxRunners": 1}, 1, [busy(ended_at=NOW - 1, stopped=True)], 1),
    ],
)
def test_pods_started(fields, queued, runners, new):
    assert len(only(Create, planned(pool(**fields), queued=jobs(queued), runners=runners))) == new


@pytest.mark.parametrize("runner", [busy(job_id=1), busy(age=2, job_id=None)], ids=["identified", "just reported"])
def test_a_job_that_the_queue_still_shows_starts_no_second_pod(runner):
    assert planned(queued=[job(1)], runners=[runner]).actions == []


def test_a_runner_that_took_another_job_leaves_the_first_one_a_new_pod():
    result = planned(queued=[job(1)], runners=[idle()], assigned={"idle": job(2, status="in_progress")})
    assert [type(action) for action in result.actions] == [Create]


def test_scales_to_zero_and_deregisters_before_it_removes():
    assert summary(planned(runners=[pending(), idle()])) == [
        (Remove, "pending", Reason.NOT_NEEDED),
        (Retire, "idle", Reason.NOT_NEEDED),
    ]


def test_the_pod_furthest_from_ready_goes_first():
    result = planned(queued=jobs(2), runners=[idle(), scheduled(), pending(age=50)])
    assert summary(result) == [(Remove, "pending", Reason.NOT_NEEDED)]


def test_min_idle_runners_stay():
    assert len(only(Retire, planned(pool(minIdleRunners=2), runners=[idle(name) for name in "abc"]))) == 1


def test_a_runner_that_just_registered_gets_time_to_be_given_a_job():
    assert planned(runners=[idle(age=2)]).actions == []


def test_nothing_is_scaled_down_on_an_incomplete_view():
    assert planned(pool(queue_complete=False), runners=[pending(), scheduled(), idle()]).actions == []


@pytest.mark.parametrize(
    ("fields", "runners", "reason"),
    [
        ({}, [], Reason.RUNNERS_STARTING),
        ({}, [idle()], Reason.AWAITING_ASSIGNMENT),
        ({"maxRunners": 1}, [busy()], Reason.POOL_FULL),
        ({}, [pending(unschedulable="Insufficient nvidia.com/gpu")], Reason.UNSCHEDULABLE),
        ({}, [scheduled(fault=Cause(Reason.IMAGE_PULL_FAILED, ""))], Reason.IMAGE_PULL_FAILED),
        ({"blocked": NO_SECRET}, [], Reason.SECRET_MISSING),
        ({"draining_since": NOW}, [], Reason.DRAINING),
    ],
)
def test_a_waiting_job_has_a_named_reason(fields, runners, reason):
    assert planned(pool(**fields), queued=jobs(1), runners=runners).reports["gpu"].waiting.reason is reason


def test_the_report_counts_jobs_and_pods():
    report = planned(queued=jobs(5), runners=[pending("a"), pending("b"), idle(), busy()]).reports["gpu"]
    assert (report.queued, report.starting, report.idle, report.busy, report.problem) == (5, 2, 1, 1, None)


@pytest.mark.parametrize(("unconfirmed", "removed"), [(0, 2), (1, 1), (5, 0)])
def test_a_job_from_before_a_restart_keeps_a_pod_and_starts_none(unconfirmed, removed):
    earlier = [*jobs(unconfirmed, first=10), *jobs(3, labels=("other",), first=20)]
    result = planned(queued=jobs(1), unconfirmed=earlier, runners=[pending(f"pod-{number}") for number in range(3)])
    assert [type(action) for action in result.actions] == [Remove] * removed
