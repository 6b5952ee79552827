"""Restores all download caches for the started hook, and saves them for the completed hook.

Job code can call the same routes, so each transfer happens only once. A failure becomes a line in the job's log.
"""

import asyncio
import contextlib
import shutil
from collections.abc import Awaitable, Callable

import structlog

from warmforge.agent.downloads.cache import DownloadCache
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.agent.downloads.restore import CacheRestore
from warmforge.agent.downloads.save import CacheSave
from warmforge.agent.job_log import log_lines
from warmforge.agent.settings import AgentSettings
from warmforge.cache import generations
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.store import DownloadStore
from warmforge.clock import Clock
from warmforge.protocol.scopes import CacheAccess

_CACHES_AT_ONCE = 2  # each holds its manifests in memory
_OVERTIME_SECONDS = 10  # to finish the files under way and store the manifest; the hook waits a little longer

log = structlog.get_logger(__name__)

_Move = Callable[[DownloadCache, DownloadStore, TransferProgress], Awaitable[None]]


class DownloadTransfers:
    def __init__(self, settings: AgentSettings, tiers: TieredCache, clock: Clock) -> None:
        self._clock = clock
        self._settings = settings
        self._tiers = tiers
        self._caches = [
            DownloadCache(name, settings.downloads_dir / str(index))
            for index, name in enumerate(settings.download_paths)
        ]
        self._tasks: dict[str, asyncio.Future[list[None]]] = {}
        self._first_mark = ""

    async def restore(self, access: CacheAccess | None) -> str:
        """The line for the job's log, if there is anything to say."""
        if access is None or not self._caches:
            return ""
        try:
            free = shutil.disk_usage(self._settings.downloads_dir).free
        except OSError:
            return ""  # the volume is missing, and the entrypoint has warned about that
        size = min(2 * manifest.MAX_BYTES, free // 2)  # the build needs this disk too
        room = manifest.Allowance(2 * manifest.MAX_FILES, size, 2 * manifest.MAX_TEXT_BYTES)
        return await self._once("restored", access, lambda *arguments: CacheRestore(room, *arguments).run())

    async def save(self, access: CacheAccess | None) -> str:
        if access is None or access.write is None:
            return ""
        return await self._once("saved", access, lambda *arguments: CacheSave(*arguments).run())

    def _was_purged_meanwhile(self) -> bool:
        """Whether a purge came after the restore. Saving would then bring the purged files back.

        The first call records the purge mark, in a file too, because the agent may restart.
        """
        mark, note = self._tiers.mark or generations.mark({}), self._settings.state_dir / "purges-at-restore"
        with contextlib.suppress(OSError):
            self._first_mark = self._first_mark or note.read_text()
        if not self._first_mark:
            self._first_mark = mark
            with contextlib.suppress(OSError):
                note.write_text(mark)
        return mark != self._first_mark

    async def _once(self, verb: str, access: CacheAccess, move: _Move) -> str:
        if self._caches:
            await self._tiers.catch_up(access, at_once=True)
        store = DownloadStore(self._tiers, access)
        if verb in self._tasks or not store.takes_writes:
            return ""
        if self._was_purged_meanwhile():
            return log_lines(f"Download caches: nothing {verb}, because the cache has been purged.")
        progress = TransferProgress(self._settings.downloads_seconds, self._clock)
        slots = asyncio.Semaphore(_CACHES_AT_ONCE)

        async def move_one(cache: DownloadCache) -> None:
            async with slots:
                try:
                    await move(cache, store, progress)
                except Exception as error:
                    log.warning("a download cache failed", directory=cache.name, exc_info=error)
                    store.problem = f"{cache.name} was not {verb}: {getattr(error, 'strerror', None) or error}"

        task = self._tasks[verb] = asyncio.gather(*map(move_one, self._caches))
        await asyncio.wait([task], timeout=self._settings.downloads_seconds + _OVERTIME_SECONDS)
        sentence = progress.sentence(verb, store.problem if task.done() else "the time ran out")
        return log_lines(sentence) if sentence else ""
