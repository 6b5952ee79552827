"""Finds queued jobs by polling. GitHub cannot list them, so this lists each repository's runs, then each run's jobs.

Each list is read by itself, so one that is slow or fails holds up no other.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import structlog

from warmforge.api.reasons import Cause, Reason
from warmforge.clock import Clock
from warmforge.github.client import GitHubClient
from warmforge.github.conditional import PAGE_SIZE, Poll
from warmforge.github.errors import GitHubError, as_github_error
from warmforge.github.models import UNFINISHED
from warmforge.model import Job
from warmforge.queue.lanes import Lane
from warmforge.queue.pacing import CONCURRENT_REQUESTS, PollPacer
from warmforge.queue.slow import SlowRuns
from warmforge.queue.view import JobView
from warmforge.queue.watched import (
    LANES,
    OUR_QUIET_REPOSITORIES,
    QUIET_REPOSITORIES,
    UNUSED_REPOSITORIES,
    RecentPushes,
    RepositoryList,
    Resource,
    RunScan,
    WatchedRepository,
    WatchedRun,
    lane_of,
)
from warmforge.queue.watchlist import UNREADABLE_GRACE, Watchlist

TICK = 1.0  # the longest wait before looking for due reads again
FIRST_LOOK = 3.0  # after a start, how long scaling down waits for jobs that the published queue may lack
WEBHOOK_MEMORY = 600.0  # for this long after a webhook, the interval is WEBHOOK_STRETCH times as long
WEBHOOK_STRETCH = 6
FIRST_RETRY = 2.0  # after a failed read; doubles with each further failure
SAMPLE_EVERY = 600.0  # how often a scan looks for successful runs of workflows that are still unknown
SECONDS_PER_EXTRA_PAGE = 3.0  # a list with more pages is read less often
SECONDS_PER_REPOSITORY = 0.3  # between two lists of the organization's repositories: 10 minutes for 2,000
_CREDENTIAL_PROBLEMS = (Reason.CREDENTIAL_REFUSED, Reason.RATE_LIMITED, Reason.APP_NOT_INSTALLED)

log = structlog.get_logger(__name__)


class PollingLag(NamedTuple):
    behind: float  # seconds by which the most overdue read of an active repository or a run of ours is late
    quiet_repositories: int
    quiet_round: float  # seconds between two reads of a quiet repository


class Poller:
    def __init__(
        self,
        view: JobView,
        serves: Callable[[Job], bool],
        changed: Callable[[], None],
        renamed: Callable[[str, str], None],
        clock: Clock,
    ) -> None:
        self.watchlist = Watchlist(view, serves, clock)
        self.unconfirmed: dict[tuple[str, int], list[Job]] = {}  # the published queue's jobs, until their run is read
        self.former_names: Mapping[str, str] = {}  # of the host's renamed repositories, each with its name now
        self._view, self._changed, self._renamed, self._clock = view, changed, renamed, clock
        self._lanes, self._slow = self.watchlist.lanes, SlowRuns()
        self._named: Collection[str] = ()
        self._list: RepositoryList | None = None
        self._pushes: RecentPushes | None = None
        self._listed: dict[str, int] | None = None  # each repository's id
        self._pushed: set[str] | None = None
        self._failing: dict[Resource, None] = {}
        self._webhook_at = self._answered_at = float("-inf")
        self._has_looked = self._has_credential_problems = False
        self._reads = 0
        self._read_ended = asyncio.Event()

    def configure(self, named: Collection[str], whole_organization: bool, interval: float) -> None:
        """`named` are the repositories to watch whether or not the organization lists them."""
        self._named, self._lanes.poll_interval = named, interval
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

    def announce(self, job: Job) -> None:
        """Takes in the job of a `workflow_job` webhook."""
        now = self._webhook_at = self._clock.monotonic()
        self._view.announce(job, now)
        self.watchlist.note_webhook(job, now + (WEBHOOK_STRETCH - 1) * self._lanes.poll_interval)

    def poll_soon(self, repository: str, run_id: int) -> None:
        """For a run that should have a queued job of ours."""
        self.watchlist.expect_job(self.watchlist.watch_run(repository, run_id))

    async def check_former_names(self, client: GitHubClient) -> None:
        """A pool follows a rename only until another repository takes the old name."""
        for old in [old for old, new in self.former_names.items() if new in self._named]:
            with suppress(GitHubError):
                if (await client.repository(old)).name == old:
                    self._renamed(old, old)

    @property
    def is_complete(self) -> bool:
        """Whether the view has every job for which a pod may exist, so that other pods are surplus."""
        return self._has_looked and not any(self.watchlist.has_run(*run) for run in self.unconfirmed)

    @property
    def is_answered(self) -> bool:
        """Whether GitHub has recently listed any runs or jobs."""
        return self._clock.monotonic() - self._answered_at < 3 * WEBHOOK_STRETCH * self._lanes.poll_interval + 30

    def problem(self, repositories: Collection[str]) -> Cause | None:
        """Why some of these repositories (of all, if empty) cannot be polled."""
        for resource in list(self._failing):
            repository = _repository_of(resource)
            if not self._holds(resource):
                del self._failing[resource]
            elif not repositories or (repository and repository.name in repositories):
                return resource.problem
        return None

    def lag(self) -> PollingLag:
        now, lanes = self._clock.monotonic(), self._lanes
        behind = max(lanes.overdue(lane, now) for lane in LANES if not lane.background)
        quiet = (OUR_QUIET_REPOSITORIES, QUIET_REPOSITORIES, UNUSED_REPOSITORIES)
        quiet_round = max(lanes.interval(lane) + lanes.overdue(lane, now) for lane in quiet)
        return PollingLag(behind, sum(map(lanes.size, quiet)), quiet_round)

    async def run(self, client: GitHubClient, pacer: PollPacer) -> NoReturn:
        """May be cancelled, and called again with another credential."""
        began = self._clock.monotonic()
        async with asyncio.TaskGroup() as reads:
            while True:
                self._read_ended.clear()
                for run in self._slow.released(self._clock.monotonic()):
                    self.watchlist.schedule(run)
                while self._reads < CONCURRENT_REQUESTS and (due := self._take(pacer)):
                    lane, resource = due
                    self._reads, resource.is_being_read = self._reads + 1, True
                    poll = Poll(resource.answers, pacer.turn, pacer.refund, self._clock.monotonic)
                    read = reads.create_task(self._read(client, resource, poll))
                    read.add_done_callback(partial(self._after_read, lane, resource, poll))
                if not self._has_looked and (not self._reads or self._clock.monotonic() - began > FIRST_LOOK):
                    self._has_looked = True
                    self._changed()
                now = self._clock.monotonic()
                with suppress(TimeoutError):
                    async with self._clock.timeout(min(TICK, self._lanes.next_due_at(now) - now + 0.01)):
                        await self._read_ended.wait()
        raise AssertionError

    def _take(self, pacer: PollPacer) -> tuple[Lane, Resource] | None:
        now = self._clock.monotonic()

        def may_start(resource: Resource) -> bool:
            return not (isinstance(resource, WatchedRun) and self._slow.must_wait(resource, now))

        # While requests have to wait, one read in line is enough. Something more urgent may be due after it.
        while not (self._reads and pacer.is_waited_for) and (
            due := self._lanes.take(now, pacer.has_spare(), may_start)
        ):
            lane, resource = due
            if not self._holds(resource):
                self._lanes.charge(lane, 0)
            elif lane_of(resource, self.watchlist.workflows, now) is not lane:  # such as a repository that fell quiet
                self._lanes.charge(lane, 0)
                self.watchlist.schedule(resource)
            elif isinstance(resource, WatchedRun) and not self._slow.begin(resource, now):
                self._lanes.charge(lane, 0)
            else:
                return due
        return None

    def _holds(self, resource: Resource) -> bool:
        if isinstance(resource, RepositoryList | RecentPushes):
            return resource in (self._list, self._pushes)
        return self.watchlist.holds(resource)

    async def _read(self, client: GitHubClient, resource: Resource, poll: Poll) -> None:
        """Leaves in `resource.since` when to read it again, unless something has made it due meanwhile."""
        resource.since = began = self._clock.monotonic()
        try:
            await self._fetch(client, resource, poll)
        except Exception as failure:
            wait = self._note_failure(resource, as_github_error(failure))
        else:
            resource.answers, resource.failures = poll.answers, 0
            self._set_problem(resource, None)
            self._clear_credential_problems()
            wait = self._extra_wait(resource, poll)
            if _repository_of(resource):
                self._answered_at = began
        if resource.since == began or resource.failures:
            resource.since = (self._clock.monotonic() if resource.failures else began) + wait

    def _after_read(self, lane: Lane, resource: Resource, poll: Poll, _: object) -> None:
        self._reads, resource.is_being_read = self._reads - 1, False
        if isinstance(resource, WatchedRun):
            self._slow.end(resource, poll.seconds, self._clock.monotonic())
        # A 304 is cheap. With 12,500 requests an hour, a paid request is worth about 0.4 s of GitHub's time.
        self._lanes.charge(lane, max(poll.requests / 2, poll.paid_requests, poll.seconds / 0.4))
        self.watchlist.schedule(resource)
        self._read_ended.set()

    async def _fetch(self, client: GitHubClient, resource: Resource, poll: Poll) -> None:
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
            is_large = len(usable) * QUIET_REPOSITORIES.spacing > 2 * self._lanes.poll_interval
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

    def _extra_wait(self, resource: Resource, poll: Poll) -> float:
        """Seconds to add to the interval of the resource's lane."""
        interval, repository = self._lanes.poll_interval, _repository_of(resource)
        if isinstance(resource, RepositoryList):
            return max(5 * min(interval, 10), len(self._listed or ()) * SECONDS_PER_REPOSITORY)
        has_webhooks = (
            self._clock.monotonic() - (repository.webhook_at if repository else self._webhook_at) < WEBHOOK_MEMORY
        )
        extra_pages = max(0, poll.paid_requests - (len(UNFINISHED) if isinstance(resource, RunScan) else 1))
        return (WEBHOOK_STRETCH - 1) * interval * has_webhooks + extra_pages * min(interval, SECONDS_PER_EXTRA_PAGE)

    def _note_failure(self, resource: Resource, error: GitHubError) -> float:
        """Returns the seconds to add to the interval of the resource's lane. The first retries come before that."""
        repository, cause = _repository_of(resource), error.cause
        is_refused = 300 <= error.status < 500 and error.cause.reason is not Reason.CREDENTIAL_REFUSED
        if repository and cause.reason is not Reason.RATE_LIMITED and error.status != 401:
            what = f"run {resource.id} of {repository.name}" if isinstance(resource, WatchedRun) else repository.name
            cause = Cause(
                Reason.REPOSITORY_UNREADABLE if is_refused else cause.reason, f"Cannot poll {what}. {cause.message}"
            )
        if is_refused and isinstance(resource, WatchedRepository) and self.watchlist.holds(resource):
            self.watchlist.note_refused(resource)
        resource.failures += 1
        if resource.failures > 1 or error.status < 500:  # one 5xx is nothing unusual
            self._set_problem(resource, cause)
        usual = self._lanes.interval(lane_of(resource, self.watchlist.workflows, self._clock.monotonic()))
        longest = 600 if resource.was_slow else max(usual, WEBHOOK_STRETCH * self._lanes.poll_interval)
        return float(min(FIRST_RETRY * 2 ** min(resource.failures - 1, 20), longest) - usual)

    def _clear_credential_problems(self) -> None:
        """One answer shows that these are over, while a quiet list may not be read again for many minutes."""
        if self._has_credential_problems:
            self._has_credential_problems = False
            for resource in list(self._failing):
                if resource.problem and resource.problem.reason in _CREDENTIAL_PROBLEMS:
                    self._set_problem(resource, None)

    def _set_problem(self, resource: Resource, problem: Cause | None) -> None:
        if problem != resource.problem:
            resource.problem = problem
            if problem:
                self._failing[resource] = None
                self._has_credential_problems |= problem.reason in _CREDENTIAL_PROBLEMS
                log.warning("cannot poll", error=problem.message)
            else:
                self._failing.pop(resource, None)
            self._changed()


def _repository_of(resource: Resource) -> WatchedRepository | None:
    if isinstance(resource, WatchedRun | RunScan):
        return resource.repository
    return resource if isinstance(resource, WatchedRepository) else None
