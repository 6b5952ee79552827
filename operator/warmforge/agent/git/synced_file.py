"""Writes a large file without piling up unwritten pages, which count against the agent's memory."""

import os
from pathlib import Path

_SYNC_EVERY_BYTES = 64 << 20


class SyncedFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("xb")
        os.fchmod(self._file.fileno(), 0o644)  # the job is another user
        self.size = self._synced = 0

    def write(self, content: bytes) -> None:
        self.size += self._file.write(content)
        if self.size - self._synced >= _SYNC_EVERY_BYTES:
            os.fdatasync(self._file.fileno())
            self._synced = self.size

    def close(self) -> None:
        self._file.close()
