"""A local store in front of the shared cache, as one `Backend`. Either may be absent."""

import asyncio
import contextlib
import time

from warmforge.cache import bazel
from warmforge.cache.backend import Backend, Entry, LargeEntry
from warmforge.cache.index import TINY_BYTES
from warmforge.cache.store import SMALL_BYTES
from warmforge.cache.tier.connections import Chunks
from warmforge.cache.tier.remote import Remote, Unavailable, chunks_of
from warmforge.cache.tier.spool import Spool
from warmforge.cache.tier.uploads import Load, Uploads
from warmforge.protocol.scopes import TRUSTED, CacheAccess
from warmforge.tasks import start_task

_MAX_KEEPING = 16  # small entries on their way to the local store, after they were served
_FULL_SECONDS = 30  # how long a local store is passed over after a write failed
_SERVE_SECONDS = 5  # the server opens a spooled file only after `get` has returned


class Tiered:
    def __init__(self, spool: Spool) -> None:
        self.local: Backend | None = None
        self.remote: Remote | None = None
        self.uploads: Uploads | None = None
        self.fetched = 0
        self._spool = spool
        self._keeping: set[asyncio.Task[None]] = set()
        self._full_until = 0.0

    def attach(self, remote: Remote, uploading: CacheAccess | None = None) -> None:
        """Nothing is uploaded unless `uploading` is given and may write."""
        self.remote = remote
        if uploading is not None and uploading.write:
            self.uploads = Uploads(remote, uploading, self._get_local, self._spool)

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        return await self._read_through(access, key, self.local.get if self.local else None)

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        """The shared cache serves a result only while it has the blobs, so nobody needs to ask it for each."""
        return await self._read_through(access, key, self.local.get_result if self.local else None)

    async def has(self, access: CacheAccess, key: str) -> bool:
        if self.local is not None and await self.local.has(access, key):
            return True
        # Bazel itself never asks for a blob. That is the check before each upload, which must stay cheap.
        if self.remote is None or not access.read or key.startswith(bazel.BLOB_PREFIX):
            return False
        try:
            return await self.remote.has(key)
        except Unavailable:
            return False

    async def put(self, access: CacheAccess, key: str, size: int, chunks: Chunks) -> None:
        try:
            stored = await self._put_local(access, key, size, chunks)
            if self.uploads is not None:
                self.uploads.add(key, None if stored else await self._spool.write(chunks))
        except OSError as error:
            if self.uploads is not None:
                self.uploads.drop(error.strerror or str(error))
            raise

    async def settle(self) -> None:
        """Waits until what was fetched is in the local store."""
        if self._keeping:
            await asyncio.wait(self._keeping)

    async def _get_local(self, access: CacheAccess, key: str) -> Entry | None:
        return None if self.local is None else await self.local.get(access, key)

    async def _read_through(self, access: CacheAccess, key: str, read_local: Load | None) -> Entry | None:
        remote = self.remote if access.read else None
        try:
            entry = await read_local(access, key) if read_local else None
        except Exception:
            if remote is None:  # otherwise a broken volume would hide the shared cache
                raise
            entry = None
        if entry is None:
            return await self._fetch(remote, access, key) if remote else None
        if self.uploads is not None and not key.startswith(bazel.BLOB_PREFIX):  # blobs travel with their result
            self.uploads.offer(key)
        return entry

    async def _put_local(self, access: CacheAccess, key: str, size: int, chunks: Chunks) -> bool:
        """False if the store has no room, and left `chunks` unread."""
        if self.local is None or (self.remote is not None and time.monotonic() < self._full_until):
            return False
        was_read = False

        async def watched() -> Chunks:
            nonlocal was_read
            was_read = True
            async for chunk in chunks:
                yield chunk

        try:
            await self.local.put(access, key, size, watched())
        except OSError:
            self._full_until = time.monotonic() + _FULL_SECONDS
            raise
        return was_read

    async def _fetch(self, remote: Remote, access: CacheAccess, key: str) -> Entry | None:
        """The whole entry arrives before any of it is served."""

        async def receive(size: int | None, chunks: Chunks) -> Entry | None:
            if size is not None and size <= SMALL_BYTES:
                content = b"".join([chunk async for chunk in chunks])
                await self._keep(access, key, content)
                return content
            if size is not None and may_keep(access) and await self._put_local(access, key, size, chunks):
                return await self._get_local(access, key)
            spooled = await self._spool.write(chunks)
            try:
                await self._keep(access, key, spooled)
            finally:
                asyncio.get_running_loop().call_later(_SERVE_SECONDS, self._spool.remove, spooled)
            return spooled

        try:
            entry = await remote.get(key, receive)
        except Unavailable:
            entry = None
        if entry is None:
            return None
        self.fetched += 1
        if self.uploads is not None:
            self.uploads.note_shared(key)
        return entry

    async def _keep(self, access: CacheAccess, key: str, entry: Entry) -> None:
        async def store() -> None:
            with contextlib.suppress(Exception):  # it can be fetched again
                size = entry.size if isinstance(entry, LargeEntry) else len(entry)
                await self._put_local(access, key, size, chunks_of(entry))

        if self.local is None or not may_keep(access):
            return
        if isinstance(entry, LargeEntry) or len(entry) <= TINY_BYTES or len(self._keeping) >= _MAX_KEEPING:
            await store()
            return
        task = start_task(store())
        self._keeping.add(task)
        task.add_done_callback(self._keeping.discard)


def may_keep(access: CacheAccess) -> bool:
    """A fetched entry may come from any scope that the job reads, so it is kept only in the one that it writes."""
    return access.write in access.read and (access.write != TRUSTED or access.read == (TRUSTED,))
