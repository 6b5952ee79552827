"""Hashes of text and files, and the check that no file changed during a compile."""

import os
import time

from xxhash import xxh3_128

_CHUNK_BYTES = 1 << 20
_SECOND = 10**9
_CLOCK_REALTIME_COARSE = 5  # the clock that Linux takes file times from


def hash_of(*parts: str | bytes) -> str:
    state = xxh3_128()
    for part in parts:
        data = os.fsencode(part) if isinstance(part, str) else part
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.hexdigest()


def signature(status: os.stat_result) -> str:
    """Changes whenever the file does. A program can set a file's modification time, but not its change time."""
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class InputFiles:
    """Reads a compile's inputs, and remembers the state in which it found each."""

    def __init__(self) -> None:
        self._began = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self._seen: dict[str, os.stat_result] = {}

    def digest(self, path: str) -> str:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = self._seen[path] = os.fstat(descriptor)
            state = xxh3_128()
            for _ in range(0, status.st_size, _CHUNK_BYTES):
                state.update(os.read(descriptor, min(status.st_size, _CHUNK_BYTES)))
            return state.hexdigest()
        finally:
            os.close(descriptor)

    def read(self, path: str) -> tuple[bytes, str]:
        """The file's content and its digest."""
        with open(path, "rb", buffering=0) as file:
            self._seen[path] = os.fstat(file.fileno())
            content = file.read()
        return content, xxh3_128(content).hexdigest()

    def signature(self, path: str) -> str:
        status = self._seen[path] = os.stat(path)
        return signature(status)

    def is_older_than_compile(self, path: str) -> bool:
        changed = self._seen[path].st_ctime_ns
        return changed + (0 if changed % _SECOND else _SECOND) < self._began  # some file systems keep whole seconds

    def are_unchanged(self, paths: list[str]) -> bool:
        """Whether the compiler saw the same files as we did, whichever of us read them first."""
        try:
            return all(
                self.is_older_than_compile(path) and signature(os.stat(path)) == signature(self._seen[path])
                for path in paths
            )
        except OSError:
            return False
