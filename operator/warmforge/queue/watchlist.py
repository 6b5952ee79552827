"""The repositories and runs that one connection watches. Takes in what GitHub says, and decides what is due. No I/O."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from warmforge.api.values import parse_time
from warmforge.clock import Clock
from warmforge.github.models import UNFINISHED, NewestRuns, Repository, RunSummary
from warmforge.model import Job
from warmforge.queue.lanes import AT_ONCE, Lanes
from warmforge.queue.view import LISTING_LAG, JobView
from warmforge.queue.watched import LANES, Progress, Resource, RunScan, WatchedRepository, WatchedRun, lane_of
from warmforge.queue.workflows import Usage, Workflows

LONGEST_RUN = 36 * 86400  # GitHub re-runs a run for 30 days, and ends one after 35
FIRST_RUNS = 3  # at the first look at a repository, so many of its newest runs count as new
LONGEST_END = 1800  # after a run has ended, how long its jobs may still be listed as unfinished
UNREADABLE_GRACE = 600  # how long the jobs of a repository that GitHub refuses stay in the view


class Watchlist:
    def __init__(self, view: JobView, serves: Callable[[Job], bool], clock: Clock) -> None:
        self.repositories: dict[str, WatchedRepository] = {}
        self.lanes = Lanes[Resource](LANES, poll_interval=10)
        self.workflows = Workflows(clock)
        self._view, self._serves, self._clock = view, serves, clock

    def schedule(self, resource: Resource, *, at_once: bool = False) -> None:
        """Puts the resource in the lane where it belongs now. One that is being read gets there afterwards."""
        if at_once:
            resource.since = AT_ONCE
        if not resource.is_being_read and self.holds(resource):
            now = self._clock.monotonic()
            self.lanes.put(resource, lane_of(resource, self.workflows, now), resource.since, now, resource.rank)

    def holds(self, resource: Resource) -> bool:
        match resource:
            case WatchedRepository():
                return self.repositories.get(resource.name) is resource
            case WatchedRun():
                return resource.repository.runs.get(resource.id) is resource
            case RunScan():
                return resource.repository.scan is resource
        return True

    def watch(self, name: str) -> WatchedRepository:
        if name not in self.repositories:
            repository = self.repositories[name] = WatchedRepository(name, readable_at=self._clock.monotonic())
            self.schedule(repository)
        return self.repositories[name]

    def unwatch(self, name: str) -> None:
        """Its jobs stay in the view, which other connections share."""
        repository = self.repositories.pop(name)
        self._drop_runs(repository)
        self.lanes.remove(repository)

    def watch_run(self, name: str, run_id: int) -> WatchedRun:
        repository = self.watch(name)
        if run_id not in repository.runs:
            repository.runs[run_id] = WatchedRun(repository, run_id, self._clock.monotonic(), rank=-run_id)
        return repository.runs[run_id]

    def has_run(self, name: str, run_id: int) -> bool:
        return name in self.repositories and run_id in self.repositories[name].runs

    def rename(self, repository: WatchedRepository, new_name: str) -> None:
        for name, path in self.workflows.ours():
            if name == repository.name:
                self.workflows.note_use(new_name, path)
        self._view.rename(repository.name, new_name)
        self.unwatch(repository.name)
        self.hint(self.watch(new_name))

    def hint(self, repository: WatchedRepository) -> None:
        """Has a repository that was never read go ahead of the other quiet ones."""
        if repository.newest is None:
            repository.is_hinted = True
            self.schedule(repository)

    def expect_job(self, run: WatchedRun) -> None:
        run.progress, run.has_ended, run.changed_at = Progress.WAITING, False, self._clock.monotonic()
        self._note_ours(run)
        self.note_activity(run.repository)
        self.schedule(run, at_once=True)

    def look_again(self) -> None:
        """For when the pools' labels have changed, so that other runs may be ours."""
        self.workflows.forget_others()
        for repository in self.repositories.values():
            repository.sampled.clear()
            for run in repository.runs.values():
                if run.progress is not Progress.UNREAD:
                    self._judge(run, self._view.jobs_of(repository.name, run.id))
                self.schedule(run)

    def note_activity(self, repository: WatchedRepository) -> None:
        now = self._clock.monotonic()
        was_quiet, repository.active_at = repository.is_quiet(now), now
        if was_quiet:
            for resource in filter(None, (repository, repository.scan)):
                self.schedule(resource)

    def note_webhook(self, job: Job, next_read_since: float) -> None:
        """For a job that the view has taken in."""
        run = self.watch_run(job.repository, job.run_id)
        run.repository.webhook_at = self._clock.monotonic()
        self.note_activity(run.repository)
        is_expected = run.progress is Progress.WAITING and run.read_at is None
        if run.listed is None and not is_expected and not self._view.has_run(job.repository, run.id):
            self._drop(run)
            return
        progress, was_ours = run.progress, run.is_ours
        if progress is Progress.UNREAD and run.listed is None:
            run.since, run.progress = next_read_since, Progress.RUNNING
        if self._serves(job):
            self._note_ours(run)
            run.progress = Progress.WAITING if job.status == "queued" else run.progress
        if (progress, was_ours) != (run.progress, run.is_ours):
            self.schedule(run)

    def note_pushes(self, pushed: Sequence[Repository], *, is_first: bool) -> None:
        """`pushed` has the most recent push first. A push's runs appear some seconds after it."""
        for rank, found in enumerate(pushed, -len(pushed)):
            repository = self.repositories.get(found.name)
            if repository and repository.pushed_at != found.pushed_at:
                repository.pushed_at, repository.rank = found.pushed_at, rank
                if is_first:
                    self.hint(repository)
                else:
                    self.note_activity(repository)

    def note_newest(self, repository: WatchedRepository, page: NewestRuns, asked_at: float) -> None:
        before, repository.newest, repository.is_hinted = repository.newest, page.runs, False
        repository.readable_at = asked_at
        # The view is shared, and another connection that watched these runs may have closed.
        for run_id in self._view.unfinished_runs(repository.name) - repository.runs.keys():
            self.schedule(self.watch_run(repository.name, run_id))
        is_over = [parse_time(run.created_at) < self._clock() - LONGEST_RUN for run in page.runs]
        is_whole, repository.is_unused = page.total <= len(page.runs) or any(is_over), all(is_over)
        if page.runs != before:
            if before is not None or any(run.status in UNFINISHED for run in page.runs):
                self.note_activity(repository)
            if before is None:
                self._watch_earlier(repository, [run for run in page.runs if run.status in UNFINISHED][FIRST_RUNS:])
            self._note_runs(repository, page.runs, asked_at)
            self.sample(repository, page.runs)
        if is_whole:
            self._drop_scan(repository)
            self.note_unfinished(repository, [run for run in page.runs if run.status in UNFINISHED], asked_at)
        elif repository.scan is None:
            repository.scan = RunScan(repository)
            self.schedule(repository.scan)
        elif before is not None and not {run.id for run in before} & {run.id for run in page.runs}:
            self.schedule(repository.scan, at_once=True)  # more runs began than the page holds

    def note_unfinished(self, repository: WatchedRepository, runs: Collection[RunSummary], asked_at: float) -> None:
        """`runs` are all of the repository's unfinished runs, but for any that changed its status between two lists."""
        self._note_runs(repository, runs, asked_at)
        if any(run.status == "in_progress" for run in runs):
            self.note_activity(repository)
        present = {run.id for run in runs}
        for run in list(repository.runs.values()):
            if run.id in present or run.has_ended or run.listed_at > asked_at:
                continue
            if run.listed or asked_at - run.changed_at > LISTING_LAG:
                self._end(run)

    def note_scan(self, scan: RunScan, runs: Collection[RunSummary], asked_at: float) -> None:
        if scan.is_first:
            scan.is_first = False
            self._watch_earlier(scan.repository, runs)
        self.note_unfinished(scan.repository, runs, asked_at)

    def unknown_workflows(self, repository: WatchedRepository) -> set[str]:
        """Those with an unfinished run, and with no finished one that is about to be read."""
        paths = {run.workflow for run in repository.runs.values()}
        paths -= {run.workflow for run in repository.runs.values() if run.has_succeeded}
        return {path for path in paths if path and self.workflows.usage(repository.name, path) is Usage.UNKNOWN}

    def sample(self, repository: WatchedRepository, listed: Iterable[RunSummary]) -> None:
        """One successful run shows all the jobs of its workflow, and so whether unfinished ones matter."""
        unknown = self.unknown_workflows(repository)
        for summary in listed:
            if (
                summary.conclusion == "success"
                and summary.workflow_path in unknown
                and summary.id not in repository.runs
            ):
                unknown.remove(summary.workflow_path)
                if summary.id <= repository.sampled.get(summary.workflow_path, 0):
                    continue
                repository.sampled[summary.workflow_path] = summary.id
                run = self.watch_run(repository.name, summary.id)
                run.listed, run.rank = summary, -math.inf
                self._end(run)

    def note_jobs(self, run: WatchedRun, jobs: list[Job], asked_at: float) -> None:
        repository, was_unread, run.read_at = run.repository, run.progress is Progress.UNREAD, asked_at
        # Most finished jobs are hosted ones. They would push ours out of the view's memory.
        self._view.observe_run(
            repository.name,
            run.id,
            (job for job in jobs if job.status != "completed" or self._view.has(job) or self._serves(job)),
            asked_at,
        )
        self._drop_void_jobs(run)
        self._judge(run, [*jobs, *self._view.jobs_of(repository.name, run.id)])
        succeeded = run.has_succeeded
        if jobs and not run.is_ours and (was_unread or succeeded):
            usage = self.workflows.usage(repository.name, run.workflow)
            ran_all_jobs = succeeded and all(job.conclusion != "skipped" for job in jobs)
            self.workflows.note_run_without(repository.name, run.workflow, ran_all_jobs=ran_all_jobs)
            self._reschedule_workflow(run, usage)
        if run.has_ended and asked_at - run.changed_at > LONGEST_END:
            self._view.forget_run(repository.name, run.id)
        if run.has_ended and asked_at >= run.changed_at and not self._view.has_run(repository.name, run.id):
            self._drop(run)
        elif not run.is_stalled:
            self.note_activity(repository)

    def note_refused(self, repository: WatchedRepository) -> None:
        """Keeps recent jobs: the refusal may be brief, or another pool's credential may still see them."""
        now = self._clock.monotonic()
        self._view.forget(repository.name, unheard_since=now - UNREADABLE_GRACE)
        if now - repository.readable_at > UNREADABLE_GRACE:
            self._drop_runs(repository)
            repository.newest = None
        repository.is_hinted = False

    def _watch_earlier(self, repository: WatchedRepository, runs: Iterable[RunSummary]) -> None:
        """A first look can find a thousand runs. Each workflow's oldest goes first, as that has shown the most jobs."""
        counts = Counter[str]()
        for summary in sorted(runs, key=lambda run: run.id):
            if summary.id not in repository.runs:
                run = self.watch_run(repository.name, summary.id)
                counts[summary.workflow_path] += 1
                run.is_earlier, run.rank = True, counts[summary.workflow_path]

    def _note_runs(self, repository: WatchedRepository, listed: Iterable[RunSummary], asked_at: float) -> None:
        for summary in listed:
            if summary.status not in UNFINISHED and summary.id not in repository.runs:
                continue
            run = self.watch_run(repository.name, summary.id)
            if run.listed_at <= asked_at:
                before, run.listed, run.listed_at = run.listed, summary, asked_at
                if summary.status not in UNFINISHED:
                    if summary != before:
                        self._end(run)
                elif summary != before or run.has_ended:
                    self._note_change(run, before, summary)

    def _note_change(self, run: WatchedRun, before: RunSummary | None, after: RunSummary) -> None:
        is_restarted = run.has_ended or (before is not None and before.attempt != after.attempt)
        if run.is_ours:
            self._note_ours(run)  # the workflow may be known only now
        if before is None and not is_restarted:
            self.schedule(run)
        elif is_restarted or before is None or before.status != after.status or run.is_stalled:
            run.has_ended, run.changed_at = False, self._clock.monotonic()
            run.progress = Progress.UNREAD if is_restarted and run.progress is not Progress.WAITING else run.progress
            self.schedule(run, at_once=is_restarted or not self._is_other(run))

    def _end(self, run: WatchedRun) -> None:
        run.has_ended, run.changed_at = True, self._clock.monotonic()
        self._drop_void_jobs(run)
        if self._is_other(run) and not any(map(self._serves, self._view.jobs_of(run.repository.name, run.id))):
            self._view.forget_run(run.repository.name, run.id)
            self._drop(run)
        else:
            self.schedule(run, at_once=True)

    def _drop_void_jobs(self, run: WatchedRun) -> None:
        """The jobs of an attempt that has ended are not queued, whatever a lagging list of them says."""
        if run.listed:
            last_ended = run.listed.attempt - (run.listed.status != "completed")
            self._view.drop_unstarted(run.repository.name, run.id, last_ended)

    def _judge(self, run: WatchedRun, jobs: Collection[Job]) -> None:
        if any(map(self._serves, jobs)):
            self._note_ours(run)
        unfinished = self._view.jobs_of(run.repository.name, run.id)
        if any(job.status == "queued" and self._serves(job) for job in unfinished):
            run.progress = Progress.WAITING
        elif any(job.status == "in_progress" for job in unfinished):
            run.progress = Progress.RUNNING
        else:
            run.progress = Progress.BLOCKED if unfinished else Progress.EMPTY

    def _note_ours(self, run: WatchedRun) -> None:
        repository = run.repository
        usage, was_used = self.workflows.usage(repository.name, run.workflow), self.workflows.used_by(repository.name)
        run.is_ours = True
        self.workflows.note_use(repository.name, run.workflow)
        self._reschedule_workflow(run, usage)
        if not was_used:
            self.schedule(repository)

    def _is_other(self, run: WatchedRun) -> bool:
        return not run.is_ours and self.workflows.usage(run.repository.name, run.workflow) is Usage.OTHER

    def _reschedule_workflow(self, run: WatchedRun, usage_before: Usage) -> None:
        if self.workflows.usage(run.repository.name, run.workflow) is not usage_before:
            for other in run.repository.runs.values():
                if other.workflow == run.workflow:
                    self.schedule(other)

    def _drop(self, run: WatchedRun) -> None:
        if self.holds(run):
            del run.repository.runs[run.id]
        self.lanes.remove(run)

    def _drop_runs(self, repository: WatchedRepository) -> None:
        self._drop_scan(repository)
        for run in list(repository.runs.values()):
            self._drop(run)

    def _drop_scan(self, repository: WatchedRepository) -> None:
        if repository.scan:
            self.lanes.remove(repository.scan)
            repository.scan = None
