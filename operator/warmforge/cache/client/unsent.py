"""Sends the volume's entries that the shared cache never got: those of earlier jobs, and this job's failed uploads.

This runs in the background, and the job's end does not wait for it.
"""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Iterator

from warmforge.cache.client.errors import Full, Rejected, Unavailable
from warmforge.cache.client.remote import SharedCacheClient
from warmforge.cache.client.uploads import UploadQueue
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools import registry
from warmforge.protocol.scopes import CacheAccess

_WORKERS = 4
_KEYS_PER_REQUEST = 128
_ATTEMPTS_WHEN_FULL = 3  # in one job, since an entry may never fit
_POLL_SECONDS = 0.2
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0


class UnsentUploads:
    """Sends only entries of the scope `access.write`, so that no entry is uploaded with another scope's token."""

    def __init__(
        self, volume: LocalBackend, remote: SharedCacheClient, uploads: UploadQueue, access: CacheAccess
    ) -> None:
        self._volume = volume
        self._remote = remote
        self._uploads = uploads
        self._access = access
        self._refusals: Counter[int] = Counter()  # by the key's hash

    async def send_forever(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            self._uploads.gave_up.clear()
            try:
                is_done = await self._send_all()
            except (Unavailable, OSError, sqlite3.Error):
                is_done = False
            if is_done:
                await self._uploads.gave_up.wait()
                pause = _FIRST_PAUSE_SECONDS
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _send_all(self) -> bool:
        start, is_done = 0, True
        while batch := await self._volume.unsent(self._access, start):
            start = batch[-1][0] + 1
            for first in range(0, len(batch), _KEYS_PER_REQUEST):
                await self._wait_for_idle_queue()
                keys = [key for _, key in batch[first : first + _KEYS_PER_REQUEST] if self._is_for_this_job(key)]
                missing = await self._remote.missing(keys) if keys else []
                for key in set(keys).difference(missing):
                    self._uploads.note_settled(key)
                remaining = iter(missing)
                is_done &= all(await asyncio.gather(*(self._send_each(remaining) for _ in range(_WORKERS))))
        return is_done

    async def _send_each(self, keys: Iterator[str]) -> bool:
        is_done = True
        for key in keys:
            await self._wait_for_idle_queue()
            try:
                await self._uploads.send_stored(key)
            except Rejected:
                self._uploads.note_settled(key)
            except (Unavailable, OSError, sqlite3.Error) as error:
                self._refusals[hash(key)] += isinstance(error, Full)
                is_done = False
        return is_done

    async def _wait_for_idle_queue(self) -> None:
        """Waits until the job's own uploads are done, and the circuit breaker admits a write."""
        while self._uploads.unfinished or not self._remote.writes.admits():  # noqa: ASYNC110 - the breaker has a clock
            await asyncio.sleep(_POLL_SECONDS)

    def _is_for_this_job(self, key: str) -> bool:
        """The server stores a result under the image that the token names, so only a job on that image sends it."""
        if self._refusals[hash(key)] >= _ATTEMPTS_WHEN_FULL:
            return False
        kind = registry.result_kind(key)
        return kind is None or kind.toolchain_of(key) == self._access.toolchain
