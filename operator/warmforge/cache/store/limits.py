"""How much a store may hold, and how that is split between trusted and untrusted entries."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

BLOCK_BYTES = 4096
UNTRUSTED_SHARE = 0.25


class StorageUsage(NamedTuple):
    bytes: int
    files: int


NO_USAGE = StorageUsage(0, 0)


def total_usage(*usages: StorageUsage) -> StorageUsage:
    size = files = 0
    for usage in usages:
        size += usage.bytes
        files += usage.files
    return StorageUsage(size, files)


def size_on_disk(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def charge(size: int) -> int:
    """The bytes that an entry counts for in its quota. Even an empty entry takes room in the index."""
    return size_on_disk(max(size, 1))


@dataclass(frozen=True)
class StoreLimits:
    bytes: int
    files: int = 5_000_000

    @property
    def spare_bytes(self) -> int:
        """Free disk space that uploads must leave, because even an eviction has to write to the index."""
        return min(self.bytes // 50, 256 << 20)

    def quota(self, trusted: bool) -> StorageUsage:
        """The trusted and the untrusted quota are fixed parts, so a write to one never evicts from the other."""
        share = 1 - UNTRUSTED_SHARE if trusted else UNTRUSTED_SHARE
        return StorageUsage(int(self.bytes * share), int(self.files * share))

    def fitted(self, stored: StorageUsage, disk: os.statvfs_result) -> "StoreLimits":
        """These limits, lowered to what the file system can hold, so that eviction starts before the disk is full."""
        room = int((stored.bytes + disk.f_bavail * disk.f_frsize) * 0.95)
        counts_inodes = disk.f_files > 0
        inodes = int((stored.files + disk.f_favail) * 0.9) if counts_inodes else self.files
        return replace(self, bytes=min(self.bytes, room), files=min(self.files, inodes))
