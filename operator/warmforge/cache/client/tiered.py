"""Two tiers as one `Backend`: a local store in front of the shared cache. Either may be absent."""

import asyncio
import contextlib
import errno
import sqlite3
import time
from collections.abc import Callable

from warmforge.cache.backend import SMALL_BYTES, Chunks, Entry, chunks_of
from warmforge.cache.client.copies import CopyWriter
from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.prefetch import Prefetcher
from warmforge.cache.client.purges import PurgeFollower
from warmforge.cache.client.remote import HitOrigin, SharedCacheClient
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.unsent import UnsentUploads
from warmforge.cache.client.uploads import UploadQueue
from warmforge.cache.http.hit_scope import reading
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools import registry
from warmforge.protocol.scopes import TRUSTED, CacheAccess

_FULL_SECONDS = 5  # how long a local store is passed over after a write failed
_SERVE_SECONDS = 5  # how long a scratch file is kept: the HTTP server opens it only after `get` has returned


class TieredCache:
    def __init__(self, scratch: ScratchFiles, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.local: LocalBackend | None = None
        self.remote: SharedCacheClient | None = None
        self.uploads: UploadQueue | None = None
        self.prefetcher: Prefetcher | None = None
        self.fetched = 0
        self._scratch = scratch
        self._copies = CopyWriter(self._keep_whole)
        self._full_until = 0.0
        self._purges: PurgeFollower | None = None
        self._uploading: CacheAccess | None = None
        self._has_uploads = asyncio.Event()

    @property
    def mark(self) -> str | None:
        """The purge mark, which changes with each purge that is applied. See `generations.py`."""
        return self.remote.mark if self.remote else None

    def attach(self, remote: SharedCacheClient, uploading: CacheAccess | None = None) -> None:
        """Nothing is uploaded unless `uploading` is given and may write."""
        self.remote = remote
        if uploading is not None and uploading.write:
            self.uploads = UploadQueue(
                remote, uploading, self._get_local, self._scratch, note_unsent=self._note_unsent, clock=self._clock
            )
            self._uploading = uploading
            self._has_uploads.set()

    def follow_purges(self, access: CacheAccess, *, as_one_scope: bool = False) -> None:
        """Call after `attach`."""
        assert self.remote is not None
        self._purges = PurgeFollower(self.remote, access, as_one_scope=as_one_scope, clock=self._clock)

    def prefetch_for(self, access: CacheAccess, name_key: str) -> None:
        """Call after `attach`. `name_key` is the same for each run of this job."""
        assert self.remote is not None
        as_reader = access.model_copy(update={"write": None})  # whose look at the volume counts as no use

        def is_on_volume(path: str) -> bool:
            local, found = self.local, registry.match_entry(path)
            with contextlib.suppress(sqlite3.Error):
                return bool(local and found and local.store.find(as_reader, found[1].key(path, access)))
            return False

        self.prefetcher = Prefetcher(self.remote, access, name_key, is_on_volume)

    async def catch_up(self, access: CacheAccess, *, at_once: bool = False) -> None:
        """Call before each use of `local`, which may hold purged entries, or those of the name's earlier owner."""
        local = self.local
        if local is not None:
            local.store.claim(access)
        if self._purges is not None:
            await self._purges.catch_up(local.store if local else None, at_once=at_once)
            if self.local is not local:  # the volume has opened meanwhile
                await self.catch_up(access)

    async def send_unsent(self) -> None:
        """Waits until a job may upload, then sends what the volume still owes the shared cache. Needs `local`."""
        await self._has_uploads.wait()
        assert self.local and self.remote and self.uploads and self._uploading  # noqa: PT018
        await self.catch_up(self._uploading)
        await UnsentUploads(self.local, self.remote, self.uploads, self._uploading).send_forever()

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        return await self._read_through(access, key, is_result=False)

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        """The shared cache serves a result only while it has all its blobs, so they need no check here."""
        return await self._read_through(access, key, is_result=True)

    async def has(self, access: CacheAccess, key: str) -> bool:
        await self.catch_up(access)
        await self._copies.finish(key)
        if self.local is not None and await self.local.has(access, key):
            return True
        # For a blob, the caller is not the tool but the routes' check before each upload, which must stay cheap.
        if self.remote is None or not access.read or registry.is_blob(key):
            return False
        try:
            return await self.remote.has(key)
        except Unavailable:
            return False

    async def put(self, access: CacheAccess, key: str, size: int, chunks: Chunks) -> None:
        await self.catch_up(access)
        await self._copies.forget(key)
        try:
            stored = await self._put_local(access, key, size, chunks)
            if self.uploads is not None:
                self.uploads.add(key, None if stored else await self._scratch.write(chunks))
        except OSError as error:
            if self.uploads is not None:
                self.uploads.drop(error.strerror or str(error))
            raise
        if self.prefetcher is not None and access.write and not registry.is_blob(key):
            self.prefetcher.note_write(key)

    async def keep(self, access: CacheAccess, key: str, size: int, chunks: Chunks, source: HitOrigin) -> bool:
        """Stores a copy of a fetched entry, in the scope that it came from. False if `chunks` was left unread."""
        scope = self._scope_of_copy(access, key, source)
        if scope is None:
            return False
        return await self._put_local(access, key, size, chunks, None if scope == access.write else scope)

    async def settle(self) -> None:
        """Waits until what was fetched is in the local store."""
        await self._copies.settle()

    async def _get_local(self, access: CacheAccess, key: str) -> Entry | None:
        await self._copies.finish(key)
        return None if self.local is None else await self.local.get(access, key)

    def _note_unsent(self, access: CacheAccess, key: str, is_unsent: bool) -> None:
        if self.local is not None:
            self.local.store.note_unsent(access, key, is_unsent)

    async def _read_through(self, access: CacheAccess, key: str, *, is_result: bool) -> Entry | None:
        await self.catch_up(access)
        remote, is_blob = self.remote if access.read else None, registry.is_blob(key)
        prefetcher = self.prefetcher if remote and not is_blob else None  # blobs travel with their result
        early = prefetcher.take(key) if prefetcher else remote.take_blob(key) if remote else None
        entry = None if early else await self._read_local(access, key, is_result)
        if entry is not None:
            if self.uploads is not None and not is_blob:
                self.uploads.offer(key)
        elif early or (prefetcher and (early := await prefetcher.fetch(key))):
            entry, source = early
            await self._copies.add(access, key, entry, source)
            self._note_fetched(key, source)
        elif remote is not None:
            entry = await self._fetch(remote, access, key)
        if entry is not None and prefetcher and access.write:
            prefetcher.note_read(key)
        return entry

    async def _read_local(self, access: CacheAccess, key: str, is_result: bool) -> Entry | None:
        if (local := self.local) is None:
            return None
        try:
            await self._copies.finish(key)
            return await (local.get_result if is_result else local.get)(access, key)
        except Exception:
            if self.remote is None or not access.read:  # otherwise a broken volume would hide the shared cache
                raise
            return None

    def _note_fetched(self, key: str, source: HitOrigin) -> None:
        self.fetched += 1
        if self.uploads is not None:
            self.uploads.note_shared(key, source.mark)

    async def _keep_whole(self, access: CacheAccess, key: str, entry: Entry, source: HitOrigin) -> None:
        scope = self._scope_of_copy(access, key, source)
        if scope is None or self.local is None:
            return
        copy_of = None if scope == access.write else scope
        if not (isinstance(entry, bytes) and self.local.store.put_tiny(access, key, entry, copy_of)):
            size = len(entry) if isinstance(entry, bytes) else entry.size
            await self._put_local(access, key, size, chunks_of(entry), copy_of)

    def _scope_of_copy(self, access: CacheAccess, key: str, source: HitOrigin) -> str | None:
        """Where the local store may keep a fetched entry, if anywhere."""
        if self.local is None or source.mark != self.mark:
            return None
        if source.scope != access.write and source.scope in access.read:
            # A copy is evicted first, so it must not replace the writers' own entry.
            return None if self.local.store.find(reading(access, (source.scope,)), key) else source.scope
        return access.write if may_keep(access) else None

    async def _put_local(
        self, access: CacheAccess, key: str, size: int, chunks: Chunks, copy_of: str | None = None
    ) -> bool:
        """False if the store has no room. `chunks` is then still unread."""
        if self.local is None or (self.remote is not None and self._clock() < self._full_until):
            return False
        was_read = False

        async def watched() -> Chunks:
            nonlocal was_read
            was_read = True
            async for chunk in chunks:
                yield chunk

        try:
            await self.local.put(access, key, size, watched(), copy_of)
        except OSError:
            self._full_until = self._clock() + _FULL_SECONDS
            raise
        return was_read

    async def _fetch(self, remote: SharedCacheClient, access: CacheAccess, key: str) -> Entry | None:
        """The whole entry arrives before any of it is served."""

        async def receive(size: int | None, chunks: Chunks, source: HitOrigin) -> Entry | None:
            entry: Entry | None
            if size is not None and size <= SMALL_BYTES:
                entry = b"".join([chunk async for chunk in chunks])
                await self._copies.add(access, key, entry, source)
            elif size is not None and await self.keep(access, key, size, chunks, source):
                entry = await self._get_local(access, key)
            else:
                entry = file = await self._scratch.write(chunks)
                try:
                    await self._copies.add(access, key, file, source)
                finally:
                    asyncio.get_running_loop().call_later(_SERVE_SECONDS, self._scratch.remove, file)
            if entry is not None:
                self._note_fetched(key, source)
            return entry

        async def receive_as_own(size: int | None, chunks: Chunks, source: HitOrigin) -> Entry | None:
            return await receive(size, chunks, source._replace(scope=""))

        with contextlib.suppress(Unavailable):
            try:
                return await remote.get(key, receive)
            except OSError as error:
                # The tool needs every blob of a result that was a hit. A copy from another scope may not evict
                # anything, so fetch the blob again into the job's own scope, which may.
                has_own_room = self.local is not None and len(access.read) > 1
                if not (error.errno == errno.ENOSPC and has_own_room and registry.is_blob(key)):
                    raise
            return await remote.get(key, receive_as_own)
        return None


def may_keep(access: CacheAccess) -> bool:
    """Whether a fetched entry may be stored in the job's own scope, whichever readable scope it came from."""
    return access.write in access.read and (access.write != TRUSTED or access.read == (TRUSTED,))
