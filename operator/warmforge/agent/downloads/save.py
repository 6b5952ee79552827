"""Adds a download cache's new and changed files to the scope that the job writes.

Unchanged files that the job read get a new last-used time, which keeps them from being evicted.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Iterator

from warmforge.agent.downloads.cache import DownloadCache
from warmforge.agent.downloads.folder import StoredContent
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.cache.downloads.manifest import PACKED_BYTES, PIECE_BYTES, Allowance, File, Manifest, by_piece
from warmforge.cache.downloads.store import DownloadStore

_USE_RESOLUTION_SECONDS = 86400  # a last-used time is renewed once a day at most, so most warm jobs write nothing
_MAX_FILES_IN_A_PIECE = 1000


class CacheSave:
    def __init__(self, cache: DownloadCache, store: DownloadStore, progress: TransferProgress) -> None:
        self._cache = cache
        self._store = store
        self._progress = progress
        self._now = int(progress.clock())
        self._files: Manifest = {}
        self._shared: Manifest = {}
        self._sent: Manifest = {}

    async def run(self) -> None:
        changed, used, unreadable, excess = await asyncio.to_thread(self._compare)
        self._progress.leave_out("permission denied", unreadable)
        self._progress.leave_out("over the limit", excess)
        await self._progress.each(_groups(changed), self._send)
        await self._progress.each(by_piece(used.items()), self._renew)
        kept = await self._store.add_files(self._cache.name, self._files, self._shared)
        sizes = [file.size for path, file in self._sent.items() if path in kept]
        self._progress.moved(len(sizes), sum(sizes))
        if kept:  # otherwise the store's `problem` says why nothing was saved
            self._progress.leave_out("no room on the volume", len(self._sent) - len(sizes))

    def _compare(self) -> tuple[list[tuple[str, int]], Manifest, int, int]:
        """Returns the changed files with their sizes, the files to renew, and how many were unreadable or too many."""
        cache, room = self._cache, Allowance()
        changed: list[tuple[str, int]] = []
        used: Manifest = {}
        markers: Manifest = {}
        busy_folders = set()
        unreadable = excess = 0
        for path, stamp in cache.files():
            known = cache.known.get(path)
            if stamp is None:
                unreadable += 1
            elif known is None or not cache.is_unchanged(known.stamp, stamp):
                if (size := cache.stored_size(path, stamp.size)) is None:
                    continue
                if room.take(path, size):
                    changed.append((path, size))
                    busy_folders.add(os.path.dirname(path))
                else:
                    excess += 1
            elif known.own is not None:
                if stamp != known.stamp:
                    busy_folders.add(os.path.dirname(path))
                if not known.is_shared or self._now - known.own.used >= _USE_RESOLUTION_SECONDS:
                    if stamp != known.stamp:
                        used[path] = known.own
                    elif not stamp.size:
                        markers[path] = known.own
        # Bazel needs an empty `id-` file beside each download, but never reads it. It counts as used with its folder.
        used.update(item for item in markers.items() if os.path.dirname(item[0]) in busy_folders)
        return changed, {path: file for path, file in used.items() if room.take(path, file.size)}, unreadable, excess

    async def _renew(self, group: list[tuple[str, File]]) -> None:
        is_shared = all([await self._store.is_shared(digest) for digest in group[0][1].pieces()])
        if not is_shared and self._store.shares:  # restored from the volume, but missing from the shared cache
            for sizes in _groups(await asyncio.to_thread(self._sizes, group)):
                await self._send(sizes)
        else:
            self._list({path: file._replace(used=self._now) for path, file in group}, is_shared)

    def _sizes(self, group: list[tuple[str, File]]) -> list[tuple[str, int]]:
        sizes = ((path, self._cache.stored_size(path, file.size)) for path, file in group)
        return [(path, size) for path, size in sizes if size is not None]

    async def _send(self, group: list[tuple[str, int]]) -> None:
        if not self._store.takes_writes:
            raise OSError("nowhere to keep it")
        path, size = group[0]
        if size > PACKED_BYTES:
            files, is_shared = await self._stream(path, size)
        else:
            files, digest, piece, errors = await asyncio.to_thread(self._pack, group)
            is_shared = not piece or await self._store.add_piece(digest, piece)
            for error in errors:
                self._progress.failed(error)
        self._list(files, is_shared)
        self._sent.update(files)

    async def _stream(self, path: str, size: int) -> tuple[Manifest, bool]:
        digests, is_shared = bytearray(), True
        with contextlib.closing(_Reader(self._cache, path, size)) as reader:
            while not reader.is_done:
                self._progress.check_time()
                piece = await asyncio.to_thread(reader.next_piece)
                digest = (await asyncio.to_thread(hashlib.sha256, piece)).digest()
                digests += digest
                is_shared &= await self._store.add_piece(digest, piece)
        return {path: File(self._now, self._now, size, reader.is_executable, bytes(digests))}, is_shared

    def _pack(self, group: list[tuple[str, int]]) -> tuple[Manifest, bytes, bytes, list[OSError]]:
        places, piece, errors = [], bytearray(), []
        for path, size in group:
            try:
                with contextlib.closing(_Reader(self._cache, path, size)) as reader:
                    piece += reader.next_piece()
                places.append((path, size, reader.is_executable, len(piece) - size))
            except OSError as error:
                errors.append(error.with_traceback(None))
        digest = hashlib.sha256(piece).digest()
        files = {
            path: File(self._now, self._now, size, executable, digest if size else b"", offset)
            for path, size, executable, offset in places
        }
        return files, digest, bytes(piece), errors

    def _list(self, files: Manifest, is_shared: bool) -> None:
        self._files.update(files)
        if is_shared and self._store.shares:
            self._shared.update(files)


def _groups(files: list[tuple[str, int]]) -> Iterator[list[tuple[str, int]]]:
    """Each large file alone, and as many small files as fit a piece. Sorted, so equal downloads make equal pieces."""
    small: list[tuple[str, int]] = []
    filled = 0
    for path, size in sorted(files):
        if size > PACKED_BYTES:
            yield [(path, size)]
            continue
        if filled + size > PIECE_BYTES or len(small) == _MAX_FILES_IN_A_PIECE:
            yield small
            small, filled = [], 0
        small.append((path, size))
        filled += size
    if small:
        yield small


class _Reader:
    """Reads a file of a known size in pieces, and raises OSError if the file changes meanwhile."""

    def __init__(self, cache: DownloadCache, path: str, size: int) -> None:
        self.is_done = self.is_executable = False
        self._cache, self._path, self._size = cache, path, size
        self._content: StoredContent | None = None
        self._position = 0

    def next_piece(self) -> bytes:
        if self._content is None:
            self._content = self._cache.open(self._path)
            self.is_executable = self._content.is_executable
        if self._content.size != self._size:
            raise OSError("still being written")
        piece = self._content.read(self._position, PIECE_BYTES)
        self._position += len(piece)
        self.is_done = self._position == self._size
        return piece

    def close(self) -> None:
        if self._content is not None:
            self._content.close()
