"""Checks that each write to the shared cache was really stored, and counts the outcomes."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from warmforge.cache.backend import Backend, Entry, NotStored
from warmforge.cache.http.body import BadBody
from warmforge.cache.http.shares import CALLER, FairShares
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import charge
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs

STORED, DELAYED, DROPPED = "stored", "delayed", "dropped"
# Tells whether a purge has happened since the running request began. The store notices a purge only once the write has
# reached it.
WAS_PURGED: ContextVar[Callable[[], bool]] = ContextVar("was_purged", default=lambda: False)

_WAIT_SECONDS = 10
_KEPT_FOR_SMALL = 1 / 8  # of a quota is kept for small uploads, each of at most `_SMALL` of the quota
_SMALL = 1 / 128


class Delayed(NotStored):
    """This replica has the entry, and will keep trying to send it to the bucket."""


class CheckedWrites:
    """A `Backend` in front of another, whose `put` raises unless the entry is stored."""

    def __init__(self, backend: Backend, store: DiskStore, outcomes: Counter[str], *, drops_silently: bool) -> None:
        self._backend = backend
        self._store = store
        self._outcomes = outcomes
        self._drops_silently = drops_silently
        # A store reserves an upload's whole size at its start, so one caller's slow uploads could take all the room.
        self._arriving = defaultdict[tuple[bool, bool], FairShares](lambda: FairShares(0))

    def get(self, access: CacheAccess, key: str) -> Coroutine[Any, Any, Entry | None]:
        return self._backend.get(access, key)

    def get_result(self, access: CacheAccess, key: str) -> Coroutine[Any, Any, Entry | None]:
        return self._backend.get_result(access, key)

    def has(self, access: CacheAccess, key: str) -> Coroutine[Any, Any, bool]:
        return self._backend.has(access, key)

    async def put(self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        try:
            await self._put(access, key, size, chunks)
        except BadBody:
            raise
        except Exception as error:
            self._outcomes[DELAYED if isinstance(error, Delayed) else DROPPED] += 1
            raise
        self._outcomes[STORED] += 1

    async def _put(self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        trusted, caller, amount = filled_by_trusted_jobs(str(access.write)), CALLER.get(), charge(size)
        quota = self._store.limits.quota(trusted).bytes
        is_small = amount <= quota * _SMALL
        arriving = self._arriving[trusted, is_small]
        arriving.total = int(quota * (_KEPT_FOR_SMALL if is_small else 1 - _KEPT_FOR_SMALL))
        if amount > arriving.total:
            raise NotStored(f"an entry of {size} bytes is too large for its quota", lasting=True)
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await arriving.take(caller, amount)
        except TimeoutError:
            raise NotStored("other uploads that are under way take all the room") from None
        was_read = False

        async def watched() -> AsyncIterator[bytes]:
            nonlocal was_read
            async for chunk in chunks:
                yield chunk
            was_read = True

        try:
            if WAS_PURGED.get()():
                raise NotStored("an upload began before a purge")
            await self._backend.put(access, key, size, watched())
        finally:
            arriving.give_back(caller, amount)
        own = access.model_copy(update={"read": (access.write,)})
        if not was_read or (self._drops_silently and not await self._backend.has(own, key)):
            raise NotStored("there was no room for an entry")
