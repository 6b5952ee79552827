"""A bounded set of keys."""

from collections import OrderedDict


class RecentKeys:
    """Forgets the oldest. It holds only hashes, so it is for hints that may be wrong once in a long while."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._hashes: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, key: str) -> bool:
        return hash(key) in self._hashes

    def add(self, key: str) -> None:
        self._hashes[hash(key)] = None
        self._hashes.move_to_end(hash(key))
        if len(self._hashes) > self._limit:
            self._hashes.popitem(last=False)
