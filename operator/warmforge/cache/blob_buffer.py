"""Keeps small blobs in memory between their arrival and the one request that is expected to need them."""

from collections.abc import Mapping

from cachetools import FIFOCache

_OVERHEAD_BYTES = 400  # of holding one blob in memory


class BlobBuffer:
    """Drops the oldest blobs when it is full, so the caller must be able to get a blob in another way."""

    def __init__(self, max_bytes: int = 4 << 20) -> None:
        self._blobs: FIFOCache[str, bytes] = FIFOCache(max_bytes, getsizeof=_memory_of)

    def add(self, blobs: Mapping[str, bytes]) -> None:
        for key, blob in blobs.items():
            self.take(key)
            if _memory_of(blob) <= self._blobs.maxsize:
                self._blobs[key] = blob

    def take(self, key: str) -> bytes | None:
        return self._blobs.pop(key, None)


def _memory_of(blob: bytes) -> int:
    return len(blob) + _OVERHEAD_BYTES
