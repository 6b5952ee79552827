"""The seam between the wire protocols and wherever entries are kept."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from warmforge.protocol.scopes import CacheAccess


class LargeEntry(NamedTuple):
    """An entry too large to hold in memory. The server streams it from its file."""

    path: str
    size: int


Entry = bytes | LargeEntry


class NotStored(OSError):
    """`lasting` says that sending the same entry again will not help."""

    def __init__(self, cause: str, *, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting


class Backend(Protocol):
    """Entries by key, such as `bazel/cas/HASH`. Any method may raise: the wire turns that into a miss."""

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        """The entry from the first of `access.read` that has it."""

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        """Like `get` for a Bazel action result, but None unless all of its blobs can be had too."""

    async def has(self, access: CacheAccess, key: str) -> bool:
        """Whether `get` would find it. Counts as a use."""

    async def put(self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        """Stores in `access.write`, and only if `chunks` ends without raising. May drop the entry, read or unread."""


def read_start(entry: Entry, size: int) -> bytes:
    if isinstance(entry, bytes):
        return entry[:size]
    with open(entry.path, "rb", buffering=0) as file:
        return file.read(size)
