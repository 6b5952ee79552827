"""Reads one list from GitHub and hands it to the watchlist. Also keeps the watched repositories those of the pools."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from warmforge.api.reasons import Reason
from warmforge.clock import Clock
from warmforge.github.client import GitHubClient
from warmforge.github.conditional import PAGE_SIZE, Poll
from warmforge.github.errors import GitHubError
from warmforge.github.models import UNFINISHED
from warmforge.model import Job
from warmforge.queue.view import JobView
from warmforge.queue.watched import (
    QUIET_REPOSITORIES,
    RecentPushes,
    RepositoryList,
    Resource,
    RunScan,
    WatchedRepository,
    WatchedRun,
)
from warmforge.queue.watchlist import UNREADABLE_GRACE, Watchlist

WEBHOOK_MEMORY = 600.0  # for how long a webhook shows that its repository sends them
SAMPLE_EVERY = 600.0  # how often a scan looks for successful runs of workflows that are still unknown


class ListReader:
    def __init__(
        self,
        watchlist: Watchlist,
        view: JobView,
        changed: Callable[[], None],
        renamed: Callable[[str, str], None],
        clock: Clock,
    ) -> None:
        self.watchlist = watchlist
        self.unconfirmed: dict[tuple[str, int], list[Job]] = {}  # the published queue's jobs, until their run is read
        self.former_names: Mapping[str, str] = {}  # of the host's renamed repositories, each with its name now
        self._view, self._changed, self._renamed, self._clock = view, changed, renamed, clock
        self._named: Collection[str] = ()
        self._list: RepositoryList | None = None
        self._pushes: RecentPushes | None = None
        self._listed: dict[str, int] | None = None  # each repository's id
        self._pushed: set[str] | None = None

    def configure(self, named: Collection[str], whole_organization: bool, interval: float) -> None:
        """`named` are the repositories to watch whether or not the organization lists them."""
        self._named, self.watchlist.lanes.poll_interval = named, interval
        if whole_organization and self._list is None:
            self._list = RepositoryList()
            self.watchlist.schedule(self._list)
        elif not whole_organization:
            self._list = self._pushes = self._listed = self._pushed = None
        for name in named:
            self.watchlist.watch(name)
        if not whole_organization:
            self._unwatch_others()

    def resume(self, queued: Iterable[Job], workflows: Iterable[tuple[str, str]]) -> None:
        """Starts from what an earlier operator published."""
        for repository, path in workflows:
            self.watchlist.workflows.note_use(repository, path)
            self.watchlist.hint(self.watchlist.watch(repository))
        for job in queued:
            self.unconfirmed.setdefault((job.repository, job.run_id), []).append(job)
            self.poll_soon(job.repository, job.run_id)

    def unconfirmed_jobs(self) -> list[Job]:
        """Jobs that were queued before a restart, and of which GitHub has said nothing since."""
        jobs = (job for run, jobs in self.unconfirmed.items() if self.watchlist.has_run(*run) for job in jobs)
        return [job for job in jobs if not (self._view.has(job) or self._view.completed(job.id))]

    def poll_soon(self, repository: str, run_id: int) -> None:
        """For a run that should have a queued job of ours."""
        self.watchlist.expect_job(self.watchlist.watch_run(repository, run_id))

    async def check_former_names(self, client: GitHubClient) -> None:
        """A pool follows a rename only until another repository takes the old name."""
        for old in [old for old, new in self.former_names.items() if new in self._named]:
            with suppress(GitHubError):
                if (await client.repository(old)).name == old:
                    self._renamed(old, old)

    def holds(self, resource: Resource) -> bool:
        if isinstance(resource, RepositoryList | RecentPushes):
            return resource in (self._list, self._pushes)
        return self.watchlist.holds(resource)

    async def read(self, client: GitHubClient, resource: Resource, poll: Poll) -> None:
        asked_at, watchlist = self._clock.monotonic(), self.watchlist
        match resource:
            case WatchedRun():
                await self._fetch_jobs(client, resource, poll)
            case WatchedRepository():
                page = await client.newest_runs(resource.name, poll)
                if page.repository not in (None, resource.name):
                    self._follow_rename(client, resource, page.repository)
                elif watchlist.holds(resource):
                    watchlist.note_newest(resource, page, asked_at)
            case RunScan():
                await self._scan(client, resource, poll)
            case RepositoryList():
                await self._fetch_repositories(client, resource, poll)
            case RecentPushes():
                await self._fetch_pushes(client, resource, poll)

    async def _scan(self, client: GitHubClient, scan: RunScan, poll: Poll) -> None:
        asked_at, repository, watchlist = self._clock.monotonic(), scan.repository, self.watchlist
        runs = [run for status in UNFINISHED for run in await client.runs(repository.name, status, poll)]
        if not watchlist.holds(scan):
            return
        watchlist.note_scan(scan, runs, asked_at)
        if asked_at - scan.sampled_at > SAMPLE_EVERY and watchlist.unknown_workflows(repository):
            scan.sampled_at = asked_at
            successful = await client.runs(repository.name, "success", poll, most=PAGE_SIZE)
            if watchlist.holds(scan):
                watchlist.sample(repository, successful)

    async def _fetch_jobs(self, client: GitHubClient, run: WatchedRun, poll: Poll) -> None:
        asked_at, key = self._clock.monotonic(), (run.repository.name, run.id)
        try:
            jobs = await client.jobs(*key, poll)
        except GitHubError as error:
            if error.status != 404:
                self._confirm(key, keep=True)
                raise
            jobs = []
        if self.watchlist.holds(run):
            self.watchlist.note_jobs(run, jobs, asked_at)
        self._confirm(key, keep=False)

    def _confirm(self, run: tuple[str, int], *, keep: bool) -> None:
        """If a run of the published queue cannot be read, its jobs are kept as they were, and so are their pods."""
        if jobs := self.unconfirmed.pop(run, None):
            for job in jobs if keep else ():
                if not self._view.has(job):
                    self._view.observe(job, self._clock.monotonic())
            self._changed()

    async def _fetch_repositories(self, client: GitHubClient, resource: RepositoryList, poll: Poll) -> None:
        found = await client.repositories(poll)
        if resource is self._list:
            usable = sorted((one for one in found if one.runs_workflows), key=lambda one: one.pushed_at, reverse=True)
            before, self._listed = self._listed or {}, {repository.name: repository.id for repository in usable}
            names = {repository.id: repository.name for repository in usable}
            for old in before.keys() - self._listed.keys():
                if before[old] in names and old in self.watchlist.repositories:
                    self._follow_rename(client, self.watchlist.repositories[old], names[before[old]])
            for repository in usable:
                self.watchlist.watch(repository.name)
            for name in self._unwatch_others():
                self._view.forget(name)
            for name in self._view.repositories():  # a connection that could see more may have closed
                if name not in self.watchlist.repositories and client.target.covers(name):
                    self._view.forget(name, unheard_since=self._clock.monotonic() - UNREADABLE_GRACE)
            is_large = len(usable) * QUIET_REPOSITORIES.spacing > 2 * self.watchlist.lanes.poll_interval
            if is_large and self._pushes is None:
                self._pushes = RecentPushes()
                self.watchlist.schedule(self._pushes)

    async def _fetch_pushes(self, client: GitHubClient, resource: RecentPushes, poll: Poll) -> None:
        pushed = await client.recently_pushed(poll)
        if resource is self._pushes and self._list:
            self.watchlist.note_pushes(pushed, is_first=self._pushed is None)
            unlisted = {one.name for one in pushed if one.runs_workflows} - self.watchlist.repositories.keys()
            # It may be new. Or it is a public one that the App is not installed on, so each name gets one check.
            if self._pushed is not None and unlisted - self._pushed:
                self.watchlist.schedule(self._list, at_once=True)
            self._pushed = (self._pushed or set()) | unlisted

    def _follow_rename(self, client: GitHubClient, repository: WatchedRepository, new_name: str) -> None:
        if not client.target.same_owner(new_name):
            fix = "Remove it from the pool, or add a pool for its new owner."
            raise GitHubError(Reason.REPOSITORY_UNREADABLE, f"It has moved to {new_name}. {fix}", 301)
        if self.watchlist.holds(repository):
            self.watchlist.rename(repository, new_name)
            if self._listed is not None:
                self._listed.setdefault(new_name, self._listed.pop(repository.name, 0))
            for name, run_id in [run for run in self.unconfirmed if run[0] == repository.name]:
                jobs = self.unconfirmed.pop((name, run_id))
                self.resume([replace(job, repository=new_name) for job in jobs], ())
            self._renamed(repository.name, new_name)

    def _unwatch_others(self) -> list[str]:
        """Returns their names. A repository that has just sent a webhook may be newer than the organization's list."""
        now, listed, others = self._clock.monotonic(), self._listed or (), []
        for name, repository in list(self.watchlist.repositories.items()):
            is_new = self._list is not None and now - repository.webhook_at < WEBHOOK_MEMORY
            if name not in self._named and name not in listed and not is_new:
                self.watchlist.unwatch(name)
                others.append(name)
        for run in [run for run in self.unconfirmed if run[0] not in self.watchlist.repositories]:
            self._confirm(run, keep=False)
        return others
