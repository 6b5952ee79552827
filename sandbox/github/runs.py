"""The life of workflow runs and their jobs."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from sandbox.github import triggers
from sandbox.github.commits import Commit
from sandbox.github.concurrency import ConcurrencyGroups
from sandbox.github.errors import ApiError
from sandbox.github.expressions import ExpressionError, holds, render, to_text
from sandbox.github.model import Attempt, Job, Repository, Run, RunnerGroup, Trigger
from sandbox.github.timers import Timers
from sandbox.github.views import Views
from sandbox.github.workflow import JobDefinition, UnsupportedWorkflow, Workflow, expand_matrix, read_runs_on

_HOSTED_LABEL = re.compile(r"(ubuntu|windows|macos)-(latest|slim|\d[\d.]*)(-arm)?")
_HOSTED_GROUP = RunnerGroup(0, "GitHub Actions", allows_public_repositories=True)
_DAY = 86_400
_CANCEL_SECONDS, _QUEUE_SECONDS, _JOB_SECONDS, _RERUN_SECONDS = 300, _DAY, 5 * _DAY, 30 * _DAY
_RERUN_LIMIT = 50

_by_id = attrgetter("id")


class Runs:
    def __init__(self, timers: Timers, views: Callable[[], Views]) -> None:
        self.runs: dict[int, Run] = {}
        self.jobs: dict[int, Job] = {}
        self.hosted_seconds: Callable[[Job], float | None] = lambda job: 0  # how long one runs; None: it never starts
        # Called with a webhook's action, or with "cancelling".
        self.observers: list[Callable[[str, Job], None]] = []
        self._timers, self._views = timers, views
        self._groups = ConcurrencyGroups()
        # Real ids no longer fit 32 bits.
        self._run_ids, self._job_ids = itertools.count(20_000_000_001), itertools.count(60_000_000_001)

    def start(
        self,
        repository: Repository,
        workflow: Workflow,
        path: str,
        trigger: Trigger,
        commit: Commit,
        ghost: bool,
    ) -> Run:
        run_id, now = next(self._run_ids), self._timers.now()
        url = f"{self._views().web}/{repository.full_name}/actions/runs/{run_id}"
        run = Run(run_id, len(repository.runs) + 1, repository, workflow, path, trigger, commit, now, url, ghost)
        self.runs[run.id] = run
        repository.runs.append(run)
        if trigger.event == "push":
            repository.pushed_at = now
        self._begin_attempt(run, [])
        return run

    def begin(self, job: Job, runner_id: int, runner_name: str, group: RunnerGroup) -> None:
        job.runner_id, job.runner_name, job.runner_group = runner_id, runner_name, group
        job.started_at = self._timers.now()
        self._move(job, "in_progress")
        self._timers.after(min(job.timeout_minutes * 60, _JOB_SECONDS), lambda: self._time_out(job))
        self._refresh(job.attempt)

    def finish(self, job: Job, conclusion: str, error: str | None = None) -> None:
        if job.status == "completed":
            return
        self._complete(job, conclusion, error)
        if conclusion == "failure" and job.definition.fail_fast:
            for sibling in job.attempt.released[job.definition.key]:
                self._cancel_job(sibling)
        self._advance(job.attempt)

    def review(self, run: Run, approved: bool) -> None:
        waiting = [job for job in run.jobs if job.status == "waiting"]
        if not waiting:
            raise ValueError(f"No job of run {run.id} waits for approval")
        for job in waiting:
            if approved:
                self._enqueue(job)
            else:
                self._complete(job, "failure", "The deployment was rejected or didn't satisfy other protection rules.")
        self._advance(run.attempts[-1])

    def cancel(self, run: Run, force: bool) -> None:
        attempt = run.attempts[-1]
        if attempt.status == "completed":
            raise ApiError(409, "Cannot cancel a workflow run that is completed.")
        if run.ghost:
            raise ApiError(409, "Cannot cancel a workflow run that has not been queued yet.")
        attempt.cancelled = True
        attempt.forced |= force
        for job in attempt.jobs:
            if job.status != "completed" and not self._wanted(attempt, job.definition):
                self._cancel_job(job)
        self._advance(attempt)

    def rerun(self, run: Run, *, failed_only: bool = False, job: Job | None = None) -> None:
        latest = run.attempts[-1]
        if latest.status != "completed":
            subject = "The workflow run containing this job" if job else "This workflow"
            raise ApiError(403, f"{subject} is already running")
        if job and job.attempt is not latest:
            raise ApiError(403, "Only jobs from the current attempt can be re-run")
        if self._timers.now() - run.created_at > _RERUN_SECONDS:
            raise ApiError(403, "Unable to retry this workflow run because it was created over a month ago")
        failed = [one for one in latest.jobs if one.conclusion not in ("success", "skipped")]
        again = [job] if job else failed if failed_only else latest.jobs
        if not again or latest.number > _RERUN_LIMIT:
            raise ApiError(403, "This workflow run cannot be retried")
        keys = {one.definition.key for one in again}
        self._begin_attempt(
            run, [one for one in latest.jobs if one not in again and not one.definition.ancestors & keys]
        )

    def _begin_attempt(self, run: Run, kept: Iterable[Job]) -> None:
        if run.attempts:
            self._unindex(run)
        now = self._timers.now()
        attempt = Attempt(
            run, len(run.attempts) + 1, now, now, kept={(job.definition.key, job.name): job for job in kept}
        )
        run.attempts.append(attempt)
        displaced = (
            self._groups.join(attempt, self._contexts(attempt)) if run.workflow.source.get("concurrency") else []
        )
        self._advance(attempt)
        for other in displaced:
            self.cancel(other.run, force=False)

    def _advance(self, attempt: Attempt) -> None:
        for key, definition in () if attempt.pending or attempt.run.ghost else attempt.run.workflow.jobs.items():
            if key not in attempt.released and all(self._has_ended(attempt, need) for need in definition.needs):
                self._release(attempt, definition)
        self._refresh(attempt)

    def _has_ended(self, attempt: Attempt, key: str) -> bool:
        return key in attempt.released and all(job.status == "completed" for job in attempt.released[key])

    def _contexts(self, attempt: Attempt, needs: tuple[str, ...] = ()) -> dict[str, Any]:
        return {
            "github": triggers.github_context(attempt, self._views()),
            "needs": triggers.needs_context(attempt, needs),
            "vars": attempt.run.repository.variables,
        }

    def _wanted(self, attempt: Attempt, definition: JobDefinition) -> bool:
        results = {triggers.result_of(attempt.released[key]) for key in definition.ancestors}
        return not attempt.forced and holds(
            definition.source.get("if"),
            self._contexts(attempt, definition.needs),
            success=results <= {"success"} and not attempt.cancelled,
            failure="failure" in results,
            cancelled=attempt.cancelled,
        )

    def _release(self, attempt: Attempt, definition: JobDefinition) -> None:
        attempt.released[definition.key] = []
        contexts = self._contexts(attempt, definition.needs)
        try:
            if not self._wanted(attempt, definition):
                skipped = self._create(attempt, definition, {}, _name(definition, {}, contexts))
                self._complete(skipped, "cancelled" if attempt.cancelled else "skipped")
                return
            matrix = render(definition.source.get("strategy", {}).get("matrix"), contexts)
            plans = [_plan(definition, values, contexts) for values in expand_matrix(matrix)]
        except (ExpressionError, UnsupportedWorkflow) as error:
            self._complete(self._create(attempt, definition, {}, definition.key), "failure", str(error))
            return
        for plan in plans:
            job = self._create(attempt, definition, **plan)
            if earlier := attempt.kept.get((definition.key, job.name)):
                _carry_over(earlier, job)
            elif job.environment:
                job.status = "waiting"
                self._announce("queued", job)
                self._announce("waiting", job)
            else:
                self._enqueue(job)

    def _create(
        self, attempt: Attempt, definition: JobDefinition, matrix: dict[str, Any], name: str, **rest: Any
    ) -> Job:
        job_id, now = next(self._job_ids), self._timers.now()
        job = Job(job_id, name, attempt, definition, matrix, f"{attempt.run.html_url}/job/{job_id}", now, now, **rest)
        self.jobs[job.id] = job
        attempt.jobs.append(job)
        attempt.released[definition.key].append(job)
        return job

    def _enqueue(self, job: Job) -> None:
        self._move(job, "queued")
        is_hosted = len(job.labels) == 1 and _HOSTED_LABEL.fullmatch(job.labels[0]) and not job.runner
        if is_hosted and (seconds := self.hosted_seconds(job)) is not None:
            runner_id = 1_000_000_000 + job.id % 1_000_000
            job.runner_id, job.runner_name, job.runner_group = runner_id, f"GitHub Actions {runner_id}", _HOSTED_GROUP
            self._move(job, "in_progress")
            if seconds:
                self._timers.after(
                    seconds, lambda: self.finish(job, "cancelled" if job.cancel_requested else "success")
                )
            else:
                self._complete(job, "success")
        else:
            self._timers.after(_QUEUE_SECONDS, lambda: self._expire(job))

    def _expire(self, job: Job) -> None:
        if job.status == "queued":
            self.finish(job, "cancelled", "The job has exceeded the maximum execution time while awaiting a runner.")

    def _time_out(self, job: Job) -> None:
        if job.status == "in_progress":
            job.output.notes.append("##[error]The job has exceeded the maximum execution time.\n")
            self._cancel_job(job)

    def _cancel_job(self, job: Job) -> None:
        if job.status in ("queued", "waiting") or (job.status == "in_progress" and job.attempt.forced):
            self._complete(job, "cancelled")
        elif job.status == "in_progress" and not job.cancel_requested:
            job.cancel_requested = True
            self._announce("cancelling", job)
            self._timers.after(_CANCEL_SECONDS, lambda: self.finish(job, "cancelled"))

    def _complete(self, job: Job, conclusion: str, error: str | None = None) -> None:
        if error:
            job.output.notes.append(f"##[error]{error}\n")
        job.conclusion, job.completed_at = conclusion, self._timers.now()
        self._move(job, "completed")

    def _move(self, job: Job, status: str) -> None:
        job.status = status
        self._announce(status, job)

    def _announce(self, action: str, job: Job) -> None:
        for observer in self.observers:
            observer(action, job)

    def _refresh(self, attempt: Attempt) -> None:
        statuses = {job.status for job in attempt.jobs}
        status = next((one for one in ("in_progress", "waiting", "queued") if one in statuses), "completed")
        if attempt.pending and not attempt.cancelled:
            status = "pending"
        if attempt.run.ghost:
            status = "queued"
        if status == attempt.status:
            return
        run = attempt.run
        self._unindex(run)
        if status == "completed":
            attempt.conclusion = "cancelled" if attempt.cancelled else triggers.result_of(attempt.jobs)
        attempt.status, attempt.updated_at = status, self._timers.now()
        for state in filter(None, (run.status, run.conclusion)):
            bisect.insort(run.repository.runs_by_state[state], run, key=_by_id)
        if status == "completed" and (following := self._groups.leave(attempt)):
            self._advance(following)

    def _unindex(self, run: Run) -> None:
        for state in filter(None, (run.status, run.conclusion)):
            listed = run.repository.runs_by_state[state]
            del listed[bisect.bisect_left(listed, run.id, key=_by_id)]


def _name(definition: JobDefinition, matrix: dict[str, Any], contexts: dict[str, Any]) -> str:
    template = str(definition.source.get("name", definition.key))
    name = to_text(render(template, {**contexts, "matrix": matrix}))
    return f"{name} ({', '.join(map(to_text, matrix.values()))})" if matrix and "matrix." not in template else name


def _plan(definition: JobDefinition, matrix: dict[str, Any], contexts: dict[str, Any]) -> dict[str, Any]:
    settings = {key: definition.source.get(key) for key in ("runs-on", "environment", "timeout-minutes")}
    settings = render(settings, {**contexts, "matrix": matrix})
    labels, group = read_runs_on(settings["runs-on"])
    environment = settings["environment"]
    return {
        "matrix": matrix,
        "name": _name(definition, matrix, contexts),
        "labels": labels,
        "group": group,
        "environment": environment.get("name") if isinstance(environment, dict) else environment,
        "timeout_minutes": float(settings["timeout-minutes"] or 360),
    }


def _carry_over(earlier: Job, job: Job) -> None:
    """A job that is not run again reappears in the new attempt under a new id, with its old runner."""
    job.started_at, job.completed_at = earlier.started_at, earlier.completed_at
    job.runner_id, job.runner_name, job.runner_group = earlier.runner_id, earlier.runner_name, earlier.runner_group
    job.steps, job.outputs, job.summary, job.output = (
        earlier.steps,
        earlier.outputs,
        earlier.summary,
        earlier.output,
    )
    job.conclusion, job.status = earlier.conclusion, "completed"
