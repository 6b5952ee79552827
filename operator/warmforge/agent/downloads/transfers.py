"""Restores the download caches for the started hook, and saves them for the completed hook.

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
from warmforge.agent.downloads.use_list import UseList, everything
from warmforge.agent.job_log import log_lines
from warmforge.agent.settings import AgentSettings
from warmforge.cache import generations
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.store import DownloadStore
from warmforge.clock import Clock
from warmforge.protocol.scopes import CacheAccess
from warmforge.protocol.tools import BAZEL
from warmforge.tasks import start_task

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
        self._tasks: dict[str, asyncio.Task[str]] = {}
        self._first_mark = ""
        self._room = manifest.Allowance()
        self._awaiting_use: dict[str, DownloadCache] = {}  # by "bazel", or by the path that a step may name

    async def restore(self, access: CacheAccess | None, name_key: str) -> str:
        """The line for the job's log, if there is anything to say."""
        if access is None or not self._caches or "start" in self._tasks:
            return ""
        try:
            free = shutil.disk_usage(self._settings.downloads_dir).free
        except OSError:
            return ""  # the volume is missing, and the entrypoint has warned about that
        size = min(2 * manifest.MAX_BYTES, free // 2)  # the build needs this disk too
        self._room = manifest.Allowance(2 * manifest.MAX_FILES, size, 2 * manifest.MAX_TEXT_BYTES)

        async def restore_used(cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
            if not cache.folder.exists():
                return  # the entrypoint could not link the folder, and has warned about that
            await asyncio.to_thread(cache.note_the_images_files)
            uses = UseList(cache, store, name_key, self._clock())
            if is_wanted := await uses.selection():
                await CacheRestore(self._room, cache, store, progress).run(is_wanted)
            elif cache.is_bazels:
                self._awaiting_use[BAZEL.name] = cache
            elif uses.is_first_run:
                self._awaiting_use[cache.name] = cache

        return await self._once("start", "restored", access, self._caches, restore_used)

    async def restore_on_use(self, access: CacheAccess | None, use: str) -> None:
        """A job whose list says nothing gets a whole folder once it starts Bazel, or a step names the folder."""

        async def restore_all(cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
            # Stored files must not mix with those that an earlier step has put there.
            if not cache.is_restored_whole or await asyncio.to_thread(cache.is_untouched):
                await CacheRestore(self._room, cache, store, progress).run(everything)

        if access is not None and use in self._awaiting_use and "end" not in self._tasks:
            await self._once(use, "restored", access, [self._awaiting_use[use]], restore_all)

    async def save(self, access: CacheAccess | None, name_key: str) -> str:
        if access is None or access.write is None or not self._caches or "end" in self._tasks:
            return ""

        async def save_one(cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
            await CacheSave(cache, store, progress, UseList(cache, store, name_key, self._clock())).run()

        # A step's output had no place for these lines.
        restores = [await self._tasks[use] for use in self._awaiting_use if use in self._tasks]
        return "".join(restores) + await self._once("end", "saved", access, self._caches, save_one)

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

    async def _once(self, moment: str, verb: str, access: CacheAccess, caches: list[DownloadCache], move: _Move) -> str:
        if moment not in self._tasks:
            self._tasks[moment] = start_task(self._transfer(verb, access, caches, move))
        return await asyncio.shield(self._tasks[moment])

    async def _transfer(self, verb: str, access: CacheAccess, caches: list[DownloadCache], move: _Move) -> str:
        await self._tiers.catch_up(access, at_once=True)
        store = DownloadStore(self._tiers, access, self._clock)
        if not store.takes_writes:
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

        tasks = [start_task(move_one(cache)) for cache in caches]
        _, late = await asyncio.wait(tasks, timeout=self._settings.downloads_seconds + _OVERTIME_SECONDS)
        sentence = progress.sentence(verb, "the time ran out" if late else store.problem)
        return log_lines(sentence) if sentence else ""
