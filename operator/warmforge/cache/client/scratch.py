"""Temporary files of bounded total size, for large entries in transit that no store has room for."""

import asyncio
import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path

from warmforge.cache.backend import Chunks, LargeEntry
from warmforge.cache.store.limits import size_on_disk

MAX_BYTES = 4 << 30
_MAX_BUFFER_BYTES = 1 << 20


class ScratchFiles:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder = folder
        self._room = max_bytes
        shutil.rmtree(folder, ignore_errors=True)

    async def write(self, chunks: Chunks) -> LargeEntry:
        """Raises OSError if there is no room. The caller must `remove` the result."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor, path = tempfile.mkstemp(dir=self._folder)
        size, unwritten = 0, bytearray()
        try:
            with open(descriptor, "wb") as file:  # noqa: ASYNC230 - it is open already
                async for chunk in chunks:
                    self._reserve(descriptor, size, size + len(chunk))
                    size += len(chunk)
                    unwritten += chunk
                    # Only an entry that has proved large gets a large buffer, because many can arrive at once.
                    if len(unwritten) >= min(size // 8, _MAX_BUFFER_BYTES):
                        await asyncio.to_thread(file.write, unwritten)
                        unwritten.clear()
                if unwritten:
                    await asyncio.to_thread(file.write, unwritten)
        except BaseException:
            self.remove(LargeEntry(path, size))
            raise
        return LargeEntry(path, size)

    def remove(self, entry: LargeEntry) -> None:
        self._room += size_on_disk(entry.size)
        with contextlib.suppress(OSError):
            os.unlink(entry.path)

    def _reserve(self, descriptor: int, size: int, new_size: int) -> None:
        more = size_on_disk(new_size) - size_on_disk(size)
        disk = os.fstatvfs(descriptor)
        if more > self._room or new_size > disk.f_bavail * disk.f_frsize:  # the build needs this disk too
            raise OSError(errno.ENOSPC, "no room for an entry in transit")
        self._room -= more
