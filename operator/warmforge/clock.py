"""The one source of time for the operator's logic, so that a test can replace it."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager


class Clock:
    """The system's clocks. `clock()` is wall time, so a Clock also serves wherever `time.time` would."""

    def __call__(self) -> float:
        """Seconds since the epoch. For times that are stored or shown; it can jump in either direction."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds since an arbitrary start. For intervals and deadlines; it never jumps."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """Like `asyncio.timeout`: cancels the block after `seconds`, and raises TimeoutError."""
        return asyncio.timeout(seconds)
