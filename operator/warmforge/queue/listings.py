"""Lists a run's jobs for the pods that have just started one of them, and want to know which.

The pods of a matrix start together, and GitHub's list can lag by a minute. So they all share one series of listings.
"""

import asyncio
import math
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from warmforge.clock import Clock
from warmforge.github.client import GitHubClient
from warmforge.github.conditional import Answers, Poll
from warmforge.model import Job
from warmforge.queue.pacing import PollPacer
from warmforge.queue.view import JobView
from warmforge.tasks import start_task

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10.0  # doubles with each listing that names no further runner
SECONDS_PER_JOB = 0.02  # the least pause grows with the run: 5 seconds for 256 jobs
MEMORY = 120.0


@dataclass(slots=True)
class _Series:
    answers: Answers = field(default_factory=dict)
    by_runner: dict[tuple[int, str], Job] = field(default_factory=dict)
    listing: asyncio.Task[None] | None = None
    fruitless: int = 0
    not_before: float = -math.inf


class SharedListings:
    def __init__(self, view: JobView, clock: Clock) -> None:
        self._view, self._clock = view, clock
        self._series = TTLCache[tuple[str, int], _Series](math.inf, MEMORY, clock.monotonic)

    async def look_for(
        self, runner: tuple[int, str], run: tuple[str, int], client: GitHubClient, pacer: PollPacer
    ) -> None:
        """Puts the job in the view, if GitHub shows one on this runner yet. Call it only for a runner that has a job.

        `runner` is an id and a name, and `run` a repository and an id.
        """
        series = self._series[run] = self._series.get(run) or _Series()
        if runner not in series.by_runner:
            if series.listing is None and self._clock.monotonic() >= series.not_before:
                series.listing = start_task(self._list(series, run, client, pacer))
            if series.listing:
                await asyncio.shield(series.listing)
        job = series.by_runner.get(runner)
        if job and job.status == "queued":  # the list lags, since the runner has begun
            job = replace(job, status="in_progress", runner_id=runner[0], runner_name=runner[1], offered_to=None)
        if job:  # the view passes over a listing that a webhook has overtaken, although that may name no runner
            self._view.announce(job, self._clock.monotonic())

    async def _list(self, series: _Series, run: tuple[str, int], client: GitHubClient, pacer: PollPacer) -> None:
        asked_at, jobs = self._clock.monotonic(), []
        poll = Poll(series.answers, pacer.urgent_turn, pacer.refund, self._clock.monotonic)
        series.fruitless += 1
        try:
            jobs = await client.jobs(*run, poll)
            for job in jobs:
                self._view.observe(job, asked_at)
            by_runner = {runner: job for job in jobs if (runner := _runner_of(job))}
            if by_runner.keys() - series.by_runner.keys():
                series.fruitless = 0
            series.answers, series.by_runner = poll.answers, by_runner
        finally:
            back_off = min(FIRST_PAUSE * 2 ** min(series.fruitless - 1, 10), LONGEST_PAUSE) if series.fruitless else 0
            pause = max(back_off, poll.seconds / 2, (len(jobs) - 10) * SECONDS_PER_JOB)
            series.listing, series.not_before = None, self._clock.monotonic() + pause


def _runner_of(job: Job) -> tuple[int, str] | None:
    return (job.runner_id, job.runner_name) if job.runner_id and job.runner_name else job.offered_to
