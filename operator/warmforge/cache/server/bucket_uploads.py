"""Sends a replica's entries to the bucket. What fails is remembered, and sent again once the bucket answers."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import BinaryIO, NamedTuple

from warmforge.cache.backend import Entry
from warmforge.cache.faults import FaultLog
from warmforge.cache.http.shares import CALLER, FairShares
from warmforge.cache.server.bucket import BUCKET_ERRORS, CacheBucket
from warmforge.cache.server.untrusted_quota import UntrustedQuota
from warmforge.cache.server.writes import DROPPED
from warmforge.tasks import start_task

_MAX_UNSENT = 100_000
_MAX_SENDING = 512
_MAX_LARGE = 16  # sent at once; each holds up to three parts in memory
_RETRIES_AT_ONCE = 16
_READ_BYTES = 1 << 20


class PendingUpload(NamedTuple):
    repository: str
    load: Callable[[], Awaitable[Entry | None]]
    is_immutable: bool  # its key is its content's hash, so a second upload would be identical


class BucketUploads:
    def __init__(self, bucket: CacheBucket, quota: UntrustedQuota, faults: FaultLog, outcomes: Counter[str]) -> None:
        self.unsent: dict[str, PendingUpload] = {}  # by path, those under way included
        self._bucket = bucket
        self._quota = quota
        self._faults = faults
        self._outcomes = outcomes
        self._sending: dict[str, asyncio.Task[bool]] = {}
        self._slots = FairShares(_MAX_SENDING)
        self._large = FairShares(_MAX_LARGE)

    def add(self, path: str, pending: PendingUpload) -> bool:
        """Queues the upload. False if too many are waiting."""
        if path not in self.unsent and len(self.unsent) >= _MAX_UNSENT:
            return False
        if not (path in self._sending and pending.is_immutable):
            self.unsent[path] = pending
        return True

    async def send(self, path: str) -> bool:
        """Sends the queued upload, and returns whether the bucket has it. Cancelling does not stop the upload."""
        caller = CALLER.get()
        await self._slots.take(caller, 1)
        upload = None
        try:
            while (earlier := self._sending.get(path)) is not None:
                await asyncio.wait([earlier])
            if path not in self.unsent:
                return await self._bucket.has(path)
            upload = self._sending[path] = start_task(self._upload(path, self.unsent[path]))
        finally:
            if upload is None:
                self._slots.give_back(caller, 1)
        upload.add_done_callback(lambda _: self._sending.pop(path))
        upload.add_done_callback(lambda _: self._slots.give_back(caller, 1))
        return await asyncio.shield(upload)

    async def retry(self) -> None:
        """Tries each waiting upload once. Stops early when a whole batch fails."""
        paths = [path for path in self.unsent if path not in self._sending]
        for start in range(0, len(paths), _RETRIES_AT_ONCE):
            batch = [path for path in paths[start : start + _RETRIES_AT_ONCE] if path in self.unsent]
            await asyncio.gather(*map(self.send, batch), return_exceptions=True)
            failed = [path for path in batch if path in self.unsent]
            for path in failed:  # to the back, so that they cannot block the rest for good
                self.unsent[path] = self.unsent.pop(path)
            if failed and failed == batch:
                return

    async def finish(self) -> None:
        await self.retry()
        if self._sending:
            await asyncio.wait(self._sending.values())

    async def _upload(self, path: str, pending: PendingUpload) -> bool:
        try:
            entry = await pending.load()
            if entry is None:
                self._outcomes[DROPPED] += 1
                self._faults.note(OSError("an entry left this replica before the bucket had it"))
            else:
                await self._put(path, pending.repository, entry)
        except (*BUCKET_ERRORS, sqlite3.Error) as error:
            self._faults.note(error)
            return False
        if self.unsent.get(path) is pending:
            del self.unsent[path]
        return entry is not None

    async def _put(self, path: str, repository: str, entry: Entry) -> None:
        if isinstance(entry, bytes):
            async with self._quota.room_for(repository, path, len(entry)):
                await self._bucket.put(path, entry)
            return
        with await asyncio.to_thread(_open, entry.path) as file:  # before waiting, since eviction may delete it
            async with self._large.hold(), self._quota.room_for(repository, path, entry.size):
                if entry.size <= 4 * _READ_BYTES:  # one request, where a stream takes three
                    await self._bucket.put(path, b"".join([chunk async for chunk in _read(file, entry.size)]))
                else:
                    await self._bucket.put(path, _read(file, entry.size))


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


async def _read(file: BinaryIO, missing: int) -> AsyncIterator[bytes]:
    while missing:
        chunk = await asyncio.to_thread(file.read, min(missing, _READ_BYTES))
        if not chunk:
            raise OSError("a stored file is shorter than its entry")
        missing -= len(chunk)
        yield chunk
