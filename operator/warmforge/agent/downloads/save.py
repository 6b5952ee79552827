"""Adds a download cache's new and changed files to the scope that the job writes.

Unchanged files that the job read get a new last-used time, which keeps them from being evicted. All that it used goes
on its use list.
"""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from warmforge.agent.downloads.cache import DownloadCache, StoredFile
from warmforge.agent.downloads.duplicates import DuplicateSearch
from warmforge.agent.downloads.folder import StoredContent
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.agent.downloads.use_list import UseList
from warmforge.cache.downloads.manifest import (
    PACKED_BYTES,
    PIECE_BYTES,
    RENEW_SECONDS,
    Allowance,
    File,
    Manifest,
    by_piece,
)
from warmforge.cache.downloads.store import DownloadStore

_MAX_FILES_IN_A_PIECE = 1000


@dataclass
class _FolderUse:
    """What the job did in the folder."""

    changed: dict[str, int] = field(default_factory=dict)  # with their sizes; new files too
    read: dict[str, StoredFile] = field(default_factory=dict)
    unread: Manifest = field(default_factory=dict)  # of the restored files
    unreadable: int = 0
    excess: int = 0


class CacheSave:
    def __init__(self, cache: DownloadCache, store: DownloadStore, progress: TransferProgress, uses: UseList) -> None:
        self._cache = cache
        self._store = store
        self._progress = progress
        self._uses = uses
        self._now = int(progress.clock())
        self._room = Allowance()
        self._files: Manifest = {}
        self._shared: Manifest = {}
        self._sent: Manifest = {}

    async def run(self) -> None:
        cache = self._cache
        use = await asyncio.to_thread(self._compare)
        self._progress.leave_out("permission denied", use.unreadable)
        self._progress.leave_out("over the limit", use.excess)
        duplicates, replaced = await DuplicateSearch(cache, self._store, self._progress).among(use.changed)
        new = [item for item in use.changed.items() if item[0] not in duplicates]
        if replaced and cache.is_restored_whole and not cache.was_restored:
            # Such as a download that was cut short, beside the stored marker that says it is complete.
            self._progress.leave_out("they differ from a stored folder that this job did not get", len(new))
        else:
            await self._progress.each(_groups(new), self._send)
        due = [item for item in self._due(use.read) if self._room.take(item[0], item[1].size)]
        await self._progress.each(by_piece([*due, *self._due(duplicates)]), self._renew)
        await self._add_files()

        restored = sum(known.stored is not None for known in cache.known.values())
        if restored or use.changed:
            used = {path: stored.file for path, stored in (use.read | duplicates).items()} | self._sent
            used_folder = bool(use.changed) or len(use.unread) < restored  # moving a file away is a use too
            await self._uses.record(used, {} if cache.shows_use() else use.unread, used_folder=used_folder)

    def _compare(self) -> _FolderUse:
        cache, use = self._cache, _FolderUse()
        markers: dict[str, StoredFile] = {}
        for path, stamp in cache.files():
            known = cache.known.get(path)
            if stamp is None:
                use.unreadable += 1
            elif known is None or not cache.is_unchanged(known.stamp, stamp):
                if (size := cache.stored_size(path, stamp.size)) is None:
                    continue
                if self._room.take(path, size):
                    use.changed[path] = size
                else:
                    use.excess += 1
            elif known.stored is not None:
                if stamp != known.stamp:
                    use.read[path] = known.stored
                else:
                    use.unread[path] = known.stored.file
                    if not stamp.size:
                        markers[path] = known.stored
        # Bazel needs an empty `id-` file beside each download, but never reads it. It counts as used with its folder.
        busy_folders = {os.path.dirname(path) for path in (*use.changed, *use.read)}
        use.read.update(item for item in markers.items() if os.path.dirname(item[0]) in busy_folders)
        return use

    def _due(self, used: dict[str, StoredFile]) -> Iterator[tuple[str, File]]:
        """The files whose entry in the job's own scope needs a new last-used time."""
        for path, (file, is_own, is_shared) in used.items():
            if is_own and (not is_shared or self._now - file.used >= RENEW_SECONDS):
                yield path, file

    async def _add_files(self) -> None:
        if self._files:
            await self._uses.announce()
        kept = await self._store.add_files(self._cache.name, self._files, self._shared)
        sizes = [file.size for path, file in self._sent.items() if path in kept]
        self._progress.moved(len(sizes), sum(sizes))
        if kept:  # otherwise the store's `problem` says why nothing was saved
            self._progress.leave_out("no room on the volume", len(self._sent) - len(sizes))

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
            files, digest, piece, errors = await self._progress.on_small_files(lambda: self._pack(group))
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
