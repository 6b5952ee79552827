"""Finds queued jobs by polling. GitHub cannot list them, so this lists each repository's runs, then each run's jobs."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NoReturn

import structlog

from warmforge.clock import Clock
from warmforge.github.client import GitHubClient
from warmforge.github.errors import GitHubError, as_github_error
from warmforge.github.limits import Quota
from warmforge.github.models import UNFINISHED
from warmforge.queue.schedule import DEEP_SCAN_EVERY, PollPacer, WatchedRepository
from warmforge.queue.view import JobView

CONCURRENT_REPOSITORIES = 4
TICK = 0.25
LONG_WAIT = 30  # a longer wait for quota shows in the pool's conditions
UNREADABLE_GRACE = 600  # how long the jobs of a repository that answers 403 or 404 stay in the view

log = structlog.get_logger(__name__)


class Poller:
    def __init__(self, client: GitHubClient, view: JobView, changed: Callable[[], None], clock: Clock) -> None:
        self.interval = 10.0
        self.paused_until = 0.0
        self.watched: dict[str, WatchedRepository] = {}
        self._client, self._view, self._changed, self._clock = client, view, changed, clock
        self._pacer = PollPacer()
        self._polling: set[str] = set()
        self._poll_ended = asyncio.Event()

    def watch(self, repositories: Collection[str]) -> None:
        for name in self.watched.keys() - repositories:
            self._view.forget(name)
        self.watched = {
            name: self.watched.get(name) or WatchedRepository(self._clock.monotonic()) for name in repositories
        }

    def note_job_webhook(self, repository: str) -> None:
        now = self._clock.monotonic()
        watched = self.watched.setdefault(repository, WatchedRepository(now))
        watched.webhook_at = watched.active_at = now

    def complete(self, repositories: Collection[str]) -> bool:
        """Whether these repositories (all, if empty) were polled recently. A 403 or 404 counts as a poll."""
        now, count = self._clock.monotonic(), len(self.watched)
        return all(
            watched.fresh(self.interval, count, now)
            for name, watched in self.watched.items()
            if not repositories or name in repositories
        )

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as polls:
            while True:
                now, count = self._clock.monotonic(), len(self.watched)
                due = [
                    (watched.quiet(now), due_at, name)
                    for name, watched in self.watched.items()
                    if name not in self._polling and (due_at := watched.due_at(self.interval, count, now)) <= now
                ]
                # Active repositories go first, but cannot hold the others up for long.
                due.sort(key=lambda entry: entry[1] + (self.interval if entry[0] else 0))
                for _, _, name in due[: CONCURRENT_REPOSITORIES - len(self._polling)]:
                    self._polling.add(name)
                    polls.create_task(self._poll(name, self.watched[name]))
                self._poll_ended.clear()
                with suppress(TimeoutError):
                    async with self._clock.timeout(TICK):
                        await self._poll_ended.wait()
        raise AssertionError

    async def _poll(self, repository: str, watched: WatchedRepository) -> None:
        before = watched.problem, watched.current_at is None
        watched.tried_at = self._clock.monotonic()
        try:
            await self._refresh(repository, watched)
            watched.problem, watched.current_at = None, self._clock.monotonic()
        except Exception as failure:
            error = as_github_error(failure)
            if error.cause != watched.problem:
                log.warning("cannot poll", repository=repository, error=str(error))
            watched.problem = error.cause
            if error.status in (403, 404):
                # Keep recent jobs: the refusal may be brief, or another pool's credential may still see them.
                self._view.forget(repository, unheard_since=self._clock.monotonic() - UNREADABLE_GRACE)
                watched.current_at = self._clock.monotonic()
        finally:
            self._polling.discard(repository)
            self._poll_ended.set()
        if before != (watched.problem, watched.current_at is None):
            self._changed()

    async def _refresh(self, repository: str, watched: WatchedRepository) -> None:
        """Reads the newest runs of a quiet or small repository, and lists the runs of any other by status."""
        now = self._clock.monotonic()
        # Start with the known runs: a run that changes status between two lists appears in neither.
        runs = self._view.unfinished_runs(repository)
        if watched.quiet(now) or watched.small:
            newest = await self._client.newest_runs(repository, self._pace)
            runs |= newest.unfinished
            if runs or watched.fingerprint not in (None, newest.fingerprint):
                watched.active_at = now
            watched.fingerprint, watched.small = newest.fingerprint, newest.whole
        overdue = now - watched.scanned_at > DEEP_SCAN_EVERY and self._pacer.has_slack(self._quota, now)
        if not watched.small and (overdue or not watched.quiet(now)):
            for status in UNFINISHED:
                runs |= {run.id for run in await self._client.runs(repository, status, self._pace)}
            watched.scanned_at = now
        for run_id in sorted(runs):
            await self._refresh_run(repository, run_id)
        if runs:
            watched.active_at, watched.fingerprint = self._clock.monotonic(), None

    @property
    def _quota(self) -> Quota | None:
        return self._client.limits.hourly(self._clock.monotonic())

    async def _refresh_run(self, repository: str, run_id: int) -> None:
        asked_at = self._clock.monotonic()
        try:
            jobs = await self._client.jobs(repository, run_id, self._pace)
        except GitHubError as error:
            if error.status != 404:
                raise
            jobs = []
        self._view.observe_run(repository, run_id, jobs, asked_at)

    async def _pace(self) -> Callable[[bool], None]:
        now = self._clock.monotonic()
        wait = self._pacer.reserve(self._quota, now)
        if wait > LONG_WAIT:
            self.paused_until = now + wait
        await self._clock.sleep(wait)
        return self._pacer.account
