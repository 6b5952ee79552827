"""Starts the exec server's processes, and reaps them. As process 1, it also reaps every orphan of the container."""

import contextlib
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence

from warmforge.agent.containers.users import StepUser

Limits = Mapping[str, Sequence[int]]  # soft and hard, by Docker's names


def limit_number(name: str) -> int:
    number: int = getattr(resource, f"RLIMIT_{name.upper()}")
    return number


class StepProcess:
    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self._popen = popen
        self._ended = threading.Event()

    def end(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        self._popen.returncode = code if code >= 0 else 128 - code
        self._ended.set()

    def wait(self) -> int:
        self._ended.wait()
        return self._popen.returncode

    def signal_group(self, number: int) -> None:
        """Does nothing once the step has ended, so that what it left in the background lives on."""
        if not self._ended.is_set():
            with contextlib.suppress(OSError):
                os.killpg(self._popen.pid, number)


class ProcessTable:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[int, StepProcess] = {}

    def start(
        self,
        command: Sequence[bytes],
        environment: Mapping[bytes, bytes],
        folder: bytes,
        output: Sequence[int],
        user: StepUser | None,
        limits: Limits,
    ) -> StepProcess:
        def before_exec() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            for name, (soft, hard) in limits.items():
                resource.setrlimit(limit_number(name), (soft, hard))

        with self._lock:
            popen = subprocess.Popen(
                command,
                env=environment,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=output[0],
                stderr=output[1],
                start_new_session=True,
                preexec_fn=before_exec,
                user=user.uid if user else None,
                group=user.gid if user else None,
                extra_groups=user.groups if user else None,
                umask=0o022,
            )
            assert popen.stdin is not None
            popen.stdin.close()
            process = self._running[popen.pid] = StepProcess(popen)
        return process

    def reap(self) -> None:
        with self._lock, contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self._running.pop(ended[0], None):
                    process.end(ended[1])
