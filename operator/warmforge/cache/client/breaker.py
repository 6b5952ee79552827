"""A circuit breaker, so that a build does not wait for a broken cache once per file."""

import time
from collections.abc import Callable

FAILURES_TO_OPEN = 3
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 30.0


class CircuitBreaker:
    """Opens, refusing requests, after several failures in a row. Then admits one trial per doubling pause."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures = 0
        self._pause = FIRST_PAUSE_SECONDS
        self._next_trial = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def admits(self) -> bool:
        if not self.is_open:
            return True
        if self._clock() < self._next_trial:
            return False
        self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
        self._next_trial = self._clock() + self._pause
        return True

    def succeeded(self) -> None:
        self._failures = 0
        self._pause = FIRST_PAUSE_SECONDS

    def failed(self) -> None:
        self._failures += 1
        if self.is_open:
            self._next_trial = self._clock() + self._pause

    def close_until_next_failure(self) -> None:
        """Admits requests again. A single further failure reopens the breaker."""
        self._failures = min(self._failures, FAILURES_TO_OPEN - 1)
