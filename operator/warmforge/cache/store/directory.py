"""A store's directory: its format marker, its lock, and the files that hold entries.

Files are numbered in the order of their arrival, and never change. So the files that a crash kept out of the index are
exactly those past the index's last number, and finding them needs no full scan.
"""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from warmforge.cache.store.durable import write_durably

FORMAT = b"warmforge-cache 1\n"
FOLDER_BITS = 10


class StoreUnavailable(Exception):
    """The message completes the sentence "The volume ..."."""


class StoreDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.index = root / "index.sqlite"
        self.purges = root / "purges-v1.json"
        self._objects = root / "objects"
        self._incoming = root / "incoming"
        self._discarded = root / "discarded"
        self._damaged = root / "damaged"
        self._lock: int | None = None
        self.was_damaged = False

    def acquire(self) -> None:
        self._check_format()  # first, so that a folder of an unknown format does not even get a lock file
        self.root.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.root / "lock", os.O_RDWR | os.O_CREAT, 0o660)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreUnavailable("is in use by another process") from None
        if not self._check_format():
            write_durably(self.root / "format", FORMAT)
        self.was_damaged = self._damaged.exists()
        if self.was_damaged or not self.index.exists():
            self._start_over()
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(exist_ok=True)
        self._objects.mkdir(exist_ok=True)

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def mark_damaged(self) -> None:
        """Makes the next `acquire` start with an empty store."""
        with contextlib.suppress(OSError):
            self._damaged.touch()

    def path(self, number: int) -> str:
        return f"{self._objects}/{number >> FOLDER_BITS:x}/{number:x}"

    def new_draft(self) -> tuple[int, str]:
        return tempfile.mkstemp(dir=self._incoming)

    def adopt(self, draft: str, number: int) -> None:
        path = self.path(number)
        try:
            os.rename(draft, path)
        except FileNotFoundError:
            os.mkdir(os.path.dirname(path))
            os.rename(draft, path)

    def remove(self, numbers: Iterable[int], next_number: int) -> None:
        folders = set()
        for number in numbers:
            folders.add(number >> FOLDER_BITS)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path(number))
        for folder in folders:
            if folder < next_number >> FOLDER_BITS:
                with contextlib.suppress(OSError):  # most are not empty
                    os.rmdir(f"{self._objects}/{folder:x}")

    def remove_unindexed(self, next_number: int) -> int:
        """Deletes the files that a crash kept out of the index. Returns a number that no file has had."""
        orphans = [
            number
            for folder in _numbers_in(self._objects)
            if folder >= next_number >> FOLDER_BITS
            for number in _numbers_in(self._objects / f"{folder:x}")
            if number >= next_number
        ]
        unused = max(orphans, default=next_number - 1) + 1
        self.remove(orphans, unused)
        return unused

    def remove_some_discarded(self) -> bool:
        """Deletes one of the folders that were set aside when a damaged store was emptied. False once none is left."""
        for folder, subfolders, _ in os.walk(self._discarded):
            if not subfolders:
                shutil.rmtree(folder)
                return True
        return False

    def _check_format(self) -> bool:
        """False if there is no store here yet."""
        try:
            with (self.root / "format").open("rb") as file:
                found = file.read(64)
        except FileNotFoundError:
            if any(path.exists() for path in (self.index, self._objects, self._incoming, self._discarded)):
                raise StoreUnavailable("holds files that are not a Warmforge cache") from None
            return False
        if found != FORMAT:
            name = found.decode(errors="replace").strip()
            raise StoreUnavailable(f"has the format {name!r}, which this version does not know")
        return True

    def _start_over(self) -> None:
        if self._objects.exists():
            self._discarded.mkdir(exist_ok=True)
            self._objects.rename(tempfile.mkdtemp(dir=self._discarded))
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.index}{suffix}").unlink(missing_ok=True)
        self._damaged.unlink(missing_ok=True)


def _numbers_in(folder: Path) -> list[int]:
    return [int(name, 16) for name in os.listdir(folder) if not name.strip("0123456789abcdef")]
