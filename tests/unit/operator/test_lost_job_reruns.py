"""What counts as a lost job, whether it runs again, and where."""

import pytest

from tests.unit.operator.builders import NOW, job, only, planned, pool
from tests.unit.operator.test_pod_parsing import containers, exited, parsed
from warmforge.api.reasons import Reason
from warmforge.planning.actions import Create
from warmforge.planning.history import History
from warmforge.policy.rerun import EndedJob, Rerun, decide


def disrupted(reason, status="True"):
    return containers(running={}) | {"conditions": [{"type": "DisruptionTarget", "status": status, "reason": reason}]}


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (disrupted("DeletionByTaintManager"), Reason.NODE_LOST),
        (disrupted("DeletionByPodGC"), Reason.NODE_LOST),
        (disrupted("TerminationByKubelet"), Reason.PREEMPTED),
        (disrupted("PreemptionByScheduler"), Reason.PREEMPTED),
        (disrupted("PreemptionByScheduler", "False"), None),
        ({"phase": "Failed", "reason": "Terminated"}, Reason.PREEMPTED),
        (disrupted("TerminationByKubelet") | {"reason": "Evicted"}, Reason.EVICTED),
        (disrupted("TerminationByKubelet") | exited(137, reason="OOMKilled"), Reason.OUT_OF_MEMORY),
        (exited(1), None),
    ],
)
def test_interruptions(status, reason):
    interruption = parsed(status).interruption
    assert (interruption and interruption.reason) == reason


@pytest.mark.parametrize(
    ("lost", "other", "created_at", "cancelled", "made", "expected"),
    [
        ([1, 2], "success", 0, False, 0, Rerun(None)),
        ([1, 2], "cancelled", 0, False, 0, Rerun(None)),
        ([1, 2], "failure", 101, False, 0, Rerun(None)),
        ([1], "failure", 0, False, 0, Rerun(1)),
        ([1], "timed_out", 0, False, 0, Rerun(1)),
        ([1, 2], "failure", 0, False, 0, Reason.RERUN_SKIPPED),
        ([1], "success", 0, True, 0, Reason.RERUN_SKIPPED),
        ([1], "success", 0, False, 1, Reason.RERUN_SKIPPED),
    ],
)
def test_what_runs_again(lost, other, created_at, cancelled, made, expected):
    ended = [*(EndedJob(id, "failure", 0, 100) for id in lost), EndedJob(9, other, created_at, 200)]
    decision = decide(lost, ended, cancelled, made, reruns_allowed=1)
    assert getattr(decision, "reason", decision) == expected


@pytest.mark.parametrize(
    ("sibling", "check_created_at", "expected"),
    [("cancelled", 101, Rerun(None)), ("success", 101, Rerun(1)), ("cancelled", 0, Rerun(1))],
)
def test_siblings_that_fail_fast_cancelled_run_again_with_the_lost_job(sibling, check_created_at, expected):
    ended = [
        EndedJob(1, "failure", 0, 100),
        EndedJob(2, sibling, 0, 100),
        EndedJob(3, "failure", check_created_at, 200),
    ]
    assert decide([1], ended, False, 0, reruns_allowed=1) == expected


@pytest.mark.parametrize(
    ("attempt", "losses", "out_of_stock", "placements"),
    [
        (2, {1}, [], ["steady", "spot"]),
        (1, {1}, [], ["spot", "spot"]),
        (2, {7}, [], ["spot", "spot"]),
        (2, {1}, ["steady"], ["spot", "spot"]),
    ],
)
def test_the_rerun_of_a_lost_job_avoids_spot_nodes(attempt, losses, out_of_stock, placements):
    result = planned(
        pool(placements=[{"name": "spot", "spot": True}, {"name": "steady"}]),
        queued=[job(1, run_attempt=attempt), job(2)],
        runs_with_losses=frozenset(losses),
        history=History(stocked_out_until=dict.fromkeys(out_of_stock, NOW + 1)),
    )
    assert [create.placement.name for create in only(Create, result)] == placements
