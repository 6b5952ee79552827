"""Reads an entry's content, and never returns content that a crash or a disk fault has damaged.

A small entry is written without fsync, so every read checks it against its checksum. A large entry cannot be checked
before its first byte is sent, so it is synced before it becomes visible, and a read checks only its size.
"""

import contextlib
import os
from collections.abc import Callable

import xxhash

from warmforge.cache.backend import SMALL_BYTES, Entry, LargeEntry
from warmforge.cache.store.directory import StoreDirectory
from warmforge.cache.store.index import IndexRecord

_CHEAP_TO_COPY = 32 << 10


class EntryReader:
    def __init__(self, directory: StoreDirectory, on_broken: Callable[[IndexRecord], None]) -> None:
        self._directory = directory
        self._on_broken = on_broken

    def is_present(self, record: IndexRecord) -> bool:
        if record.content is not None:
            return self._checked(record, record.content) is not None
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self._directory.path(record.number)).st_size == record.size:
                return True
        self._on_broken(record)
        return False

    def read(self, record: IndexRecord, flags: int = 0) -> Entry | None:
        """`flags` are passed to preadv. With RWF_NOWAIT, OSError means that the caller should try again without it."""
        if record.content is not None:
            return self._checked(record, record.content)
        path = self._directory.path(record.number)
        if record.size > SMALL_BYTES:
            return LargeEntry(path, record.size) if self.is_present(record) else None
        try:
            file = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            self._on_broken(record)
            return None
        try:
            return self._checked(record, _read_whole(file, record.size, flags))
        finally:
            os.close(file)

    def _checked(self, record: IndexRecord, content: bytes) -> bytes | None:
        if xxhash.xxh3_64_digest(content) == record.checksum:
            return content
        self._on_broken(record)
        return None


def _read_whole(file: int, size: int, flags: int) -> bytes:
    # Only preadv takes flags, and only pread makes `bytes` without a copy. A second call is cheaper than a long copy.
    tail = bytearray(size if size <= _CHEAP_TO_COPY else 1)
    if os.preadv(file, [tail], size - len(tail), flags) < len(tail) and flags:
        raise BlockingIOError
    return bytes(tail) if len(tail) == size else os.pread(file, size, 0)
