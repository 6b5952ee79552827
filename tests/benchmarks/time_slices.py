"""Times long commands against each other. They run in alternating short slices, so other load slows all alike."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence

from sandbox.commands import tail
from tests.benchmarks.bench import require
from tests.integration.agent_harness import Pod

SLICE_SECONDS = 0.2  # a paused agent must not reach its own timeouts
_LIMIT_SECONDS = 1800


class SlicedCommand:
    """A command in a pod. Between slices, the command and the pod's agent are paused with SIGSTOP."""

    def __init__(self, pod: Pod, command: Sequence[str]) -> None:
        self.seconds = 0.0
        self._pod = pod
        self._log = pod.folder / "command.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                env=pod.job_environment,
                cwd=pod.workspace,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._exit = os.pidfd_open(self._process.pid)
        self._signal(signal.SIGSTOP)

    def run_slice(self) -> bool:
        """Returns False once the command has ended."""
        started = time.perf_counter()
        self._signal(signal.SIGCONT)
        ended = select.select([self._exit], [], [], SLICE_SECONDS)[0]
        self._signal(signal.SIGSTOP)
        self.seconds += time.perf_counter() - started
        if ended:
            require(self._process.wait() == 0, f"The command failed:\n{tail(self.output())}")
        require(self.seconds < _LIMIT_SECONDS, f"The command did not end:\n{tail(self.output())}")
        return not ended

    def output(self) -> str:
        return self._log.read_text()

    def close(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        os.close(self._exit)
        self._pod.agent.send_signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        os.killpg(self._process.pid, number)
        self._pod.agent.send_signal(number)


def run_in_slices(commands: Sequence[tuple[Pod, Sequence[str]]]) -> list[SlicedCommand]:
    with contextlib.ExitStack() as stack:
        running = sliced = [stack.enter_context(contextlib.closing(SlicedCommand(*command))) for command in commands]
        while running:
            running = [each for each in running if each.run_slice()]
    return sliced
