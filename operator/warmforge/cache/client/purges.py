"""Applies the shared cache's purges to a local store, so that the store neither serves nor uploads purged entries."""

import asyncio
import time
from collections.abc import Callable

from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.remote import SharedCacheClient
from warmforge.cache.generations import ALL_SCOPES, Generations, followed_scopes, mark
from warmforge.cache.store.disk import DiskStore
from warmforge.protocol.scopes import CacheAccess
from warmforge.tasks import start_task

_ASK_SECONDS = 1  # while the cache is in use, ask for purges this often, in the background
_WAIT_SECONDS = 2  # if the last answer is this old, a request waits for a new one


class PurgeFollower:
    def __init__(
        self,
        remote: SharedCacheClient,
        access: CacheAccess,
        *,
        as_one_scope: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`as_one_scope` is for a store that keeps the entries of all scopes together, so any purge empties it."""
        self._clock = clock
        self._remote = remote
        self._access = access
        self._as_one_scope = as_one_scope
        self._store: DiskStore | None = None
        self._latest: Generations | None = None
        self._asked_at = float("-inf")
        self._has_failed = False
        self._asking: asyncio.Task[None] | None = None
        remote.mark, remote.on_outdated = mark({}), self.ask

    async def catch_up(self, store: DiskStore | None, *, at_once: bool) -> None:
        """Call before each use of the store. `at_once` asks the shared cache even if its last answer is recent.

        If the shared cache is down, only the first request waits for it. Later ones use the store as it is.
        """
        if store is not self._store:  # a volume can open late
            self._store = store
            self._apply()
        age = self._clock() - self._asked_at
        if (at_once or age >= _WAIT_SECONDS) and not self._has_failed:
            await self.ask()
        elif age >= _ASK_SECONDS:
            self._start_asking()

    async def ask(self) -> None:
        await asyncio.shield(self._start_asking())

    def _start_asking(self) -> asyncio.Task[None]:
        if self._asking is None or self._asking.done():
            self._asking = start_task(self._ask())
        return self._asking

    async def _ask(self) -> None:
        try:
            self._latest = await self._remote.purges()
        except Unavailable:
            self._has_failed = True
        else:
            self._has_failed = False
            self._apply()
            self._remote.mark = mark(self._latest)
        finally:
            self._asked_at = self._clock()

    def _apply(self) -> None:
        if self._store is None or self._latest is None:
            return
        latest = {ALL_SCOPES: mark(self._latest)} if self._as_one_scope and self._latest else self._latest
        self._store.follow(self._access.repository, followed_scopes(self._access), latest)
