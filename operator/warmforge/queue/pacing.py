"""Keeps polling inside GitHub's limits. Those apply to a credential, so all pollers that use one share a pacer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from warmforge.clock import Clock
from warmforge.github.limits import CORE, Quota, RateLimits, TokenBucket

CONCURRENT_REQUESTS = 4
REQUESTS_PER_MINUTE = 360  # with the burst, under half of GitHub's 900
REQUEST_BURST = 80
SERVER_TIME_BURST = 10.0  # seconds of response time beyond the steady share, at which polling waits
URGENT_SERVER_TIME_BURST = 20.0  # the same, for a listing that a started job waits for
QUOTA_RESERVE = 0.1  # of the hourly quota; polling never uses it, so that trust checks and runner removals still work
QUOTA_STEADY = 0.7  # of the hourly quota, which is spread evenly over the hour. The rest may be used at once.
QUOTA_BURST = 10  # requests


class PollPacer:
    def __init__(self, clock: Clock) -> None:
        self.limits = RateLimits()
        self._clock = clock
        self._requests, self._quota = TokenBucket(), TokenBucket()
        self._slots, self._urgent_slots = (asyncio.Semaphore(CONCURRENT_REQUESTS) for _ in range(2))
        self._first_in_line = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Hold this for one request. Callers get their turns in the order in which they ask."""
        async with self._slots:
            async with self._first_in_line:
                # Look again every second, because an answer to another request can shorten the wait.
                while (seconds := self.wait()) > 0.001:
                    await self._clock.sleep(min(seconds, 1))
                self._requests.spend()
                self._quota.spend()
            yield

    @asynccontextmanager
    async def urgent_turn(self) -> AsyncIterator[None]:
        """Like `turn`, but ahead of all polling, and free to use the reserve."""
        async with self._urgent_slots:
            await self._clock.sleep(self.limits.server_time_wait(URGENT_SERVER_TIME_BURST, self._clock.monotonic()))
            self._requests.spend()
            self._quota.spend()
            yield

    @property
    def is_waited_for(self) -> bool:
        return self._first_in_line.locked()

    def refund(self) -> None:
        """For an answer that used no quota, which is a 304."""
        self._quota.spend(-1)

    def wait(self) -> float:
        """Seconds until polling may send a request."""
        now = self._clock.monotonic()
        return max(
            self.limits.wait(CORE, now),
            self.limits.server_time_wait(SERVER_TIME_BURST, now),
            self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST, now),
            self._quota_wait(now),
        )

    def has_spare(self) -> bool:
        """Whether work that can wait may go on, without making more urgent work wait later."""
        now = self._clock.monotonic()
        return not (
            self.limits.server_time_wait(SERVER_TIME_BURST / 4, now)
            or self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST / 2, now)
            or _is_tight(self.limits.hourly(now), now)
        )

    def is_out_of_quota(self) -> bool:
        quota = self.limits.hourly(self._clock.monotonic())
        return quota is not None and _usable(quota) < 1 <= quota.limit

    def _quota_wait(self, now: float) -> float:
        """While the quota is tight, what is left of it is spread over the rest of the hour."""
        quota = self.limits.hourly(now)
        if quota is None or not _is_tight(quota, now):
            self._quota = TokenBucket()
            return 0.0
        left = quota.resets_at - now
        return left if _usable(quota) < 1 else self._quota.wait(_usable(quota) / left, QUOTA_BURST, now)


def _usable(quota: Quota) -> float:
    return quota.remaining - quota.limit * QUOTA_RESERVE


def _is_tight(quota: Quota | None, now: float) -> bool:
    """GitHub Enterprise Server has no quota unless its admin sets one."""
    if quota is None or quota.limit == 0 or now >= quota.resets_at:
        return False
    return _usable(quota) < 1 + quota.limit * QUOTA_STEADY * min(1, (quota.resets_at - now) / 3600)
