"""How a job ended, according to GitHub and Kubernetes. The runner's own exit code is 0 for almost any outcome."""

from warmforge.api.job import Result
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, parse_time
from warmforge.model import Job

# GitHub reports a job that timed out as cancelled. We do not know a workflow's own timeout, but the default of 360
# minutes shows in the job's duration.
_DEFAULT_TIMEOUT_SECONDS = range(358 * 60, 366 * 60)
_CANCELLED = Cause(
    Reason.CANCELLED,
    "GitHub cancelled the job. A person or a newer run cancelled it, another job of its matrix failed, "
    "or it exceeded its timeout-minutes.",
)
_TIMED_OUT = Cause(
    Reason.TIMED_OUT, "The job exceeded its timeout-minutes, which is 360 by default. Set a higher value."
)
_CONCLUSIONS: dict[str, tuple[Result, Cause]] = {
    "success": ("Succeeded", Cause(Reason.SUCCEEDED, "The job passed.")),
    "cancelled": ("Cancelled", _CANCELLED),
    "timed_out": ("Failed", _TIMED_OUT),
    "failure": ("Failed", Cause(Reason.STEP_FAILED, "A step failed; see the job's log on GitHub.")),
}
_OWN_FAULT = (
    Reason.OUT_OF_MEMORY,
    Reason.EVICTED,
    Reason.JOB_REFUSED,
    Reason.JOB_TOO_LONG,
    Reason.IMAGE_NOT_ALLOWED,
    Reason.IMAGE_PULL_FAILED,
    Reason.CONTAINER_REQUIRED,
    Reason.CONTAINER_UNSUPPORTED,
    Reason.CONTAINER_FAILED,
)


def outcome(conclusion: str | None, interruption: Cause | None, seconds: int) -> tuple[Result, Cause]:
    """`conclusion` is GitHub's; `interruption` is what Kubernetes did to the pod, if anything."""
    if interruption and conclusion != "success":
        return ("Failed" if interruption.reason in _OWN_FAULT else "Lost"), interruption
    if conclusion == "cancelled" and seconds in _DEFAULT_TIMEOUT_SECONDS:
        conclusion = "timed_out"
    unknown = Cause(Reason.NO_RESULT, f"GitHub's conclusion was {conclusion or 'never given'}.")
    return _CONCLUSIONS.get(conclusion or "", ("Unknown", unknown))


def is_unexplained(job: Job | None) -> bool:
    """Whether GitHub has no result, or has failed the job although no step failed, as it does when a runner is lost."""
    return job is None or (job.conclusion == "failure" and not job.step_failed)


def unseen_interruption(job: Job | None, node: Json | None, started_at: float) -> Cause | None:
    """What ended a job whose pod left no explanation and no final report. `node` is its node as it is now."""
    if not is_unexplained(job):
        return None
    if fate := _fate(node, started_at):
        return Cause(Reason.NODE_LOST, f"Its runner stopped although no step had failed, and its node {fate}.")
    message = (
        "Its runner stopped although no step had failed, and its node kept working. Its pod may have been deleted."
    )
    return Cause(Reason.RUNNER_LOST, message) if job else None


def _fate(node: Json | None, since: float) -> str | None:
    if node is None or "deletionTimestamp" in node["metadata"]:
        return "is gone"
    if parse_time(node["metadata"]["creationTimestamp"]) > since:
        return "was replaced"
    for condition in node.get("status", {}).get("conditions", []):
        changed = parse_time(condition.get("lastTransitionTime")) > since
        if condition["type"] == "Ready" and (changed or condition["status"] != "True"):
            return "stopped answering"
    return None
