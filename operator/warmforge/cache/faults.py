"""Logs the errors that the cache turns into misses. A broken disk fails every request, so repeats are only counted."""

import time
from collections.abc import Callable

import structlog

_QUIET_SECONDS = 30

log = structlog.get_logger(__name__)


class FaultLog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.count = 0
        self.latest = ""
        self._quiet_until = 0.0

    def note(self, error: Exception) -> None:
        self.count += 1
        self.latest = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if self._clock() >= self._quiet_until:
            self._quiet_until = self._clock() + _QUIET_SECONDS
            log.warning("cache fault", faults=self.count, exc_info=error)
