"""Keeps small values in memory between their arrival and the one request that is expected to need them."""

from collections import OrderedDict
from typing import Generic, TypeVar

_OVERHEAD_BYTES = 400  # of holding one value in memory

T = TypeVar("T")


class BlobBuffer(Generic[T]):
    """Drops the oldest values when it is full, so the caller must be able to get a value in another way."""

    def __init__(self, max_bytes: int = 4 << 20) -> None:
        self._values: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._max_bytes = self._room = max_bytes

    def add(self, key: str, value: T, size: int) -> list[str]:
        """Returns the keys of the values that were dropped to make room."""
        self.take(key)
        size += _OVERHEAD_BYTES
        dropped = []
        if size <= self._max_bytes:
            self._values[key] = value, size
            self._room -= size
            while self._room < 0:
                dropped.append(oldest := next(iter(self._values)))
                self.take(oldest)
        return dropped

    def take(self, key: str) -> T | None:
        held = self._values.pop(key, None)
        if held is None:
            return None
        self._room += held[1]
        return held[0]
