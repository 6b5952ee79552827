"""Safe access to a folder that the job can change at any moment, for example by swapping in a link to the pod's token.

Each path component is opened relative to its parent's descriptor, and links are refused. No file is opened for reading
until it is known to be a regular file.
"""

import contextlib
import errno
import itertools
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from warmforge.cache.downloads.manifest import MAX_FILES, File, is_plain_path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PARTIAL_PREFIX = ".warmforge-"
_MAX_NAMES = 10 * MAX_FILES  # pip makes several folders for each file
_SYNC_EVERY_BYTES = 32 << 20  # unwritten pages count against the agent's memory


class FileStat(NamedTuple):
    """The part of a file's status that shows, without reading the file, whether it was changed or read."""

    inode: int
    size: int
    modified: int
    accessed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileStat":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_atime_ns)


class JobFolder:
    def __init__(self, root: Path) -> None:
        """The job cannot replace the parent of `root`, which is a mount point."""
        self._root = root

    def exists(self) -> bool:
        return os.path.lexists(self._root)

    def shows_reads(self) -> bool:
        """Whether reading a file changes its access time."""
        return not os.statvfs(self._root.parent).f_flag & os.ST_NOATIME

    def files(self, only: tuple[str, ...] = ()) -> Iterator[tuple[str, FileStat | None]]:
        """Each regular file, and with None each unreadable path. `only` limits the walk to these top-level names."""
        try:
            root = os.open(self._root, _FOLDER)
        except FileNotFoundError:
            return
        yield from _walk(root, "", only, itertools.count())

    def open(self, path: str) -> BinaryIO:
        parent, name = self.enter(path, create=False)
        try:
            handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
        finally:
            os.close(parent)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise OSError(errno.EINVAL, "not a plain file")
            # Through /proc, this opens the file that was checked, even if the job has replaced its name since.
            # O_NONBLOCK keeps the open from waiting for a file lease that the job holds.
            return os.fdopen(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK), "rb")
        finally:
            os.close(handle)

    def enter(self, path: str, create: bool) -> tuple[int, str]:
        """Returns a descriptor of the folder that holds `path`, which the caller must close, and the file's name."""
        if not is_plain_path(path):
            raise OSError(errno.EINVAL, "not a plain path")
        *folders, name = path.split("/")
        descriptor = os.open(self._root, _FOLDER)
        for folder in folders:
            parent = descriptor
            try:
                descriptor = _step(parent, folder, create)
            finally:
                os.close(parent)
        return descriptor, name


class StoredContent:
    """The bytes to store for an open file: the whole file, unless `reframe` is called. Always `close` it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        status = os.fstat(file.fileno())
        self.is_executable = bool(status.st_mode & 0o100)
        self._version = status.st_size, status.st_mtime_ns
        self.reframe(0, status.st_size, b"", b"")

    def reframe(self, start: int, end: int, before: bytes, after: bytes) -> None:
        """Makes the content `before`, then the file's bytes from `start` to `end`, then `after`."""
        self._start, self._length, self._before, self._after = start, end - start, before, after
        self.size = len(before) + self._length + len(after)

    def read(self, offset: int, length: int) -> bytes:
        """Raises OSError if the file has changed since it was opened."""
        head = self._before[offset : offset + length]
        inside = max(offset - len(self._before), 0)
        wanted = max(min(length - len(head), self._length - inside), 0)
        middle = os.pread(self._file.fileno(), wanted, self._start + inside)
        status = os.fstat(self._file.fileno())
        if len(middle) != wanted or (status.st_size, status.st_mtime_ns) != self._version:
            raise OSError("still being written")
        return head + middle + self._after[max(inside - self._length, 0) :][: length - len(head) - wanted]

    def close(self) -> None:
        self._file.close()


class PartialFile:
    """A file that gets its real name only in `finish`. It is created at the first write. Always `close` it."""

    def __init__(self, folder: JobFolder, path: str) -> None:
        self._folder, self._path = folder, path
        self._partial_name = _PARTIAL_PREFIX + secrets.token_hex(8)
        self._resources = contextlib.ExitStack()
        self._opened: tuple[int, str, BinaryIO] | None = None
        self._unsynced = 0

    def write(self, content: bytes) -> None:
        _, _, output = self._open()
        output.write(content)
        output.flush()
        self._unsynced += len(content)
        if self._unsynced >= _SYNC_EVERY_BYTES:
            os.fdatasync(output.fileno())
            self._unsynced = 0

    def finish(self, rest: bytes, file: File) -> FileStat:
        self.write(rest)
        parent, name, output = self._open()
        os.fchmod(output.fileno(), 0o777 if file.executable else 0o666)  # the job is another user
        os.utime(output.fileno(), (file.saved - 1, file.saved))  # under relatime, a read now updates atime
        stamp = FileStat.of(os.fstat(output.fileno()))
        if stamp.size != file.size:
            raise OSError(errno.EINVAL, "a file's size is not the listed one")
        os.rename(self._partial_name, name, src_dir_fd=parent, dst_dir_fd=parent)
        self._partial_name = ""
        self.close()
        return stamp

    def close(self) -> None:
        with contextlib.suppress(OSError), self._resources:
            if self._opened and self._partial_name:
                os.unlink(self._partial_name, dir_fd=self._opened[0])
        self._opened = None

    def _open(self) -> tuple[int, str, BinaryIO]:
        if self._opened is None:
            parent, name = self._folder.enter(self._path, create=True)
            self._resources.callback(os.close, parent)
            descriptor = os.open(self._partial_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            self._opened = parent, name, self._resources.enter_context(os.fdopen(descriptor, "wb"))
        return self._opened


def _step(parent: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _FOLDER, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, 0o2777)
    return descriptor


def _walk(
    folder: int, prefix: str, only: tuple[str, ...], seen: Iterator[int]
) -> Iterator[tuple[str, FileStat | None]]:
    """Closes `folder`."""
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if next(seen) >= _MAX_NAMES:
                    return
                path = prefix + entry.name
                if (
                    (only and entry.name not in only)
                    or entry.name.startswith(_PARTIAL_PREFIX)
                    or not is_plain_path(path)
                ):
                    continue
                try:
                    if entry.is_dir(follow_symlinks=False):
                        yield from _walk(os.open(entry.name, _FOLDER, dir_fd=folder), f"{path}/", (), seen)
                    elif stat.S_ISREG((status := entry.stat(follow_symlinks=False)).st_mode):
                        yield path, FileStat.of(status)
                except OSError:
                    yield path, None
    finally:
        os.close(folder)
