"""The jobs of one GitHub host, merged from webhooks and polls. Times are on the monotonic clock.

Webhooks can be lost, repeated and reordered, so a webhook never moves a job from `in_progress` back to `queued`. A poll
can, once GitHub's lists have had time to catch up. Only `completed` is final.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from warmforge.model import Job

REMEMBERED_COMPLETIONS = 10_000
LISTING_LAG = 90.0  # how long GitHub's lists may lack a job, or show a started one as queued


@dataclass(slots=True)
class _Entry:
    job: Job
    heard_at: float


class JobView:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.queued: dict[int, Job] = {}
        self._changed = changed
        self._runs: dict[str, dict[int, dict[int, _Entry]]] = {}  # unfinished jobs by repository, run and id
        self._entries: dict[int, _Entry] = {}  # the same, by id
        self._completed: OrderedDict[int, Job] = OrderedDict()
        self._by_runner: dict[str, Job] = {}

    def on_runner(self, name: str) -> Job | None:
        return self._by_runner.get(name)

    def completed(self, job_id: int) -> Job | None:
        return self._completed.get(job_id)

    def repositories(self) -> list[str]:
        return [name for name, runs in self._runs.items() if runs]

    def unfinished_runs(self, repository: str) -> set[int]:
        return set(self._runs.get(repository, ()))

    def has(self, job: Job) -> bool:
        """Whether the view holds the job as unfinished."""
        return job.id in self._entries

    def has_run(self, repository: str, run_id: int) -> bool:
        return run_id in self._runs.get(repository, ())

    def jobs_of(self, repository: str, run_id: int) -> list[Job]:
        """The run's unfinished jobs."""
        return [entry.job for entry in self._runs.get(repository, {}).get(run_id, {}).values()]

    def announce(self, job: Job, now: float) -> None:
        """Records a job from a webhook."""
        known = self._entries.get(job.id)
        if not (known and _moves_back(known.job, job)):
            self._put(job, now)

    def observe(self, job: Job, asked_at: float) -> None:
        """Records a job from the REST API. `asked_at` is when the request was sent."""
        known = self._entries.get(job.id)
        if known and _moves_back(known.job, job) and asked_at - known.heard_at <= LISTING_LAG:
            return
        if not known or known.heard_at <= asked_at or job.status == "completed":
            self._put(job, asked_at)

    def observe_run(self, repository: str, run_id: int, jobs: Iterable[Job], asked_at: float) -> None:
        """Records the listed jobs of a run, and drops those that GitHub no longer lists."""
        missing = dict(self._runs.get(repository, {}).get(run_id, {}))
        for job in jobs:
            missing.pop(job.id, None)
            self.observe(job, asked_at)
        for entry in missing.values():
            if asked_at - entry.heard_at > LISTING_LAG:
                self._drop(entry.job)
                self._changed()

    def forget(self, repository: str, unheard_since: float = float("inf")) -> None:
        """Drops the repository's unfinished jobs, except those confirmed at or after `unheard_since`."""
        entries = [entry for run in self._runs.get(repository, {}).values() for entry in run.values()]
        for entry in [entry for entry in entries if entry.heard_at < unheard_since]:
            self._drop(entry.job)
            self._changed()

    def forget_run(self, repository: str, run_id: int) -> None:
        for job in self.jobs_of(repository, run_id):
            self._drop(job)
            self._changed()

    def drop_unstarted(self, repository: str, run_id: int, up_to_attempt: float = float("inf")) -> None:
        for job in self.jobs_of(repository, run_id):
            if job.status != "in_progress" and job.run_attempt <= up_to_attempt:
                self._drop(job)
                self._changed()

    def rename(self, repository: str, new_name: str) -> None:
        for entry in [entry for run in self._runs.get(repository, {}).values() for entry in run.values()]:
            self._put(replace(entry.job, repository=new_name), entry.heard_at)

    def _put(self, job: Job, heard_at: float) -> None:
        done = self._completed.get(job.id)
        if done and (done.runner_name or not job.runner_name):
            return
        if done:  # a `completed` webhook may name no runner, which a later update then supplies
            job = replace(done, runner_id=job.runner_id, runner_name=job.runner_name)
        if known := self._entries.get(job.id):
            known.heard_at = heard_at
            if job.runner_name is None and job.status in ("in_progress", "completed"):
                job = replace(job, runner_id=known.job.runner_id, runner_name=known.job.runner_name)
            if known.job == job:
                return
            self._drop(known.job)
        if job.status == "completed":
            self._completed[job.id] = job
            if len(self._completed) > REMEMBERED_COMPLETIONS:
                self._forget_runner(self._completed.popitem(last=False)[1])
        else:
            entry = self._entries[job.id] = _Entry(job, heard_at)
            self._runs.setdefault(job.repository, {}).setdefault(job.run_id, {})[job.id] = entry
        if job.status == "queued":
            self.queued[job.id] = job
        if job.runner_name:
            self._by_runner[job.runner_name] = job
        self._changed()

    def _drop(self, job: Job) -> None:
        runs = self._runs[job.repository]
        del runs[job.run_id][job.id], self._entries[job.id]
        if not runs[job.run_id]:
            del runs[job.run_id]
        self.queued.pop(job.id, None)
        self._forget_runner(job)

    def _forget_runner(self, job: Job) -> None:
        if job.runner_name and self._by_runner.get(job.runner_name) is job:
            del self._by_runner[job.runner_name]


def _moves_back(known: Job, news: Job) -> bool:
    return known.status == "in_progress" and news.status not in ("in_progress", "completed")
