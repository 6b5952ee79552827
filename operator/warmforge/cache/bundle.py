"""A Bazel action result and its small blobs in one answer, which spares an agent a request for each.

Each part follows its length, in four bytes. The result is first. A blob needs no name, because its hash is its name.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import partial

from warmforge.cache.backend import Backend
from warmforge.cache.tools import bazel
from warmforge.protocol.scopes import CacheAccess

MEDIA_TYPE = "application/vnd.warmforge.bundle.v1"
MAX_BYTES = 128 << 10
_LENGTH_BYTES = 4
_OVERHEAD_BYTES = 400  # of holding one blob in memory


class BlobBuffer:
    """Blobs that came with their result, until Bazel asks for them. The oldest make room, and can be fetched again."""

    def __init__(self, max_bytes: int = 4 << 20) -> None:
        self._blobs: OrderedDict[str, bytes] = OrderedDict()
        self._room = max_bytes

    def add(self, blobs: Mapping[str, bytes]) -> None:
        for key, blob in blobs.items():
            self.take(key)
            self._blobs[key] = blob
            self._room -= len(blob) + _OVERHEAD_BYTES
        while self._room < 0:
            self.take(next(iter(self._blobs)))

    def take(self, key: str) -> bytes | None:
        blob = self._blobs.pop(key, None)
        if blob is not None:
            self._room += len(blob) + _OVERHEAD_BYTES
        return blob


async def pack(backend: Backend, access: CacheAccess, result: bytes) -> bytes | None:
    """None unless the result is whole. The blobs end before the first that does not fit."""
    parts = [result]
    room = MAX_BYTES - _LENGTH_BYTES - len(result)

    async def add(key: str) -> bool:
        nonlocal room
        if room <= 0:
            return await backend.has(access, key)
        blob = await backend.get(access, key)
        room -= _LENGTH_BYTES + len(blob) if isinstance(blob, bytes) else MAX_BYTES
        if isinstance(blob, bytes) and room >= 0:
            parts.append(blob)
        return blob is not None

    if not await bazel.visit_blobs(result, add, partial(backend.get, access)):
        return None
    return b"".join([len(part).to_bytes(_LENGTH_BYTES) + part for part in parts])


def unpack(bundle: bytes) -> tuple[bytes, dict[str, bytes]]:
    """The result, and the blobs by key. Raises ValueError if this is no bundle."""
    result, *blobs = _parts(bundle)
    return result, {bazel.BLOB_PREFIX + hashlib.sha256(blob).hexdigest(): blob for blob in blobs}


def _parts(bundle: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(bundle):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(bundle[end:start])
        if end > len(bundle):
            raise ValueError("cut short")
        yield bundle[start:end]
