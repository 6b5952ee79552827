"""Keeps long computations, such as checking thousands of blobs, from starving other requests of the event loop."""

import asyncio
import time

from warmforge.cache.http.shares import CALLER

_LONGEST_SLICE_SECONDS = 0.005  # a slice that took longer spent the rest waiting, not computing
_LOOP_SHARE = 0.4  # of the event loop's time, for the long computations of all callers together

_next_slices: dict[str, float] = {}  # by caller: when its next slice of work may start


async def pause_between_slices(seconds_worked: float) -> None:
    """Call after each slice of a long computation. Sleeps so that callers get equal parts of `_LOOP_SHARE`."""
    now, caller = time.monotonic(), CALLER.get()
    worked = min(seconds_worked, _LONGEST_SLICE_SECONDS)
    for finished in [name for name, start in _next_slices.items() if start < now - worked]:
        del _next_slices[finished]
    began = _next_slices.setdefault(caller, now - worked)
    start = _next_slices[caller] = began + worked * len(_next_slices) / _LOOP_SHARE
    await asyncio.sleep(start - now)
