"""A job's result and reason, from GitHub's conclusion and what happened to its pod."""

import pytest

from warmforge.api.reasons import Cause, Reason
from warmforge.policy.outcome import outcome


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
