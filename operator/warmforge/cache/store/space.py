"""Keeps count of the room that a store's entries and unfinished uploads take, in each of its two quotas."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from warmforge.cache.store.index import Addition, Index
from warmforge.cache.store.limits import NO_USAGE, StorageUsage, StoreLimits, charge, total_usage
from warmforge.protocol.scopes import filled_by_trusted_jobs


class SpaceAccount:
    """`trusted` picks the quota, and is the key of each dictionary here.

    `recount` and `fit_limits` read the index and take the store's lock themselves. For the methods that an upload
    calls, from `has_room` to `release`, the caller holds the lock.
    """

    def __init__(self, root: Path, index: Index, limits: StoreLimits, lock: threading.Lock) -> None:
        self._root = root
        self._index = index
        self._wanted_limits = limits
        self._lock = lock
        self._arriving_bytes = {True: 0, False: 0}  # reserved for unfinished uploads
        self._open_uploads = {True: 0, False: 0}
        self._unindexed = {True: NO_USAGE, False: NO_USAGE}  # finished uploads that `_indexed` does not count yet
        self.grown: set[bool] = set()  # the quotas written to since the last eviction; guarded by the lock
        self.recount()
        self.fit_limits()

    def has_room(self, trusted: bool, charged: int, *, may_evict: bool) -> bool:
        quota, needed = self.limits.quota(trusted), StorageUsage(self._arriving_bytes[trusted] + charged, 1)
        if may_evict:
            return needed.bytes <= quota.bytes
        open_uploads = StorageUsage(0, self._open_uploads[trusted])
        total = total_usage(needed, self._indexed[trusted], self._unindexed[trusted], open_uploads)
        return total.bytes <= quota.bytes and total.files <= quota.files

    def reserve(self, trusted: bool, charged: int, *, may_evict: bool) -> None:
        self._arriving_bytes[trusted] += charged
        self._open_uploads[trusted] += 1
        self.free_bytes -= charged
        if may_evict:
            self.grown.add(trusted)

    def note_published(self, trusted: bool, charged: int) -> None:
        size, files = self._unindexed[trusted]
        self._unindexed[trusted] = StorageUsage(size + charged, files + 1)

    def release(self, trusted: bool, charged: int, *, may_evict: bool) -> None:
        """Ends a reservation, whether or not the upload was published."""
        self._arriving_bytes[trusted] -= charged
        self._open_uploads[trusted] -= 1
        if may_evict:
            self.grown.add(trusted)

    def take_grown(self) -> tuple[set[bool], dict[bool, int]]:
        """The quotas that have grown since the last call, and the bytes that uploads have reserved in each quota."""
        with self._lock:
            grown, self.grown = self.grown, set()
            return grown, dict(self._arriving_bytes)

    def excess(self, trusted: bool, arriving_bytes: int) -> StorageUsage:
        stored, quota = self._indexed[trusted], self.limits.quota(trusted)
        return StorageUsage(stored.bytes + arriving_bytes - quota.bytes, stored.files - quota.files)

    def recount(self, committed: Iterable[Addition] = ()) -> None:
        """Reads the usage from the index. `committed` are the entries that the index has just taken, or failed to."""
        indexed = {trusted: self._index.usage(trusted) for trusted in (True, False)}
        charges: dict[bool, list[int]] = {True: [], False: []}
        for addition in committed:
            charges[filled_by_trusted_jobs(addition.scope)].append(charge(addition.record.size))
        with self._lock:
            self._indexed, self.usage = indexed, total_usage(*indexed.values())
            for trusted, each in charges.items():
                self._unindexed[trusted] = total_usage(self._unindexed[trusted], StorageUsage(-sum(each), -len(each)))

    def fit_limits(self) -> None:
        """Lowers `limits` to what the disk can hold now. Another program may fill the disk, or free it, at any time."""
        indexed = self._index.on_disk(self.usage)
        with self._lock:  # also around statvfs, or an upload in between would look like another program's files
            disk = os.statvfs(self._root)
            under_way = StorageUsage(sum(self._arriving_bytes.values()), sum(self._open_uploads.values()))
            own = total_usage(indexed, under_way, *self._unindexed.values())
            self.free_bytes: int = disk.f_bavail * disk.f_frsize - under_way.bytes  # `reserve` keeps it roughly right
        self.limits: StoreLimits = self._wanted_limits.fitted(own, disk)
