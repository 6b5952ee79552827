"""Entries on one disk, by repository, scope and key.

A request never writes to the index. It notes what it added or used, and `maintain` commits those notes in batches.

Nothing torn is served. A small entry is written without a sync, and is checked against its checksum on every read.
A large one cannot be checked before its first byte is sent, so it is synced before it becomes visible.
"""

import contextlib
import hashlib
import os
import secrets
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from warmforge.cache.backend import SMALL_BYTES, Entry, LargeEntry
from warmforge.cache.generations import ALL_SCOPES, Generations
from warmforge.cache.store.directory import StoreDirectory, StoreUnavailable
from warmforge.cache.store.eviction import NEVER_USED
from warmforge.cache.store.index import BATCH, TINY_BYTES, Addition, Index, IndexRecord, ScopeUsage, is_damage
from warmforge.cache.store.limits import BLOCK_BYTES, StorageUsage, StoreLimits, charge
from warmforge.cache.store.purge_log import Purge, PurgeLog
from warmforge.cache.store.upload import FileUpload, TinyUpload, Upload
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs

USE_RESOLUTION_SECONDS = 60
_MAX_NOTED_USES = 100_000
_CHEAP_TO_COPY = 32 << 10
_NOTHING = StorageUsage(0, 0)


@dataclass(eq=False)
class _Deletion:
    """Of the entries that one purge has hidden."""

    repository: str
    scope: str
    below: int
    start: int = 0
    removed: StorageUsage = _NOTHING


class DiskStore:
    """`find` is for one thread at a time. Everything else may be called from any thread."""

    def __init__(self, root: Path, limits: StoreLimits, clock: Callable[[], float] = time.time) -> None:
        self._directory = StoreDirectory(root)
        self._wanted_limits = limits
        self._clock = clock
        self._maintaining = threading.Lock()
        self._notes = threading.Lock()  # guards what follows
        self._added: list[Addition] = []
        self._unindexed: dict[bytes, IndexRecord] = {}
        self._used: set[int] = set()
        self._broken: set[int] = set()
        self._arriving = {True: 0, False: 0}  # bytes of unfinished uploads, by whether they are trusted
        self._uncounted = {True: _NOTHING, False: _NOTHING}  # finished, and not yet in `_stored`
        self._open_uploads = {True: 0, False: 0}
        self._grown: set[bool] = set()
        self._unsent: dict[bytes, str | None] = {}
        self._purge_counts: Counter[tuple[str, str]] = Counter()
        self._has_discarded = True
        try:
            with contextlib.ExitStack() as resources, self._noticing_damage():
                resources.callback(self._directory.release)
                self._directory.acquire()
                self._purges = self._open_purges()
                self._index = Index(self._directory.index)
                resources.callback(self._index.close)
                self._next_number = self._directory.remove_unindexed(self._index.next_number())
                purges = self._purges.all()
                self._next_number = max([self._next_number, *(purge.below for *_, purge in purges)])
                self._deletions = [_Deletion(name, scope, p.below) for name, scope, p in purges if not p.is_deleted]
                self._empty_trash()
                self._count([])
                self._fit_limits()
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
        """Whether opening had to empty the store."""
        return self._directory.was_damaged

    def usage(self) -> StorageUsage:
        """As of the last `maintain`, and without waiting for the disk."""
        return self._usage

    @property
    def limits(self) -> StoreLimits:
        """Those asked for, lowered to what the disk can hold."""
        return self._limits

    def scopes(self) -> list[ScopeUsage]:
        with self._maintaining, self._noticing_damage():
            return self._index.scopes()

    def purge(self, repository: str, scope: str | None) -> StorageUsage:
        """Removes what a repository or one of its scopes holds now. In batches, so that uploads go on meanwhile."""
        with self._notes:
            deletion = self._hide(repository, scope or ALL_SCOPES, secrets.token_hex(8))
        while deletion in self._deletions:
            self.maintain()
        self.maintain()  # which waits for another thread's last batch, and saves the record
        return deletion.removed

    def generations(self, repository: str, scopes: tuple[str, ...]) -> Generations:
        return self._purges.generations(repository, scopes)

    def follow(self, repository: str, scopes: tuple[str, ...], generations: Generations) -> None:
        """Takes over the shared cache's purges of `scopes`, without waiting for the disk."""
        with self._notes:
            known = self._purges.generations(repository, scopes)
            for scope in scopes:
                if scope in generations and generations[scope] != known.get(scope):
                    self._hide(repository, scope, generations[scope])
                elif scope not in generations and scope in known and (last := self._purges.latest(repository, scope)):
                    # The server was replaced, or is a replica that lags. It may serve what this purge removed.
                    self._purges.record(repository, scope, last.model_copy(update={"generation": ""}))

    def claim(self, access: CacheAccess, *, announce: bool = False) -> None:
        """The first repository to use a name gets what is stored under it. For any later one, that is purged.

        `announce` gives that purge a generation, for the server whose clients must follow.
        """
        name, claimant = access.repository, access.repository_id
        if claimant is None or self._purges.owner(name) == claimant:
            return
        with self._notes:
            if self._purges.owner(name) not in (None, claimant):
                known = self._purges.generations(name, (ALL_SCOPES,)).get(ALL_SCOPES, "")
                self._hide(name, ALL_SCOPES, secrets.token_hex(8) if announce else known)
            self._purges.set_owner(name, claimant)

    def note_unsent(self, access: CacheAccess, key: str, is_unsent: bool) -> None:
        """Whether the shared cache has yet to get this entry of the scope that `access` writes."""
        with self._notes:
            self._unsent[_address(access.repository, str(access.write), key)] = key if is_unsent else None

    def unsent(self, access: CacheAccess, start: int) -> list[tuple[int, str]]:
        """The numbers and keys of the next batch of those, from the number `start` on, as of the last `maintain`."""
        scope = access.write
        if scope is None or (first := self._purges.first_visible(access, scope)) is None:
            return []
        with self._maintaining, self._noticing_damage():
            return self._index.unsent(access.repository, scope, max(start, first))

    def find(self, access: CacheAccess, key: str) -> IndexRecord | None:
        for scope in access.read:
            address = _address(access.repository, scope, key)
            try:
                record = self._unindexed.get(address) or self._index.find(address)
            except sqlite3.Error:
                with self._noticing_damage():
                    raise
            if record is None or record.number in self._broken:
                continue
            first = self._purges.first_visible(access, scope)
            if first is None or record.number < first:
                continue
            # Only a scope's writers keep its entries fresh. Otherwise a reader could choose what gets evicted.
            if scope == access.write and self._clock() - record.used >= USE_RESOLUTION_SECONDS:
                with self._notes:
                    if len(self._used) < _MAX_NOTED_USES:
                        self._used.add(record.number)
            return record
        return None

    def is_present(self, record: IndexRecord) -> bool:
        if record.content is not None:
            return self._checked(record, record.content) is not None
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self._directory.path(record.number)).st_size == record.size:
                return True
        self._forget(record)
        return False

    def read(self, record: IndexRecord, flags: int = 0) -> Entry | None:
        """`flags` go to preadv. With RWF_NOWAIT, OSError means that the caller should ask again without."""
        if record.content is not None:
            return self._checked(record, record.content)
        path = self._directory.path(record.number)
        if record.size > SMALL_BYTES:
            return LargeEntry(path, record.size) if self.is_present(record) else None
        try:
            file = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            self._forget(record)
            return None
        try:
            return self._checked(record, _read_whole(file, record.size, flags))
        finally:
            os.close(file)

    def begin(self, access: CacheAccess, key: str, size: int, copy_of: str | None = None) -> Upload | None:
        """None if there is no room for the entry, or no right to write it.

        `copy_of` is a scope that `access` only reads, from which the shared cache has served the entry. Such a copy
        takes only free room and is the first to go, so whoever asked for it evicts nothing.
        """
        scope = copy_of or access.write
        if scope is None:
            return None
        trusted = filled_by_trusted_jobs(scope)
        charged = charge(size)
        with self._notes:
            if self._purges.first_visible(access, scope) is None or not self._has_room(trusted, charged, not copy_of):
                return None
            purges = self._purges_so_far(access.repository, scope)
            self._arriving[trusted] += charged
            self._open_uploads[trusted] += 1
            self._free_bytes -= charged
            if not copy_of:
                self._grown.add(trusted)

        def publish(draft: str | bytes, checksum: bytes) -> None:
            address = _address(access.repository, scope, key)
            with self._notes:
                content = draft if isinstance(draft, bytes) else None
                used = NEVER_USED if copy_of else int(self._clock())
                record = IndexRecord(self._next_number, size, checksum, used, content)
                if self._purges_so_far(access.repository, scope) != purges:  # it began before a purge, so it goes too
                    if isinstance(draft, str):
                        os.unlink(draft)
                    return
                if isinstance(draft, str):
                    self._directory.adopt(draft, record.number)
                self._next_number += 1
                self._added.append(Addition(address, access.repository, scope, record))
                self._unindexed[address] = record
                self._uncounted[trusted] = _sum(self._uncounted[trusted], StorageUsage(charged, 1))

        def release() -> None:
            with self._notes:
                self._arriving[trusted] -= charged
                self._open_uploads[trusted] -= 1
                if not copy_of:
                    self._grown.add(trusted)

        # What waits in memory will take a page in the index's log, and another in the index.
        spare_bytes = self._limits.spare_bytes + 2 * BLOCK_BYTES * len(self._unindexed)
        if size <= TINY_BYTES:
            return TinyUpload(self._directory, size, spare_bytes, publish, release)
        return FileUpload(self._directory, size, spare_bytes, publish, release, sync=size > SMALL_BYTES)

    @property
    def is_behind(self) -> bool:
        """Writers should `settle` before they add more."""
        return len(self._added) >= BATCH

    @property
    def is_short_of_disk(self) -> bool:
        """Then a writer should `settle` between `begin` and its first write, which may make room."""
        return self._free_bytes < 2 * self._limits.spare_bytes

    def settle(self) -> None:
        while self.maintain():
            pass

    def maintain(self) -> bool:
        """Commits the notes, and evicts or purges one batch. True if there is more to remove."""
        with self._maintaining, self._noticing_damage():
            try:
                self._save_purges()
                self._commit_notes()
            finally:  # on a full disk, only this lets the rest work again
                more = self._make_room()
            if self._has_discarded:
                self._has_discarded = self._directory.remove_some_discarded()
            return more or bool(self._deletions)

    def _open_purges(self) -> PurgeLog:
        try:
            return PurgeLog(self._directory.purges)
        except ValueError:
            self._directory.mark_damaged()
            self._directory.purges.unlink()
            raise StoreUnavailable("is damaged and will be emptied (its record of purges cannot be read)") from None

    def _hide(self, repository: str, scope: str, generation: str) -> _Deletion:
        deletion = _Deletion(repository, scope, self._next_number)
        self._purges.record(repository, scope, Purge(generation=generation, below=deletion.below, is_deleted=False))
        self._purge_counts[repository, scope] += 1
        others = [d for d in self._deletions if (d.repository, d.scope) != (repository, scope)]
        self._deletions = [*others, deletion]
        return deletion

    def _purges_so_far(self, repository: str, scope: str) -> int:
        counts = self._purge_counts
        return counts[repository, scope] + counts[repository, ALL_SCOPES] if counts else 0

    def _save_purges(self) -> None:
        if not self._purges.is_saved:
            with self._notes:
                snapshot = self._purges.snapshot()
            self._purges.save(snapshot)

    def _delete_some(self, deletion: _Deletion) -> None:
        repository, scope = deletion.repository, None if deletion.scope == ALL_SCOPES else deletion.scope
        batch = self._index.batch_after(deletion.start) if self._index.holds(repository, scope) else None
        stop = min(batch.stop, deletion.below) if batch else deletion.below
        if batch:
            deletion.removed = _sum(deletion.removed, self._index.purge(repository, scope, range(batch.start, stop)))
        deletion.start = stop
        if stop == deletion.below:
            with self._notes:
                self._deletions = [other for other in self._deletions if other is not deletion]
                last = self._purges.latest(repository, deletion.scope)
                if last and last.below == stop:
                    self._purges.record(repository, deletion.scope, last.model_copy(update={"is_deleted": True}))

    def _has_room(self, trusted: bool, charged: int, may_evict: bool) -> bool:
        quota, needed = self._limits.quota(trusted), StorageUsage(self._arriving[trusted] + charged, 1)
        if may_evict:
            return needed.bytes <= quota.bytes
        total = _sum(
            needed, self._stored[trusted], self._uncounted[trusted], StorageUsage(0, self._open_uploads[trusted])
        )
        return total.bytes <= quota.bytes and total.files <= quota.files

    def _commit_notes(self) -> None:
        with self._notes:
            added, self._added = self._added, []
            used, self._used = self._used, set()
            unsent, self._unsent = self._unsent, {}
            broken = set(self._broken)
            deletion = self._deletions[0] if self._deletions else None  # all that it hides is in `added` by now
            self._grown |= {filled_by_trusted_jobs(new.scope) for new in added if new.record.used != NEVER_USED}
        if not (added or used or broken or unsent or deletion):
            return
        try:
            self._commit(added, used, broken, unsent)
            if deletion:
                self._delete_some(deletion)
            self._empty_trash()
        finally:
            self._count(added)

    def _commit(self, added: list[Addition], used: set[int], broken: set[int], unsent: dict[bytes, str | None]) -> None:
        try:
            self._index.update(added, used, broken, unsent, int(self._clock()))
        except sqlite3.Error:
            self._directory.remove((addition.record.number for addition in added), self._next_number)
            raise
        finally:
            with self._notes:
                self._broken -= broken
                for addition in added:
                    if self._unindexed.get(addition.address) is addition.record:
                        del self._unindexed[addition.address]

    def _make_room(self) -> bool:
        """Only a write evicts. So a job that fills the disk from outside removes no trusted entry by that alone."""
        self._fit_limits()
        with self._notes:
            grown, self._grown = self._grown, set()
            arriving = dict(self._arriving)
        # The limits may have shrunk, and untrusted entries then hold room that trusted ones are owed.
        unfinished = {trusted for trusted in (False, True) if trusted in grown or True in grown}
        try:
            unfinished = {trusted for trusted in unfinished if self._evict(trusted, arriving[trusted])}
        finally:
            with self._notes:
                self._grown |= unfinished
        return bool(unfinished)

    def _evict(self, trusted: bool, arriving_bytes: int) -> bool:
        """True if one batch was not enough."""
        if max(excess := self._excess(trusted, arriving_bytes)) <= 0:
            return False
        victims = self._index.victims(trusted, excess, int(self._clock()))
        if not victims:
            return False
        try:
            self._index.evict(victims)
        except sqlite3.OperationalError:  # a full disk has no room even to note this, until their files are gone
            self._directory.remove((victim.number for victim in victims), self._next_number)
            self._index.evict(victims)
        self._empty_trash()
        self._count([])
        return max(self._excess(trusted, arriving_bytes)) > 0

    def _excess(self, trusted: bool, arriving_bytes: int) -> StorageUsage:
        stored, quota = self._stored[trusted], self._limits.quota(trusted)
        return StorageUsage(stored.bytes + arriving_bytes - quota.bytes, stored.files - quota.files)

    def _empty_trash(self) -> None:
        if numbers := self._index.trash():
            self._directory.remove(numbers, self._next_number)
            self._index.clear_trash()

    def _fit_limits(self) -> None:
        """Again and again, because something else may fill the disk or leave it."""
        indexed = self._index.on_disk(self._usage)
        with self._notes:  # with the disk's figures, or a write in between would look like another program's
            disk = os.statvfs(self._directory.root)
            under_way = StorageUsage(sum(self._arriving.values()), sum(self._open_uploads.values()))
            own = _sum(indexed, under_way, *self._uncounted.values())
            self._free_bytes = disk.f_bavail * disk.f_frsize - under_way.bytes  # until the next look, an estimate
        self._limits = self._wanted_limits.fitted(own, disk)

    def _count(self, added: list[Addition]) -> None:
        stored = {trusted: self._index.usage(trusted) for trusted in (True, False)}
        with self._notes:
            self._stored, self._usage = stored, _sum(*stored.values())
            for addition in added:
                trusted = filled_by_trusted_jobs(addition.scope)
                self._uncounted[trusted] = _sum(
                    self._uncounted[trusted], StorageUsage(-charge(addition.record.size), -1)
                )

    def _checked(self, record: IndexRecord, content: bytes) -> bytes | None:
        if xxhash.xxh3_64_digest(content) == record.checksum:
            return content
        self._forget(record)
        return None

    def _forget(self, record: IndexRecord) -> None:
        with self._notes:
            self._broken.add(record.number)

    @contextlib.contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if is_damage(error):
                self._directory.mark_damaged()
            raise


def _sum(*usages: StorageUsage) -> StorageUsage:
    size = files = 0
    for usage in usages:
        size += usage.bytes
        files += usage.files
    return StorageUsage(size, files)


def _address(repository: str, scope: str, key: str) -> bytes:
    return hashlib.sha256(f"{repository}\0{scope}\0{key}".encode()).digest()


def _read_whole(file: int, size: int, flags: int) -> bytes:
    # Only preadv takes flags, and only pread makes `bytes` without a copy. A second call is cheaper than a long copy.
    tail = bytearray(size if size <= _CHEAP_TO_COPY else 1)
    if os.preadv(file, [tail], size - len(tail), flags) < len(tail) and flags:
        raise BlockingIOError
    return bytes(tail) if len(tail) == size else os.pread(file, size, 0)
