"""An entry on the job's disk: one file, or one folder. It appears and disappears whole."""

import contextlib
import glob
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warmforge.agent.kernels.fingerprint import FileVersion
from warmforge.agent.kernels.lists import is_plain_name


class DiskEntry(NamedTuple):
    files: tuple[FileVersion, ...]
    read: int  # when one of the files was first read, if restoring had set that time to 0

    @classmethod
    def at(cls, path: str) -> "DiskEntry | None":
        """None unless it consists of plain files of this user."""
        try:
            below = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
            statuses = {name: os.lstat(name) for name in sorted(below) or [path]}
        except OSError:
            return None
        if not all(stat.S_ISREG(status.st_mode) and status.st_uid == os.getuid() for status in statuses.values()):
            return None
        read = min((status.st_atime_ns for status in statuses.values() if status.st_atime_ns), default=0)
        return cls(tuple(FileVersion.of(*item) for item in statuses.items()), read)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def written(self) -> int:
        return max(file.changed for file in self.files)


def find_entries(folder: str, patterns: Iterable[str]) -> dict[str, DiskEntry]:
    names = (name for pattern in patterns for name in glob.iglob(pattern, root_dir=folder) if is_plain_name(name))
    return {name: entry for name in names if (entry := DiskEntry.at(f"{folder}/{name}"))}


@contextlib.contextmanager
def staging_folder(folder: str) -> Iterator[str]:
    """Beside the cache's folder, so that the job may empty or list that one at any moment."""
    os.makedirs(parent := os.path.dirname(folder), exist_ok=True)
    staging = tempfile.mkdtemp(prefix=".warmforge-", dir=parent)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def place(staged: str, path: str) -> None:
    """Raises OSError if the framework has made the entry meanwhile."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.isdir(staged):
        os.rename(staged, path)  # replaces only an empty folder
    else:
        os.link(staged, path)
        os.unlink(staged)


def remove(folder: str, names: Iterable[str]) -> None:
    """Moves all out of sight first, which is quicker than deleting."""
    with staging_folder(folder) as staging:
        for number, name in enumerate(names):
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{folder}/{name}", f"{staging}/{number}")
