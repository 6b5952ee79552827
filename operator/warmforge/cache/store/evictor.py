"""Removes entries while a quota is exceeded. `eviction_policy.py` chooses which."""

import sqlite3
import threading
from collections.abc import Callable, Iterable

from warmforge.cache.store.index import Index
from warmforge.cache.store.space import SpaceAccount


class Evictor:
    def __init__(
        self, index: Index, space: SpaceAccount, remove_files: Callable[[Iterable[int]], None], lock: threading.Lock
    ) -> None:
        self._index = index
        self._space = space
        self._remove_files = remove_files
        self._lock = lock

    def make_room(self, now: int) -> bool:
        """Evicts one batch from each quota that needs it. True if that was not enough.

        Only a write to the cache causes eviction. So a job that fills the disk with other files does not, by that
        alone, remove trusted entries.
        """
        self._space.fit_limits()
        grown, arriving_bytes = self._space.take_grown()
        # A trusted write checks both quotas: if the limits have shrunk, untrusted entries hold room that it is owed.
        unfinished = {trusted for trusted in (False, True) if trusted in grown or True in grown}
        try:
            unfinished = {trusted for trusted in unfinished if self._evict(trusted, arriving_bytes[trusted], now)}
        finally:
            with self._lock:
                self._space.grown |= unfinished
        return bool(unfinished)

    def _evict(self, trusted: bool, arriving_bytes: int, now: int) -> bool:
        if max(excess := self._space.excess(trusted, arriving_bytes)) <= 0:
            return False
        victims = self._index.victims(trusted, excess, now)
        if not victims:
            return False
        try:
            self._index.evict(victims)
        except sqlite3.OperationalError:  # on a full disk, the index can record this only after the files are gone
            self._remove_files(victim.number for victim in victims)
            self._index.evict(victims)
        self._index.empty_trash(self._remove_files)
        self._space.recount()
        return max(self._space.excess(trusted, arriving_bytes)) > 0
