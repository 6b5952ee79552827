"""Puts a large entry together from its parts. See `http/compression.py`."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from warmforge.cache.client.errors import Unavailable
from warmforge.cache.http.compression import PART_BYTES
from warmforge.tasks import start_task

_PARTS_AHEAD = 4


class PartReader:
    """Asks for parts ahead of their use, so that their round trips overlap."""

    def __init__(self) -> None:
        self._spare = 4 * _PARTS_AHEAD  # parts that all downloads together may ask for beyond their next

    async def read(
        self, first: bytes, size: int, fetch: Callable[[int], Coroutine[Any, Any, bytes]]
    ) -> AsyncGenerator[bytes, None]:
        count, content = -(-size // PART_BYTES), first
        ahead: deque[asyncio.Task[bytes]] = deque()
        borrowed = min(self._spare, _PARTS_AHEAD - 1)
        self._spare -= borrowed
        try:
            for part in range(count):
                if part:
                    content = await ahead.popleft()
                if len(content) != min(PART_BYTES, size - part * PART_BYTES):
                    raise Unavailable("a part has a wrong size")
                for later in range(part + len(ahead) + 1, min(part + borrowed + 2, count)):
                    ahead.append(start_task(fetch(later)))
                yield content
        finally:
            self._spare += borrowed
            for task in ahead:
                task.cancel()
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
