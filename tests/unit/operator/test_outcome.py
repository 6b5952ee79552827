"""A job's result and reason, from GitHub's conclusion and what happened to its pod."""

import pytest

from tests.unit.operator.builders import API, NOW
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import timestamp
from warmforge.github.models import parse_job
from warmforge.policy.outcome import outcome, unseen_interruption


@pytest.mark.parametrize(
    ("conclusion", "interruption", "result", "reason"),
    [
        ("success", None, "Succeeded", Reason.SUCCEEDED),
        ("failure", None, "Failed", Reason.STEP_FAILED),
        ("cancelled", None, "Cancelled", Reason.CANCELLED),
        ("timed_out", None, "Failed", Reason.TIMED_OUT),
        ("neutral", None, "Unknown", Reason.NO_RESULT),
        (None, None, "Unknown", Reason.NO_RESULT),
        ("success", Reason.POD_DELETED, "Succeeded", Reason.SUCCEEDED),
        ("failure", Reason.OUT_OF_MEMORY, "Failed", Reason.OUT_OF_MEMORY),
        (None, Reason.EVICTED, "Failed", Reason.EVICTED),
        ("cancelled", Reason.POD_DELETED, "Lost", Reason.POD_DELETED),
        (None, Reason.POD_DELETED, "Lost", Reason.POD_DELETED),
    ],
)
def test_outcome(conclusion, interruption, result, reason):
    actual, cause = outcome(conclusion, interruption and Cause(interruption, "It happened."), 60)
    assert (actual, cause.reason) == (result, reason)


@pytest.mark.parametrize(
    ("minutes", "reason"), [(300, "Cancelled"), (360, "TimedOut"), (365, "TimedOut"), (400, "Cancelled")]
)
def test_a_job_that_github_cancels_after_six_hours_has_timed_out(minutes, reason):
    _, cause = outcome("cancelled", None, minutes * 60)
    assert (cause.reason, "timeout-minutes" in cause.message) == (reason, True)


def node(ready="True", ready_since=-500, created=-600):
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": timestamp(NOW + ready_since)}
    return {"metadata": {"creationTimestamp": timestamp(NOW + created)}, "status": {"conditions": [condition]}}


@pytest.mark.parametrize(
    ("conclusion", "steps", "its_node", "reason"),
    [
        ("failure", ["success", None], None, Reason.NODE_LOST),
        ("failure", ["success", "cancelled", "skipped"], node(ready="Unknown", ready_since=50), Reason.NODE_LOST),
        ("failure", [], node(ready_since=50), Reason.NODE_LOST),
        ("failure", [None], node(created=50), Reason.NODE_LOST),
        ("failure", [None], node(), Reason.RUNNER_LOST),
        ("failure", ["failure", None], None, None),
        ("cancelled", ["cancelled"], None, None),
        ("success", ["success"], None, None),
        (None, [], None, Reason.NODE_LOST),
        (None, [], node(), None),
    ],
)
def test_a_pod_that_went_unseen_is_judged_by_its_steps_and_its_node(conclusion, steps, its_node, reason):
    listed = {"id": 1, "run_id": 1, "labels": [], "status": "completed", "conclusion": conclusion}
    job = parse_job(listed | {"steps": [{"conclusion": step} for step in steps]}, API, "acme/app")
    cause = unseen_interruption(job if conclusion else None, its_node, NOW)
    assert (cause and cause.reason) == reason
