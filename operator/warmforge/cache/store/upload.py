"""One entry on its way into a store."""

import contextlib
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import BinaryIO

import xxhash

from warmforge.cache.store.directory import StoreDirectory

# Unwritten pages count against the container's memory, and a single sync at the end could outlast a client's patience.
_SYNC_EVERY_BYTES = 32 << 20

Publish = Callable[[str | bytes, bytes], None]  # takes a temporary file's path or the content, and the checksum


class Upload(ABC):
    """The entry becomes visible at `commit`. Always `close` an upload. Creating one does not touch the disk."""

    def __init__(
        self, directory: StoreDirectory, size: int, spare_bytes: int, publish: Publish, release: Callable[[], None]
    ) -> None:
        self._directory = directory
        self._missing = size
        self._spare_bytes = spare_bytes
        self._publish = publish
        self._release: Callable[[], None] | None = release
        self._checksum = xxhash.xxh3_64()

    def write(self, data: bytes) -> None:
        disk = os.statvfs(self._directory.root)
        if disk.f_bavail * disk.f_frsize - len(data) < self._spare_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._append(data)
        self._checksum.update(data)
        self._missing -= len(data)

    def commit(self) -> None:
        if self._missing:
            raise ValueError("the upload's length is not the announced one")
        self._hand_over(self._checksum.digest())
        self.close()

    def close(self) -> None:
        if self._release is not None:
            self._release()
            self._release = None

    @abstractmethod
    def _append(self, data: bytes) -> None: ...

    @abstractmethod
    def _hand_over(self, checksum: bytes) -> None: ...


class TinyUpload(Upload):
    """The content stays in memory until the index takes it, so no method waits for the disk."""

    _content = b""

    def _append(self, data: bytes) -> None:
        self._content += data

    def _hand_over(self, checksum: bytes) -> None:
        self._publish(self._content, checksum)


class FileUpload(Upload):
    def __init__(
        self,
        directory: StoreDirectory,
        size: int,
        spare_bytes: int,
        publish: Publish,
        release: Callable[[], None],
        *,
        sync: bool,
    ) -> None:
        super().__init__(directory, size, spare_bytes, publish, release)
        self._sync = sync
        self._unsynced = 0
        self._file: BinaryIO | None = None
        self._draft = ""

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._draft:
            with contextlib.suppress(OSError):
                os.unlink(self._draft)
            self._draft = ""
        super().close()

    def _append(self, data: bytes) -> None:
        file = self._open()
        file.write(data)
        file.flush()
        self._unsynced += len(data)
        if self._unsynced >= _SYNC_EVERY_BYTES:
            os.fsync(file.fileno())
            self._unsynced = 0

    def _hand_over(self, checksum: bytes) -> None:
        file = self._open()
        if self._sync:
            os.fsync(file.fileno())
        file.close()
        self._publish(self._draft, checksum)
        self._draft = ""

    def _open(self) -> BinaryIO:
        if self._file is None:
            descriptor, self._draft = self._directory.new_draft()
            self._file = os.fdopen(descriptor, "wb")
        return self._file
