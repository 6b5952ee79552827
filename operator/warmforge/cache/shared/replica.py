"""One of several servers that share a bucket, each with a store of its own in front."""

import asyncio
import functools
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import BinaryIO, NamedTuple

from warmforge.cache import bazel
from warmforge.cache.backend import Entry
from warmforge.cache.downloads.manifest import MANIFEST_PREFIX
from warmforge.cache.faults import FaultLog
from warmforge.cache.local import LocalBackend
from warmforge.cache.shared.bucket import BUCKET_ERRORS, Bucket, Generations, entry_path
from warmforge.cache.store import SMALL_BYTES, Store
from warmforge.protocol.scopes import CacheAccess
from warmforge.tasks import start_task

POLL_SECONDS = 2
STALE_SECONDS = 60  # a replica that could have missed a purge for this long serves nothing
_ANSWER_SECONDS = 5
_START_SECONDS = 20
_CHECKS_AT_ONCE = 32
_MAX_UPLOADS = 512
_MAX_LARGE_UPLOADS = 8  # sent at once; each holds up to three parts in memory
_READ_BYTES = 1 << 20


class _Place(NamedTuple):
    """Where one scope keeps one entry."""

    access: CacheAccess
    key: str  # in the local tier
    scope: str
    generation: str

    def path(self, key: str) -> str:
        return entry_path(self.access.repository, self.scope, self.generation, key)


class Replica:
    def __init__(
        self, store: Store, local: LocalBackend, bucket: Bucket, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.faults = FaultLog()
        self._store = store
        self._local = local
        self._bucket = bucket
        self._clock = clock
        self._generations = Generations(())
        self._cleared = self._generations.purges
        self._fresh_until = float("-inf")
        self._reachable = False  # while it is not, no request waits for the bucket
        self._refreshing = asyncio.Lock()
        self._uploads: set[asyncio.Task[None]] = set()
        self._large_uploads = asyncio.Semaphore(_MAX_LARGE_UPLOADS)
        self._downloads: dict[str, asyncio.Task[Entry | None]] = {}

    async def start(self) -> None:
        try:
            await self.refresh(_START_SECONDS)
        except BUCKET_ERRORS as error:
            raise self._bucket.problem(error) from None
        self._cleared = self._generations.purges  # what they left here is out of reach, and ages out

    async def refresh(self, patience: float = _ANSWER_SECONDS) -> None:
        async with self._refreshing:
            asked = self._clock()
            try:
                self._generations = await asyncio.wait_for(self._bucket.generations(), patience)
            except BUCKET_ERRORS:
                self._reachable = False
                raise
            self._reachable, self._fresh_until = True, asked + STALE_SECONDS

    async def follow_purges(self) -> None:
        await asyncio.gather(self._poll_forever(), self._clear_forever())

    async def finish_uploads(self, patience: float) -> None:
        if self._uploads:
            await asyncio.wait(self._uploads, timeout=patience)

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        first, second = self._get_local, self._get_from_bucket
        if key.startswith(MANIFEST_PREFIX):  # it changes, and another replica may have changed it
            first, second = second, first
        entry = await first(access, key)
        return await second(access, key) if entry is None else entry

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        return await bazel.whole_result(self, access, key, _CHECKS_AT_ONCE)

    async def has(self, access: CacheAccess, key: str) -> bool:
        for place in self._places(access, access.read, key):
            if await self._local.has(place.access, place.key):
                return True
        for place in self._places(access, access.read, key) if self._reachable else ():
            if await asyncio.wait_for(self._bucket.has(place.path(key)), _ANSWER_SECONDS):
                return True
        return False

    async def put(self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        place = next(self._places(access, (access.write,) if access.write else (), key), None)
        if place is None:
            return
        entry = await self._keep(place, size, chunks)
        if entry is None or not self._reachable:
            return
        if len(self._uploads) >= _MAX_UPLOADS:
            raise OSError("the bucket is too slow, so an upload stays on this replica")
        upload = start_task(self._upload(place.path(key), entry))
        self._uploads.add(upload)
        upload.add_done_callback(self._uploads.discard)
        # Waiting slows a fast writer down. Waiting longer could outlast its patience.
        await asyncio.wait([upload], timeout=_ANSWER_SECONDS)

    async def _get_local(self, access: CacheAccess, key: str) -> Entry | None:
        for place in self._places(access, access.read, key):
            if (entry := await self._local.get(place.access, place.key)) is not None:
                return entry
        return None

    async def _get_from_bucket(self, access: CacheAccess, key: str) -> Entry | None:
        for place in self._places(access, access.read, key) if self._reachable else ():
            if (entry := await self._download_once(place, place.path(key))) is not None:
                return entry
        return None

    def _places(self, access: CacheAccess, scopes: tuple[str, ...], key: str) -> Iterator[_Place]:
        for scope in scopes if self._clock() < self._fresh_until else ():
            generation = self._generations.of(access.repository, scope)
            yield _Place(_only(access.repository, scope), f"{key}@{generation}", scope, generation)

    async def _keep(self, place: _Place, size: int, chunks: AsyncIterator[bytes]) -> Entry | None:
        """Stores in the local tier. A small entry is returned even if the disk is full."""
        if size > SMALL_BYTES:
            await self._local.put(place.access, place.key, size, chunks)
            return await self._local.get(place.access, place.key)
        content = b"".join([chunk async for chunk in chunks])
        try:
            await self._local.put(place.access, place.key, size, _once(content))
        except (OSError, sqlite3.Error) as error:
            self.faults.note(error)
        return content

    async def _download_once(self, place: _Place, path: str) -> Entry | None:
        """The jobs of a matrix ask for the same entry at the same time."""
        download = self._downloads.get(path)
        if download is None:
            download = self._downloads[path] = start_task(self._download(place, path))
            download.add_done_callback(lambda _: self._downloads.pop(path))
        return await asyncio.shield(download)

    async def _download(self, place: _Place, path: str) -> Entry | None:
        try:
            found = await asyncio.wait_for(self._bucket.get(path), _ANSWER_SECONDS)
            return None if found is None else await self._keep(place, found.size, found.chunks)
        except (*BUCKET_ERRORS, sqlite3.Error) as error:
            self.faults.note(error)
            return None

    async def _upload(self, path: str, entry: Entry) -> None:
        try:
            if isinstance(entry, bytes):
                await self._bucket.put(path, entry)
                return
            with await asyncio.to_thread(_open, entry.path) as file:  # now, since eviction may unlink it
                async with self._large_uploads:
                    if entry.size <= 4 * _READ_BYTES:  # one request, where a stream takes three
                        await self._bucket.put(path, b"".join([chunk async for chunk in _read(file, entry.size)]))
                    else:
                        await self._bucket.put(path, _read(file, entry.size))
        except BUCKET_ERRORS as error:
            self.faults.note(error)

    async def _poll_forever(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.refresh()
            except BUCKET_ERRORS as error:
                self.faults.note(error)

    async def _clear_forever(self) -> None:
        """Frees the room of purged entries. Apart from polling, which a large purge must not hold up."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            new, self._cleared = self._generations.purges - self._cleared, self._generations.purges
            for purge in new:
                try:
                    await asyncio.to_thread(self._store.purge, purge.repository, purge.scope)
                except (OSError, sqlite3.Error) as error:
                    self.faults.note(error)


@functools.lru_cache(4096)
def _only(repository: str, scope: str) -> CacheAccess:
    """The local tier only mirrors the bucket, so any reader may fill it and keep it fresh."""
    return CacheAccess(repository=repository, read=(scope,), write=scope)


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


def _open(path: str) -> BinaryIO:
    return open(path, "rb")


async def _read(file: BinaryIO, missing: int) -> AsyncIterator[bytes]:
    while missing:
        chunk = await asyncio.to_thread(file.read, min(missing, _READ_BYTES))
        if not chunk:
            raise OSError("a stored file is shorter than its entry")
        missing -= len(chunk)
        yield chunk
