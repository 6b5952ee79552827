"""Finds the files that a job downloaded although the cache has them, because they were not restored for it."""

import asyncio
import contextlib
import hashlib

from warmforge.agent.downloads.cache import DownloadCache, StoredFile
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.cache.downloads.manifest import PACKED_BYTES, PIECE_BYTES, File, by_piece, merge
from warmforge.cache.downloads.store import DownloadStore


class DuplicateSearch:
    def __init__(self, cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
        self._cache, self._store, self._progress = cache, store, progress

    async def among(self, sizes: dict[str, int]) -> tuple[dict[str, StoredFile], set[str]]:
        """The files that a restore would bring back with the same content, and the other paths that are stored."""
        listed = await self._stored(sizes) if sizes else {}
        candidates = {
            path: stored
            for path, stored in listed.items()
            if stored.file.size == sizes[path] and (stored.is_own or stored.is_shared)
        }
        found: dict[str, StoredFile] = {}

        async def compare(group: list[tuple[str, File]]) -> None:
            path, file = group[0]
            if not await self._store.has_pieces(file):
                return
            if file.size > PACKED_BYTES:
                equal = [path] if await asyncio.to_thread(self._is_equal, path, file, None) else []
            else:  # a packed file has no hash of its own
                piece = (await self._store.piece(file.digests, keep=False) if file.size else None) or b""
                equal = await self._progress.on_small_files(
                    lambda: [path for path, file in group if self._is_equal(path, file, piece)]
                )
            found.update((path, candidates[path]) for path in equal)

        groups = by_piece((path, stored.file) for path, stored in candidates.items())
        await self._progress.each(groups, compare, count_failures=False)
        return found, listed.keys() - found.keys()

    async def _stored(self, sizes: dict[str, int]) -> dict[str, StoredFile]:
        store, first = self._store, dict[str, StoredFile]()
        for scope in store.access.read:  # a file of an earlier scope hides that of a later one
            listed, shared = await store.manifests(self._cache.name, scope)
            merge(listed, shared)
            for path in (sizes.keys() & listed.keys()) - first.keys():
                is_shared = not store.has_shared_cache or shared.get(path) == listed[path]
                first[path] = StoredFile(listed[path], scope == store.access.write, is_shared)
        return first

    def _is_equal(self, path: str, file: File, piece: bytes | None) -> bool:
        with contextlib.suppress(OSError), contextlib.closing(self._cache.open(path)) as content:
            if (content.size, content.is_executable) != (file.size, file.executable):
                return False
            if piece is not None:
                return content.read(0, file.size) == piece[file.offset : file.offset + file.size]
            for index, digest in enumerate(file.pieces()):
                self._progress.check_time()
                if hashlib.sha256(content.read(index * PIECE_BYTES, PIECE_BYTES)).digest() != digest:
                    return False
            return True
        return False
