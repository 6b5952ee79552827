"""Finds queued jobs by polling. GitHub cannot list them, so this lists each repository's runs, then each run's jobs.

Each list is read by itself, so one that is slow or fails holds up no other.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from warmforge.clock import Clock
from warmforge.github.client import GitHubClient
from warmforge.github.conditional import Poll
from warmforge.github.errors import GitHubError, as_github_error
from warmforge.github.models import UNFINISHED
from warmforge.model import Job
from warmforge.queue.lanes import Lane
from warmforge.queue.pacing import CONCURRENT_REQUESTS, PollPacer
from warmforge.queue.problems import PollingProblems, is_refusal
from warmforge.queue.reader import WEBHOOK_MEMORY, ListReader
from warmforge.queue.slow import SlowRuns
from warmforge.queue.view import JobView
from warmforge.queue.watched import (
    LANES,
    OUR_QUIET_REPOSITORIES,
    QUIET_REPOSITORIES,
    UNUSED_REPOSITORIES,
    RepositoryList,
    Resource,
    RunScan,
    WatchedRepository,
    WatchedRun,
    lane_of,
    repository_of,
)
from warmforge.queue.watchlist import Watchlist

TICK = 1.0  # the longest wait before looking for due reads again
FIRST_LOOK = 2.0  # after a start, how long scaling down waits for jobs that the published queue may lack
WEBHOOK_STRETCH = 6  # while a repository sends webhooks, its interval is this many times as long
FIRST_RETRY = 2.0  # after a failed read; doubles with each further failure
SECONDS_PER_EXTRA_PAGE = 3.0  # a list with more pages is read less often
SECONDS_PER_REPOSITORY = 0.3  # between two lists of the organization's repositories: 10 minutes for 2,000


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
        self.reader = ListReader(self.watchlist, view, changed, renamed, clock)
        self.problems = PollingProblems(self.reader.holds, changed)
        self._view, self._changed, self._clock = view, changed, clock
        self._lanes, self._slow = self.watchlist.lanes, SlowRuns()
        self._webhook_at = self._answered_at = float("-inf")
        self._has_looked = False
        self._reads = 0
        self._read_ended = asyncio.Event()

    def announce(self, job: Job) -> None:
        """Takes in the job of a `workflow_job` webhook."""
        now = self._webhook_at = self._clock.monotonic()
        self._view.announce(job, now)
        self.watchlist.note_webhook(job, now + (WEBHOOK_STRETCH - 1) * self._lanes.poll_interval)

    @property
    def is_complete(self) -> bool:
        """Whether every job for which a pod may exist is in the view, or among the reader's unconfirmed ones."""
        return self._has_looked

    @property
    def is_answered(self) -> bool:
        """Whether GitHub has recently listed any runs or jobs."""
        return self._clock.monotonic() - self._answered_at < 3 * WEBHOOK_STRETCH * self._lanes.poll_interval + 30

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
            if not self.reader.holds(resource):
                self._lanes.charge(lane, 0)
            elif lane_of(resource, self.watchlist.workflows, now) is not lane:  # such as a repository that fell quiet
                self._lanes.charge(lane, 0)
                self.watchlist.schedule(resource)
            elif isinstance(resource, WatchedRun) and not self._slow.begin(resource, now):
                self._lanes.charge(lane, 0)
            else:
                return due
        return None

    async def _read(self, client: GitHubClient, resource: Resource, poll: Poll) -> None:
        """Leaves in `resource.since` when to read it again, unless something has made it due meanwhile."""
        resource.since = began = self._clock.monotonic()
        try:
            await self.reader.read(client, resource, poll)
        except Exception as failure:
            wait = self._note_failure(resource, as_github_error(failure))
        else:
            resource.answers, resource.failures = poll.answers, 0
            self.problems.note_success(resource)
            wait = self._extra_wait(resource, poll)
            if repository_of(resource):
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

    def _extra_wait(self, resource: Resource, poll: Poll) -> float:
        """Seconds to add to the interval of the resource's lane."""
        interval, repository = self._lanes.poll_interval, repository_of(resource)
        if isinstance(resource, RepositoryList):
            return max(5 * min(interval, 10), len(self.watchlist.repositories) * SECONDS_PER_REPOSITORY)
        has_webhooks = (
            self._clock.monotonic() - (repository.webhook_at if repository else self._webhook_at) < WEBHOOK_MEMORY
        )
        extra_pages = max(0, poll.paid_requests - (len(UNFINISHED) if isinstance(resource, RunScan) else 1))
        return (WEBHOOK_STRETCH - 1) * interval * has_webhooks + extra_pages * min(interval, SECONDS_PER_EXTRA_PAGE)

    def _note_failure(self, resource: Resource, error: GitHubError) -> float:
        """Returns the seconds to add to the interval of the resource's lane. The first retries come before that."""
        if is_refusal(error) and isinstance(resource, WatchedRepository) and self.watchlist.holds(resource):
            self.watchlist.note_refused(resource)
        resource.failures += 1
        self.problems.note_failure(resource, error)
        usual = self._lanes.interval(lane_of(resource, self.watchlist.workflows, self._clock.monotonic()))
        longest = 600 if resource.was_slow else max(usual, WEBHOOK_STRETCH * self._lanes.poll_interval)
        return float(min(FIRST_RETRY * 2 ** min(resource.failures - 1, 20), longest) - usual)
