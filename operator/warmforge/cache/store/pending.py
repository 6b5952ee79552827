"""Changes to a store that are not in its index yet."""

from typing import NamedTuple

from warmforge.cache.store.index import Addition, IndexRecord

_MAX_USES = 100_000


class ChangeBatch(NamedTuple):
    added: list[Addition]
    used: set[int]
    broken: set[int]
    unsent: dict[bytes, str | None]


class PendingChanges:
    """Requests record their changes here, so that none waits for SQLite. Hold the store's lock to call a method."""

    def __init__(self, next_number: int) -> None:
        self.next_number = next_number  # entries are numbered in the order of their arrival
        self.added: list[Addition] = []
        self.unindexed: dict[bytes, IndexRecord] = {}  # by address; an entry stays here until its commit has ended
        self.broken: set[int] = set()  # entries whose content is missing or does not match its checksum
        self.unsent: dict[bytes, str | None] = {}  # see `Index.update`
        self._used: set[int] = set()

    def add(self, addition: Addition) -> None:
        self.next_number += 1
        self.added.append(addition)
        self.unindexed[addition.address] = addition.record

    def note_use(self, number: int) -> None:
        if len(self._used) < _MAX_USES:
            self._used.add(number)

    def take(self) -> ChangeBatch:
        """The changes to commit. Call `finish` afterwards, whether or not the commit worked."""
        batch = ChangeBatch(self.added, self._used, set(self.broken), self.unsent)
        self.added, self._used, self.unsent = [], set(), {}
        return batch

    def finish(self, batch: ChangeBatch) -> None:
        self.broken -= batch.broken
        for addition in batch.added:
            if self.unindexed.get(addition.address) is addition.record:
                del self.unindexed[addition.address]
