"""Sends one job's entries to the shared cache in the background.

An "upload" is an entry that the job wrote. An "offer" is an entry that the job read from its volume: the shared cache
is asked whether it has the entry, which also protects it from eviction there, and is sent it if not.

The queues hold only keys, and the content stays on disk. The volume marks each upload as unsent until it has arrived,
so that `unsent.py` can send it later if this queue gives up.
"""

import asyncio
import contextlib
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from warmforge.cache.backend import SMALL_BYTES, Entry, LargeEntry
from warmforge.cache.client.errors import Full, Outdated, Rejected, Unavailable
from warmforge.cache.client.remote import SharedCacheClient
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.tools import registry
from warmforge.cache.tools.interface import ResultKind
from warmforge.protocol.scopes import CacheAccess
from warmforge.tasks import start_task

MAX_QUEUED = 30_000  # uploads, and as many offers
_WORKERS = 8
_ATTEMPTS = 4
_RETRY_SECONDS = 0.1  # before the second attempt, and four times as long before each further one
_QUIET_SECONDS = 0.5  # offers wait until the build has read nothing for this long
_POLL_SECONDS = 0.05
_OFFERS_PER_REQUEST = 128

Load = Callable[[CacheAccess, str], Awaitable[Entry | None]]
NoteUnsent = Callable[[CacheAccess, str, bool], None]


class _ScratchEntry(NamedTuple):
    file: LargeEntry
    mark: str | None  # the purge mark when the job wrote the entry


class UploadQueue:
    def __init__(
        self,
        remote: SharedCacheClient,
        access: CacheAccess,
        load: Load,
        scratch: ScratchFiles,
        max_queued: int = MAX_QUEUED,
        note_unsent: NoteUnsent = lambda *_: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self.sent = 0
        self.dropped = 0
        self.drop_cause = ""
        self.gave_up = asyncio.Event()  # set when an upload fails whose entry is on the volume
        self._postponed: set[int] = set()  # the hashes of such uploads' keys
        self._note_unsent = note_unsent
        self._in_scratch = 0
        self._remote = remote
        self._own = access.model_copy(update={"read": (access.write,)})
        self._readable = access if access.write in access.read else self._own
        self._load = load
        self._scratch = scratch
        self._max_queued = max_queued
        self._queued: OrderedDict[str, _ScratchEntry | None] = OrderedDict()  # None if the entry is on the volume
        self._offers: OrderedDict[str, None] = OrderedDict()
        self._wanted: deque[str] = deque()  # offers that the shared cache turned out to lack
        self._active: dict[str, asyncio.Event] = {}
        # Keys that the shared cache is known to have. Only their hashes, to save memory: a collision is a miss later.
        self._shared: OrderedDict[int, None] = OrderedDict()
        self._workers: set[asyncio.Task[None]] = set()
        self._working = 0
        self._waiting = 0  # workers that wait for a pause in the build's reads, or for the circuit breaker
        self._last_offer = 0.0
        self._flushing = False

    @property
    def unfinished(self) -> int:
        return len(self._queued) + len(self._active)

    @property
    def left_on_volume(self) -> int:
        """How many uploads a later job on this volume would have to send, if this job ended now."""
        return self.unfinished - self._in_scratch + len(self._postponed)

    @property
    def lost(self) -> int:
        """How many uploads would never reach the shared cache, if this job ended now."""
        return self.dropped + self._in_scratch

    def add(self, key: str, file: LargeEntry | None = None) -> None:
        """Queues an upload. The queue deletes the scratch `file`. Without one, the entry is on the volume."""
        scratch_entry = None if file is None else _ScratchEntry(file, self._remote.mark)
        if scratch_entry is None:
            self._note_unsent(self._own, key, True)
        else:
            self._in_scratch += 1
        self._postponed.discard(hash(key))
        if key not in self._queued and len(self._queued) >= self._max_queued:
            self._release(scratch_entry)
            self._give_up(key, scratch_entry, "too many were waiting")
            return
        self._release(self._queued.get(key))
        self._queued[key] = scratch_entry
        self._start_worker()

    def offer(self, key: str) -> None:
        self._last_offer = self._clock()
        if len(self._offers) < self._max_queued and not self._is_shared(key):
            self._offers[key] = None
            if not self._waiting:  # one waiting worker is enough
                self._start_worker()

    def note_shared(self, key: str, mark: str | None) -> None:
        self._shared[hash((mark, key))] = None
        if len(self._shared) > MAX_QUEUED:
            self._shared.popitem(last=False)

    def note_settled(self, key: str) -> None:
        """Clears the entry's unsent mark on the volume: the shared cache has the entry, or will never take it."""
        if key not in self._queued and key not in self._active:
            self._note_unsent(self._own, key, False)
            self._postponed.discard(hash(key))

    async def send_stored(self, key: str) -> None:
        """Makes one attempt to send an entry from the volume, without queueing it."""
        if not self._is_shared(key) or hash(key) in self._postponed:
            await self._send(key, None, {})
            self.sent += 1
        self.note_settled(key)

    def drop(self, cause: str) -> None:
        self.dropped += 1
        self.drop_cause = cause

    async def flush(self, seconds: float, offer_seconds: float) -> None:
        """Waits for the queues to empty, but not for a cache that is down."""
        self._remote.writes.close_until_next_failure()
        self._flushing = True
        began = self._clock()
        while self._working and not self._remote.writes.is_open:
            if self._clock() - began >= (seconds if self.unfinished else offer_seconds):
                break
            await asyncio.wait(self._workers, timeout=_POLL_SECONDS)
        self._flushing = False

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()

    def _is_shared(self, key: str) -> bool:
        return hash((self._remote.mark, key)) in self._shared

    def _give_up(self, key: str, scratch_entry: _ScratchEntry | None, cause: str) -> None:
        if scratch_entry is None:
            self._postponed.add(hash(key))
            self.drop_cause = cause
            self.gave_up.set()
        else:
            self.drop(cause)

    def _start_worker(self) -> None:
        if self._working < _WORKERS:
            self._working += 1
            worker = start_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    async def _work(self) -> None:
        try:
            while self._queued or self._wanted or self._offers:
                has_work = self._queued or self._wanted or self._may_offer()
                if not has_work and self._waiting:
                    break
                if not has_work or not self._remote.writes.admits():
                    self._waiting += 1
                    await asyncio.sleep(_POLL_SECONDS)
                    self._waiting -= 1
                elif self._queued:
                    await self._upload(*self._queued.popitem(last=False))
                elif self._wanted:
                    await self._send_offered(self._wanted.popleft())
                else:
                    await self._offer_some()
        finally:
            self._working -= 1

    def _may_offer(self) -> bool:
        crowded = len(self._offers) > self._max_queued // 2
        return self._flushing or crowded or self._clock() - self._last_offer > _QUIET_SECONDS

    async def _upload(self, key: str, scratch_entry: _ScratchEntry | None) -> None:
        earlier = dict(self._active)
        done = self._active[key] = asyncio.Event()
        is_settled = False
        try:
            # Whatever was queued earlier is under way by now, so these waits cannot form a cycle.
            if key in earlier:
                await earlier[key].wait()
            await self._retrying(key, scratch_entry, earlier)
            self.sent += 1
            is_settled = True
        except Rejected as error:
            self.drop(str(error))
            is_settled = True
        except Exception as error:
            self._give_up(key, scratch_entry, str(error) or type(error).__name__)
        finally:
            self._release(scratch_entry)
            done.set()
            if self._active.get(key) is done:
                del self._active[key]
        if is_settled:
            self.note_settled(key)

    async def _retrying(self, key: str, scratch_entry: _ScratchEntry | None, earlier: dict[str, asyncio.Event]) -> None:
        for attempt in range(_ATTEMPTS):
            try:
                return await self._send(key, scratch_entry, earlier)
            except Unavailable as error:
                # When the cache is full, an entry on the volume is left for later. After a purge, a scratch file is
                # stale.
                if isinstance(error, Rejected | (Outdated if scratch_entry else Full)) or attempt == _ATTEMPTS - 1:
                    raise
            await asyncio.sleep(_RETRY_SECONDS * 4**attempt)
            while not self._remote.writes.admits():  # noqa: ASYNC110 - the breaker goes by the clock
                await asyncio.sleep(_POLL_SECONDS)
        return None

    async def _offer_some(self) -> None:
        keys = [self._offers.popitem(last=False)[0] for _ in range(min(len(self._offers), _OFFERS_PER_REQUEST))]
        if self._offers:
            self._start_worker()
        with contextlib.suppress(Unavailable):  # nothing is lost: the next job on this volume offers them again
            mark = self._remote.mark
            missing = await self._remote.missing(keys)
            for key in set(keys).difference(missing):
                self.note_shared(key, mark)
            for key in missing:
                self._wanted.append(key)
                self._start_worker()

    async def _send_offered(self, key: str) -> None:
        with contextlib.suppress(Exception):
            await self.send_stored(key)

    async def _send(self, key: str, scratch_entry: _ScratchEntry | None, earlier: dict[str, asyncio.Event]) -> None:
        mark = scratch_entry.mark if scratch_entry else self._remote.mark
        entry = scratch_entry.file if scratch_entry else await self._load(self._own, key)
        if entry is None:
            raise Rejected("an entry was evicted or purged before its upload")
        if (kind := registry.result_kind(key)) and not await self._send_blobs(kind, entry, earlier, mark):
            raise Rejected("a result lacked one of its blobs")
        worth_asking = registry.is_blob(key) and not isinstance(entry, bytes) and entry.size > SMALL_BYTES
        if not worth_asking or await self._remote.lacks(key):
            await self._remote.put(key, entry, mark)
        self.note_shared(key, mark)

    async def _send_blobs(
        self, kind: ResultKind, result: Entry, earlier: dict[str, asyncio.Event], mark: str | None
    ) -> bool:
        """Makes sure that the shared cache has each blob of a result. False if one cannot be found.

        A blob that the volume already had was never queued as an upload, so the shared cache may lack it.
        """

        async def ensure(key: str) -> bool:
            if key in earlier:
                await earlier[key].wait()
            if not self._is_shared(key) and await self._remote.lacks(key):
                blob = await self._load(self._readable, key)
                if blob is None:
                    return False
                await self._remote.put(key, blob, mark)
            self.note_shared(key, mark)
            return True

        async def load_listing(key: str) -> Entry | None:
            if not await ensure(key):
                return None
            listing = await self._load(self._readable, key)
            if listing is None:  # with no volume it cannot be read, but its blobs were queued earlier
                for upload in earlier.values():
                    await upload.wait()
            return listing or b""

        return await kind.visit_blobs(result, ensure, load_listing)

    def _release(self, scratch_entry: _ScratchEntry | None) -> None:
        if scratch_entry is not None:
            self._scratch.remove(scratch_entry.file)
            self._in_scratch -= 1
