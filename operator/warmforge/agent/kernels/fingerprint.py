"""What a cache's entries depend on, gathered in two passes.

The first pass only looks at the files' status. It is quick enough to tell, while a process imports its framework,
whether anything has changed. The second reads the files that steps wrote, and gives the same digest in any job that
installed the same.
"""

import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

_MAX_NAMES = 500_000
_too_large: set[str] = set()  # folders that took seconds to give up on, such as one with a link to a data set


class NotKept(Exception):
    """This job can have no cache of some kind. The message says why, for the job's log."""


class FileVersion(NamedTuple):
    path: str
    size: int
    modified: int
    changed: int  # no program can set this time, so it shows whether a step wrote the file

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> "FileVersion":
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def walk(
    folder: str, endings: tuple[str, ...] = ("",), skips: Callable[[str], bool] = "".__eq__
) -> Iterator[FileVersion]:
    """The files below a folder, through links too. `skips` is asked about each subfolder's name."""
    pending, seen, names = [folder], set(), 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            some = itertools.islice(entries, _MAX_NAMES + 1)
            for entry in sorted(some, key=lambda entry: entry.name):  # for the same path to a linked folder
                if (names := names + 1) > _MAX_NAMES or folder in _too_large:
                    _too_large.add(folder)
                    raise NotKept(f"{folder} has too many files to check")
                with contextlib.suppress(OSError):
                    if entry.is_dir():
                        if entry.name == "__pycache__" or skips(entry.name):
                            continue
                        if (place := (entry.stat().st_dev, entry.stat().st_ino)) not in seen:
                            seen.add(place)
                            pending.append(entry.path)
                    elif entry.name.endswith(endings) and entry.is_file():
                        yield FileVersion.of(entry.path, entry.stat())


class Fingerprint:
    def __init__(self, pod_start: int) -> None:
        self.pod_start = pod_start
        self._facts: set[tuple[Hashable, ...]] = set()
        self._unread: dict[FileVersion, str | None] = {}

    def add(self, *facts: Hashable) -> None:
        self._facts.add(facts)

    def add_all(self, other: "Fingerprint") -> None:
        self._facts |= other._facts
        self._unread |= other._unread

    def add_file(self, file: FileVersion, required: str | None = None) -> None:
        """If a step wrote the file, it must have the SHA-256 `required`, where one is given."""
        if file.changed < self.pod_start:
            self.add(file.path, file.size, file.modified)  # the image's digest does not cover a mounted volume
        else:
            self._unread[file] = required

    def add_tree(self, folder: str) -> None:
        for file in walk(folder):
            self.add_file(file)

    def add_program(self, name: str, environment: Mapping[str, str], ignored: str) -> str:
        """Adds each program of that name on PATH, since one may run the next. Returns the first one's real path."""
        folders = [""] if "/" in name else environment.get("PATH", os.defpath).split(":")
        paths = (os.path.realpath(os.path.join(folder, name)) for folder in folders)
        found = [path for path in dict.fromkeys(paths) if os.path.isfile(path) and not path.startswith(ignored)]
        self.add(name, *found)
        for path in found:
            self.add_file(FileVersion.of(path, os.stat(path)))
        return found[0] if found else ""

    def stamp(self) -> int:
        """Equal within one job while nothing has changed."""
        return hash((frozenset(self._facts), frozenset(self._unread)))

    def digest(self) -> str:
        facts = set(map(repr, self._facts))
        for file, required in self._unread.items():
            content = _sha256(file)
            if required not in (None, content):
                raise NotKept(f"a step changed {file.path}")
            facts.add(repr((file.path, content)))
        return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()


@functools.lru_cache(maxsize=50_000)
def _sha256(file: FileVersion) -> str:
    with open(file.path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
