"""Deadlines on a clock that a test may move."""

import heapq
import itertools
from collections.abc import Callable


class Timers:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = clock
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        """A timer cannot be cancelled, so `action` must check whether it still applies."""
        heapq.heappush(self._due, (self.now() + seconds, next(self._order), action))

    def fire(self) -> None:
        while self._due and self._due[0][0] <= self.now():
            heapq.heappop(self._due)[2]()
