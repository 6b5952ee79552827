"""A clock that stands still until the test moves it, so that hours of sleeps and deadlines take no real time."""

import asyncio
import heapq
import itertools
from contextlib import asynccontextmanager

from warmforge.clock import Clock

_TURNS_TO_SETTLE = 20  # of the event loop: enough for tasks that wait only for this clock and for each other


class ManualClock(Clock):
    def __init__(self, wall=1_800_000_000.0):
        self._elapsed, self._wall_at_start = 0.0, wall
        self._timers, self._order = [], itertools.count()

    def __call__(self):
        return self._wall_at_start + self._elapsed

    def monotonic(self):
        return self._elapsed

    async def sleep(self, seconds):
        await (self._timer(seconds) if seconds > 0 else asyncio.sleep(0))

    @asynccontextmanager
    async def timeout(self, seconds):
        async with asyncio.timeout(None) as deadline:
            timer, inside = self._timer(seconds), True
            timer.add_done_callback(lambda _: inside and deadline.reschedule(0))
            try:
                yield
            finally:
                inside = False
                timer.cancel()

    def jump(self, seconds):
        """Moves wall time alone, as when a machine's clock is set."""
        self._wall_at_start += seconds

    async def advance(self, seconds):
        """Lets time pass. Each sleep and deadline on the way fires at its own time, and the tasks that it wakes run."""
        end = self._elapsed + seconds
        await _settle()
        while self._timers and self._timers[0][0] <= end:
            due, _, timer = heapq.heappop(self._timers)
            if not timer.done():
                self._elapsed = due
                timer.set_result(None)
                await _settle()
        self._elapsed = end

    def _timer(self, seconds):
        timer = asyncio.get_running_loop().create_future()
        heapq.heappush(self._timers, (self._elapsed + max(seconds, 0), next(self._order), timer))
        return timer


async def _settle():
    for _ in range(_TURNS_TO_SETTLE):
        await asyncio.sleep(0)
