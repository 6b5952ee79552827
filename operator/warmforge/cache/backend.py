"""The interface between the HTTP routes and wherever entries are kept: a disk, the shared cache or a bucket."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from warmforge.protocol.scopes import CacheAccess

# Entries up to this size are held in memory whole. Part of the store's format: only larger ones are synced to disk.
SMALL_BYTES = 512 << 10
_FILE_CHUNK_BYTES = 512 << 10


class LargeEntry(NamedTuple):
    """An entry too large to hold in memory. The server streams it from its file."""

    path: str
    size: int


Entry = bytes | LargeEntry
Chunks = AsyncIterator[bytes]


class NotStored(OSError):
    """A write was dropped. `lasting` says that sending the same entry again will not help."""

    def __init__(self, cause: str, *, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting


class Backend(Protocol):
    """Entries by key, such as `TOOL/HASH`. Any method may raise: the routes turn an error into a miss."""

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        """The entry from the first scope in `access.read` that has it."""

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        """Like `get`, for an entry that refers to blobs (a `ResultKind`). None unless all its blobs are there too."""

    async def has(self, access: CacheAccess, key: str) -> bool:
        """Whether `get` would find the entry. Like `get`, this protects the entry from eviction."""

    async def put(self, access: CacheAccess, key: str, size: int, chunks: Chunks) -> None:
        """Stores the entry in the scope `access.write`, and only if `chunks` ends without raising.

        A backend may drop the entry, with or without reading `chunks`.
        """


def read_start(entry: Entry, size: int) -> bytes:
    if isinstance(entry, bytes):
        return entry[:size]
    with open(entry.path, "rb", buffering=0) as file:
        return file.read(size)


async def chunks_of(entry: Entry) -> Chunks:
    if isinstance(entry, bytes):
        yield entry
        return
    with await asyncio.to_thread(open, entry.path, "rb", 0) as file:
        while chunk := await asyncio.to_thread(file.read, _FILE_CHUNK_BYTES):
            yield chunk
