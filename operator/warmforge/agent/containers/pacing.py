"""Keeps a step from printing faster than the runner can log.

The runner reads a step's output as fast as it comes, and queues the lines in memory without a bound. Its container is
small, so a step that prints a gigabyte would have it killed. It shows no queue length, but it rests only when that
queue is empty.
"""

import contextlib
import os
import time

_BATCH_BYTES = 8 << 20
_BYTES_PER_LINE = 64  # what the runner needs for a line beside its text
_RESTING_SAMPLES = 3
_SAMPLE_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 30


class OutputPacer:
    def __init__(self, worker_pid: int) -> None:
        self._threads = f"/proc/{worker_pid}/task"
        self._sent = 0

    def note(self, output: bytes) -> None:
        self._sent += len(output) + _BYTES_PER_LINE * (output.count(b"\n") + output.count(b"\r"))

    def wait_for_runner(self) -> None:
        """After each batch, waits until every thread of the runner has rested. They need not rest at the same time."""
        if self._sent < _BATCH_BYTES:
            return
        self._sent = 0
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        with contextlib.suppress(OSError):
            rests = dict.fromkeys(os.listdir(self._threads), 0)
            while rests and time.monotonic() < deadline:
                time.sleep(_SAMPLE_SECONDS)
                rests = {thread: 0 if self._is_working(thread) else count + 1 for thread, count in rests.items()}
                rests = {thread: count for thread, count in rests.items() if count < _RESTING_SAMPLES}

    def _is_working(self, thread: str) -> bool:
        try:
            with open(f"{self._threads}/{thread}/stat", "rb") as status:
                return status.read().rpartition(b") ")[2][:1] in (b"R", b"D")
        except OSError:
            return False
