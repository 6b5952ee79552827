"""Fills one download cache from the scopes that the job may read."""

import asyncio
import contextlib

from warmforge.agent.downloads.cache import DownloadCache, KnownFile, StoredFile
from warmforge.agent.downloads.folder import FileStat, PartialFile
from warmforge.agent.downloads.pip_cache import WHOLE, UncacheableResponse
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.agent.downloads.restore_pip import PipResponseWriter
from warmforge.agent.downloads.use_list import Selection
from warmforge.cache.downloads.manifest import PACKED_BYTES, Allowance, File, Manifest, by_piece, last_used_first, merge
from warmforge.cache.downloads.store import DownloadStore


class CacheRestore:
    def __init__(self, room: Allowance, cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
        self._cache = cache
        self._store = store
        self._progress = progress
        self._room = room
        # Of the scope that is being restored: whether the job writes it, all its files, and those in the shared cache.
        self._is_own = False
        self._listed: Manifest = {}
        self._shared: Manifest = {}

    async def run(self, is_wanted: Selection) -> None:
        cache, store = self._cache, self._store
        cache.was_restored = True
        for scope in store.access.read:  # a file of an earlier scope hides that of a later one
            self._is_own = scope == store.access.write
            self._listed, self._shared = await store.manifests(cache.name, scope)
            merge(self._listed, self._shared)
            files = await asyncio.to_thread(cache.restorable, self._listed)
            absent = last_used_first(
                item for item in files.items() if item[0] not in cache.known and is_wanted(item[0])
            )
            fitting = [(path, file) for path, file in absent if self._room.take(path, file.size)]
            self._progress.leave_out("no room", len(absent) - len(fitting))
            responses = [item for item in fitting if cache.is_pip_response(item[0])]
            await self._progress.each(by_piece(responses), self._restore_responses)
            await self._progress.each(
                by_piece(item for item in fitting if not cache.is_pip_response(item[0])), self._restore
            )

    async def _restore(self, group: list[tuple[str, File]]) -> None:
        path, file = group[0]
        if file.size > PACKED_BYTES:
            self._record_restored(path, file, await self._stream(path, file))
            return
        piece = await self._piece(file.digests) if file.size else b""
        outcomes = await self._progress.on_small_files(lambda: self._unpack(group, piece))
        for (path, file), outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, OSError):
                self._progress.failed(outcome)
            else:
                self._record_restored(path, file, outcome)

    async def _restore_responses(self, group: list[tuple[str, File]]) -> None:
        writer = PipResponseWriter(self._cache.folder, self._piece)
        for path, file in group:
            header = None if path in self._listed else self._listed[path.removesuffix(WHOLE)]
            try:
                self._progress.check_time()
                self._record_restored(path, file, await writer.write(path, file, header))
            except UncacheableResponse:
                continue
            except OSError as error:
                self._progress.failed(error)

    async def _stream(self, path: str, file: File) -> FileStat:
        *first, last = file.pieces()
        with contextlib.closing(PartialFile(self._cache.folder, path)) as partial:
            for digest in first:
                await asyncio.to_thread(partial.write, await self._piece(digest))
            return await asyncio.to_thread(partial.finish, await self._piece(last), file)

    def _unpack(self, group: list[tuple[str, File]], piece: bytes) -> list[FileStat | OSError]:
        outcomes: list[FileStat | OSError] = []
        for path, file in group:
            try:
                self._progress.check_time()
                with contextlib.closing(PartialFile(self._cache.folder, path)) as partial:
                    outcomes.append(partial.finish(piece[file.offset : file.offset + file.size], file))
            except OSError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    async def _piece(self, digest: bytes) -> bytes:
        self._progress.check_time()
        # A copy on the volume would double what the job waits for.
        if (content := await self._store.piece(digest, keep=False)) is None:
            raise OSError("missing from the cache")
        return content

    def _record_restored(self, path: str, file: File, stamp: FileStat) -> None:
        is_shared = not self._store.has_shared_cache or self._shared.get(path) == file
        is_own = self._is_own and path in self._listed  # a pip response in the two-file form is left to expire
        self._cache.known[path] = KnownFile(stamp, StoredFile(file, is_own, is_shared))
        self._progress.moved(1, file.size)
