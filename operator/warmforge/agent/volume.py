"""The pod's cache volume. If the volume is missing, damaged or still in use elsewhere, the job runs without it."""

import asyncio
import sqlite3

import structlog

from warmforge.agent.settings import AgentSettings
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.store.directory import StoreUnavailable
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend

_FLUSH_SECONDS = 2
_OPEN_SECONDS = 5

log = structlog.get_logger(__name__)


class MountedVolume:
    def __init__(self, settings: AgentSettings, tiers: TieredCache) -> None:
        self._settings = settings
        self._tiers = tiers
        self._backend: LocalBackend | None = None
        self._settled = asyncio.Event()
        self._problem: str | None = "The cache volume is slow to open"
        self._was_damaged = False

    async def open_and_maintain(self, job_started: asyncio.Event) -> None:
        await self._open()
        if self._backend is None:
            await job_started.wait()
            await self._open()  # the previous pod may have released the volume's lock by now
        self._settled.set()
        if self._backend is not None:
            await asyncio.gather(self._backend.maintain_forever(), self._tiers.send_unsent())

    async def notice(self, has_shared_cache: bool) -> str | None:
        """A sentence for the log of the job that just started, if anything is amiss."""
        try:
            await asyncio.wait_for(self._settled.wait(), _OPEN_SECONDS)
        except TimeoutError:
            log.warning("the cache volume is slow to open")
        if self._problem is None:
            return "The cache volume was damaged, so it starts empty." if self._was_damaged else None
        if has_shared_cache:
            return f"{self._problem}, so this job uses the shared cache alone."
        return f"{self._problem}, so nothing is cached {'for this job' if self._settled.is_set() else 'until it has'}."

    async def flush(self) -> int | None:
        """Writes pending entries, and returns the bytes stored. Waits only briefly, since the pod still has its GPU."""
        if self._backend is None:
            return None
        try:
            async with asyncio.timeout(_FLUSH_SECONDS):
                await self._tiers.settle()
                await self._backend.flush()
        except (OSError, sqlite3.Error) as error:
            log.warning("could not flush the cache volume", error=repr(error))
        return self._backend.stored_bytes()

    async def _open(self) -> None:
        if self._settings.cache_bytes is None:
            self._problem = "This pod has no cache volume"
            return
        try:
            store = await asyncio.to_thread(
                DiskStore, self._settings.cache_dir, StoreLimits(self._settings.cache_bytes)
            )
        except StoreUnavailable as error:
            self._problem = f"The cache volume {error}"
            log.warning("running without the cache volume", reason=str(error))
            return
        self._tiers.local = self._backend = LocalBackend(store)
        self._problem, self._was_damaged = None, store.was_damaged
