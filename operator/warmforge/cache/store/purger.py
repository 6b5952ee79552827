"""Carries out a store's purges: hides the entries at once, and deletes them afterwards in batches."""

import secrets
import threading
from collections import Counter
from dataclasses import dataclass

from warmforge.cache.generations import ALL_SCOPES, Generations
from warmforge.cache.store.index import Index
from warmforge.cache.store.limits import NO_USAGE, StorageUsage, total_usage
from warmforge.cache.store.pending import PendingChanges
from warmforge.cache.store.purge_log import Purge, PurgeLog
from warmforge.protocol.scopes import CacheAccess


@dataclass(eq=False)
class Deletion:
    """The progress of deleting the entries that one purge has hidden."""

    repository: str
    scope: str
    below: int  # the purge hides every entry with a lower number
    start: int = 0  # the number at which the next batch starts
    removed: StorageUsage = NO_USAGE


class Purger:
    """Takes the store's lock itself, so the caller must not hold it. `count` needs no lock of its own."""

    def __init__(self, log: PurgeLog, index: Index, pending: PendingChanges, lock: threading.Lock) -> None:
        self._log = log
        self._index = index
        self._pending = pending
        self._lock = lock
        self._counts: Counter[tuple[str, str]] = Counter()
        self.deletions = [
            Deletion(name, scope, purge.below) for name, scope, purge in log.all() if not purge.is_deleted
        ]

    def start(self, repository: str, scope: str | None) -> Deletion:
        with self._lock:
            return self._hide(repository, scope or ALL_SCOPES, _new_generation())

    def follow(self, repository: str, scopes: tuple[str, ...], generations: Generations) -> None:
        with self._lock:
            known = self._log.generations(repository, scopes)
            for scope in scopes:
                if scope in generations and generations[scope] != known.get(scope):
                    self._hide(repository, scope, generations[scope])
                elif scope not in generations and scope in known and (last := self._log.latest(repository, scope)):
                    # The server does not know this purge: it was replaced, or is a replica that lags. It may serve
                    # purged entries, so forget the generation, and purge again when the server reports it again.
                    self._log.record(repository, scope, last.model_copy(update={"generation": ""}))

    def claim(self, access: CacheAccess, announce: bool) -> None:
        name, claimant = access.repository, access.repository_id
        if claimant is None or self._log.owner(name) == claimant:
            return
        with self._lock:
            if self._log.owner(name) not in (None, claimant):
                known = self._log.generations(name, (ALL_SCOPES,)).get(ALL_SCOPES, "")
                self._hide(name, ALL_SCOPES, _new_generation() if announce else known)
            self._log.set_owner(name, claimant)

    def count(self, repository: str, scope: str) -> int:
        """How many purges have covered the scope since the store was opened."""
        counts = self._counts
        return counts[repository, scope] + counts[repository, ALL_SCOPES] if counts else 0

    def save_log(self) -> None:
        if not self._log.is_saved:
            with self._lock:
                snapshot = self._log.snapshot()
            self._log.save(snapshot)

    def delete_batch(self, deletion: Deletion) -> None:
        """Every entry that the purge hides must be in the index by now."""
        repository, scope = deletion.repository, None if deletion.scope == ALL_SCOPES else deletion.scope
        batch = self._index.batch_after(deletion.start) if self._index.holds(repository, scope) else None
        stop = min(batch.stop, deletion.below) if batch else deletion.below
        if batch:
            removed = self._index.purge(repository, scope, range(batch.start, stop))
            deletion.removed = total_usage(deletion.removed, removed)
        deletion.start = stop
        if stop == deletion.below:
            with self._lock:
                self.deletions = [other for other in self.deletions if other is not deletion]
                last = self._log.latest(repository, deletion.scope)
                if last and last.below == stop:
                    self._log.record(repository, deletion.scope, last.model_copy(update={"is_deleted": True}))

    def _hide(self, repository: str, scope: str, generation: str) -> Deletion:
        deletion = Deletion(repository, scope, self._pending.next_number)
        self._log.record(repository, scope, Purge(generation=generation, below=deletion.below, is_deleted=False))
        self._counts[repository, scope] += 1
        others = [other for other in self.deletions if (other.repository, other.scope) != (repository, scope)]
        self.deletions = [*others, deletion]
        return deletion


def _new_generation() -> str:
    return secrets.token_hex(8)
