"""Whether and how to run lost jobs again. GitHub re-runs one job or all failed ones, once the run has ended."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from warmforge.api.reasons import Cause, Reason


@dataclass(frozen=True, slots=True)
class EndedJob:
    id: int
    conclusion: str | None
    created_at: float
    completed_at: float
    ours: bool = False  # the job ran on one of our pools


@dataclass(frozen=True, slots=True)
class Rerun:
    job_id: int | None  # None: every job that failed or was cancelled


def decide(
    lost: Collection[int], jobs: Sequence[EndedJob], run_cancelled: bool, reruns_made: int, reruns_allowed: int
) -> Rerun | Cause:
    if reruns_made >= reruns_allowed:
        return Cause(Reason.RERUN_SKIPPED, f"The pool's lostJobReruns of {reruns_allowed} is used up for this run.")
    if run_cancelled:
        return Cause(Reason.RERUN_SKIPPED, "The run was cancelled.")
    others = [job for job in jobs if job.conclusion in ("failure", "timed_out") and job.id not in lost]
    first_loss = min((job.completed_at for job in jobs if job.id in lost), default=0.0)
    # GitHub does not say which jobs a job `needs`. A failed job that was created after the loss, and did not run on our
    # pools, is assumed to be a final "all passed" check that failed because of the loss.
    failed_by_itself = any(job.ours or job.created_at < first_loss for job in others)
    others_cancelled = any(job.conclusion == "cancelled" and job.id not in lost for job in jobs)  # as fail-fast does
    if len(lost) == 1 and others and (failed_by_itself or not others_cancelled):
        return Rerun(next(iter(lost)))  # GitHub re-runs this job and the jobs that depend on it
    if failed_by_itself:
        return Cause(
            Reason.RERUN_SKIPPED,
            "Another job of the run failed by itself, and GitHub cannot re-run the lost jobs without that job.",
        )
    return Rerun(None)
