"""Entries on one disk, by repository, scope and key.

A request never writes to the index. It records what it added or used in `PendingChanges`, and `DiskStore.maintain`
commits those in batches. `maintain` also drives the `Purger` and the `Evictor`.
"""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import xxhash

from warmforge.cache.backend import SMALL_BYTES
from warmforge.cache.generations import Generations
from warmforge.cache.store.directory import StoreDirectory, StoreUnavailable
from warmforge.cache.store.eviction_policy import NEVER_USED
from warmforge.cache.store.evictor import Evictor
from warmforge.cache.store.index import BATCH, TINY_BYTES, Addition, Index, IndexRecord, ScopeUsage, is_damage
from warmforge.cache.store.limits import BLOCK_BYTES, StorageUsage, StoreLimits, charge
from warmforge.cache.store.pending import ChangeBatch, PendingChanges
from warmforge.cache.store.purge_log import PurgeLog
from warmforge.cache.store.purger import Purger
from warmforge.cache.store.reader import EntryReader
from warmforge.cache.store.space import SpaceAccount
from warmforge.cache.store.upload import FileUpload, TinyUpload, Upload
from warmforge.protocol import layers
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs

USE_RESOLUTION_SECONDS = 60  # an entry's time of last use is updated at most this often


class DiskStore:
    """Only one thread at a time may call `find`. Every other method may be called from any thread."""

    def __init__(self, root: Path, limits: StoreLimits, clock: Callable[[], float] = time.time) -> None:
        self._directory = StoreDirectory(root)
        reader = EntryReader(self._directory, self._note_broken)
        self.is_present, self.read = reader.is_present, reader.read
        self._clock = clock
        self._maintaining = threading.Lock()  # guards the index's writing connection
        self._lock = threading.Lock()  # guards the state in memory, and is held only briefly
        self._has_discarded = True
        try:
            with contextlib.ExitStack() as resources, self._noticing_damage():
                resources.callback(self._directory.release)
                self._directory.acquire()
                self._purge_log = self._open_purge_log()
                self._index = Index(self._directory.index)
                resources.callback(self._index.close)
                unused = self._directory.remove_unindexed(self._index.next_number())
                self._pending = PendingChanges(max([unused, *(purge.below for *_, purge in self._purge_log.all())]))
                self._index.empty_trash(self._remove_files)
                self._purger = Purger(self._purge_log, self._index, self._pending, self._lock)
                self._space = SpaceAccount(root, self._index, limits, self._lock)
                self._evictor = Evictor(self._index, self._space, self._remove_files, self._lock)
                self._resources = resources.pop_all()
        except OSError as error:
            raise StoreUnavailable(f"cannot be written ({error.strerror})") from error
        except sqlite3.Error as error:
            problem = "is damaged and will be emptied" if is_damage(error) else "cannot be written"
            raise StoreUnavailable(f"{problem} ({error})") from error

    def close(self) -> None:
        with self._resources:
            self.settle()

    @property
    def was_damaged(self) -> bool:
        """Whether the store had to be emptied when it was opened."""
        return self._directory.was_damaged

    def usage(self) -> StorageUsage:
        """The usage as of the last `maintain`. Does not wait for the disk."""
        return self._space.usage

    @property
    def limits(self) -> StoreLimits:
        """The configured limits, lowered to what the disk can hold."""
        return self._space.limits

    def scopes(self) -> list[ScopeUsage]:
        with self._maintaining, self._noticing_damage():
            return self._index.scopes()

    def purge(self, repository: str, scope: str | None) -> StorageUsage:
        """Removes the entries of a repository, or of one of its scopes. Works in batches, so uploads can go on."""
        deletion = self._purger.start(repository, scope)
        while deletion in self._purger.deletions:
            self.maintain()
        self.maintain()  # waits for another thread's last batch, and saves the purge log
        return deletion.removed

    def generations(self, repository: str, scopes: tuple[str, ...]) -> Generations:
        return self._purge_log.generations(repository, scopes)

    def follow(self, repository: str, scopes: tuple[str, ...], generations: Generations) -> None:
        """Purges each of `scopes` whose generation in the shared cache is new. Does not wait for the disk."""
        self._purger.follow(repository, scopes, generations)

    def claim(self, access: CacheAccess, *, announce: bool = False) -> None:
        """Records which repository has the name in `access`, and purges the entries if another one had it before.

        That happens when a repository is deleted or renamed, and a new one takes its name. `announce` gives the purge
        a new generation, so that the shared cache's clients purge their copies too.
        """
        self._purger.claim(access, announce)

    def note_unsent(self, access: CacheAccess, key: str, is_unsent: bool) -> None:
        """Records whether an entry in the scope `access.write` still has to be sent to the shared cache."""
        with self._lock:
            self._pending.unsent[_address(access.repository, str(access.write), key)] = key if is_unsent else None

    def unsent(self, access: CacheAccess, start: int) -> list[tuple[int, str]]:
        """The numbers and keys of a batch of unsent entries, from the number `start` on, as of the last `maintain`."""
        scope = access.write
        if scope is None or (first := self._purge_log.first_visible(access, scope)) is None:
            return []
        with self._maintaining, self._noticing_damage():
            return self._index.unsent(access.repository, scope, max(start, first))

    def find(self, access: CacheAccess, key: str) -> IndexRecord | None:
        pending = self._pending
        for scope in access.read:
            address = _address(access.repository, scope, key)
            try:
                record = pending.unindexed.get(address) or self._index.find(address)
            except sqlite3.Error:
                with self._noticing_damage():
                    raise
            if record is None or record.number in pending.broken:
                continue
            first = self._purge_log.first_visible(access, scope)
            if first is None or record.number < first:
                continue
            # Only a read by one of the scope's writers counts as a use. Otherwise a reader could steer eviction.
            if scope == access.write and self._clock() - record.used >= USE_RESOLUTION_SECONDS:
                with self._lock:
                    pending.note_use(record.number)
            return record
        return None

    def begin(self, access: CacheAccess, key: str, size: int, copy_of: str | None = None) -> Upload | None:
        """Starts an upload. None if there is no room for the entry, or no right to write it.

        `copy_of` stores a copy of a shared cache's entry in the scope that it came from, which `access` may only read.
        Such a copy takes only free room and is evicted first, so a reader cannot push other entries out.
        """
        scope = copy_of or access.write
        if scope is None:
            return None
        repository, trusted, charged, may_evict = (
            access.repository,
            filled_by_trusted_jobs(scope),
            charge(size),
            not copy_of,
        )
        with self._lock:
            is_own_name = self._purge_log.first_visible(access, scope) is not None
            if not (is_own_name and self._space.has_room(trusted, charged, may_evict=may_evict)):
                return None
            purges_at_start = self._purger.count(repository, scope)
            self._space.reserve(trusted, charged, may_evict=may_evict)

        def publish(draft: str | bytes, checksum: bytes) -> None:
            address = _address(repository, scope, key)
            with self._lock:
                if self._purger.count(repository, scope) != purges_at_start:  # a purge also covers unfinished uploads
                    if isinstance(draft, str):
                        os.unlink(draft)
                    return
                used = NEVER_USED if copy_of else int(self._clock())
                content = draft if isinstance(draft, bytes) else None
                record = IndexRecord(self._pending.next_number, size, checksum, used, content)
                if isinstance(draft, str):
                    self._directory.adopt(draft, record.number)
                self._pending.add(Addition(address, repository, scope, record, key.startswith(layers.PIECE_PREFIX)))
                self._space.note_published(trusted, charged)

        def release() -> None:
            with self._lock:
                self._space.release(trusted, charged, may_evict=may_evict)

        # Each entry that is not indexed yet will take a page in SQLite's write-ahead log, and another in the index.
        spare_bytes = self.limits.spare_bytes + 2 * BLOCK_BYTES * len(self._pending.unindexed)
        if size <= TINY_BYTES:
            return TinyUpload(self._directory, size, spare_bytes, publish, release)
        return FileUpload(self._directory, size, spare_bytes, publish, release, sync=size > SMALL_BYTES)

    def put_tiny(self, access: CacheAccess, key: str, content: bytes, copy_of: str | None = None) -> bool:
        """A quicker `begin` and `commit` for an entry that is in memory. False leaves the decision to those."""
        scope, size, pending = copy_of or access.write, len(content), self._pending
        has_disk = self._space.free_bytes >= 2 * (self.limits.spare_bytes + BLOCK_BYTES * len(pending.unindexed))
        if scope is None or size > TINY_BYTES or self.is_behind or not has_disk:
            return False
        trusted, address = filled_by_trusted_jobs(scope), _address(access.repository, scope, key)
        used, checksum = NEVER_USED if copy_of else int(self._clock()), xxhash.xxh3_64_digest(content)
        with self._lock:
            is_own_name = self._purge_log.first_visible(access, scope) is not None
            if not (is_own_name and self._space.has_room(trusted, BLOCK_BYTES, may_evict=not copy_of)):
                return False
            record = IndexRecord(pending.next_number, size, checksum, used, content)
            pending.add(Addition(address, access.repository, scope, record, key.startswith(layers.PIECE_PREFIX)))
            self._space.note_published(trusted, BLOCK_BYTES)
        return True

    @property
    def is_behind(self) -> bool:
        """Whether so many entries wait for the index that a writer should call `settle` before it adds more."""
        return len(self._pending.added) >= BATCH

    @property
    def is_short_of_disk(self) -> bool:
        """Whether a writer should call `settle`, which may evict, between `begin` and its first write."""
        return self._space.free_bytes < 2 * self.limits.spare_bytes

    def settle(self) -> None:
        """Calls `maintain` until nothing is left to do."""
        while self.maintain():
            pass

    def maintain(self) -> bool:
        """Commits the pending changes, and evicts or purges one batch. True if there is more to remove."""
        with self._maintaining, self._noticing_damage():
            try:
                self._purger.save_log()
                self._commit_pending()
            finally:  # on a full disk the steps above fail, and only eviction lets them work again
                more = self._evictor.make_room(int(self._clock()))
            if self._has_discarded:
                self._has_discarded = self._directory.remove_some_discarded()
            return more or bool(self._purger.deletions)

    def _open_purge_log(self) -> PurgeLog:
        try:
            return PurgeLog(self._directory.purges)
        except ValueError:
            self._directory.mark_damaged()
            self._directory.purges.unlink()
            raise StoreUnavailable("is damaged and will be emptied (its record of purges cannot be read)") from None

    def _commit_pending(self) -> None:
        with self._lock:
            batch = self._pending.take()
            # Chosen under the same lock, so every entry that this purge hides is in the index or in `batch`.
            deletion = next(iter(self._purger.deletions), None)
            written = (new for new in batch.added if new.record.used != NEVER_USED)
            self._space.grown |= {filled_by_trusted_jobs(new.scope) for new in written}
        if not (any(batch) or deletion):
            return
        try:
            self._commit(batch)
            if deletion:
                self._purger.delete_batch(deletion)
            self._index.empty_trash(self._remove_files)
        finally:
            self._space.recount(batch.added)

    def _commit(self, batch: ChangeBatch) -> None:
        try:
            self._index.update(batch.added, batch.used, batch.broken, batch.unsent, int(self._clock()))
        except sqlite3.Error:
            self._remove_files(addition.record.number for addition in batch.added)
            raise
        finally:
            with self._lock:
                self._pending.finish(batch)

    def _remove_files(self, numbers: Iterable[int]) -> None:
        self._directory.remove(numbers, self._pending.next_number)

    def _note_broken(self, record: IndexRecord) -> None:
        with self._lock:
            self._pending.broken.add(record.number)

    @contextlib.contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if is_damage(error):
                self._directory.mark_damaged()
            raise


def _address(repository: str, scope: str, key: str) -> bytes:
    """What the index finds an entry by."""
    return hashlib.sha256(f"{repository}\0{scope}\0{key}".encode()).digest()
