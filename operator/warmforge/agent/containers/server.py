"""The exec server: process 1 of the job's container. It runs what the container hook asks for, as `docker exec` would.

A step writes straight into pipes that the hook reads, so its output does not depend on this process staying alive.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NoReturn

from warmforge.agent.containers.channel import SOCKET, Channel, Message
from warmforge.agent.containers.environment import parse_environment
from warmforge.agent.containers.job_container import JobContainer, count_memory_kills, is_alpine
from warmforge.agent.containers.processes import ProcessTable, StepProcess
from warmforge.protocol.container_options import UnsupportedOption

_IMAGE_ENVIRONMENT = "image-environment"  # saved by job-container.sh


class ExecServer:
    def __init__(self, tools_dir: str, processes: ProcessTable) -> None:
        self._tools_dir, self._processes = tools_dir, processes
        self._container: JobContainer | None = None
        with open(_IMAGE_ENVIRONMENT, "rb") as file:
            self._image = parse_environment(file.read()) or dict(os.environb)

    def serve(self, listener: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError, RuntimeError):  # the job may have used up all files or threads
                _in_thread(self._handle, listener.accept()[0])

    def _handle(self, connection: socket.socket) -> None:
        channel = Channel(connection)
        with connection:
            request, files = channel.receive()
            if request is None:
                return
            output, readers = files[:2], files[2:]
            try:
                result = self._begin(request, output)
            except UnsupportedOption as refusal:
                result = {"unsupported": str(refusal)}
            finally:
                for file in output:
                    os.close(file)
            if isinstance(result, StepProcess):
                _supervise(result, channel)
            else:
                channel.send(result)
                channel.receive()
        _discard(readers)

    def _begin(self, request: Message, output: Sequence[int]) -> StepProcess | Message:
        """Returns the answer, unless a step has started."""
        command = request["command"]
        if self._container is None:
            self._container = JobContainer(request["container"], self._image, self._processes, self._tools_dir)
            # Any other first request means that the container was restarted.
            self._container.set_up_caches("start" if command == "prepare" else "restart", output)
        if command == "prepare":
            return {"is_alpine": is_alpine()}
        if command == "finish":
            self._container.run_cache_script("finish", output)
            return {}
        try:
            return self._container.start_step(request["step"], output)
        except OSError as error:
            name = os.fsdecode(error.filename or "")
            is_folder = name == request["step"]["folder"]
            problem = f"cannot {'start in the folder' if is_folder else 'run'} {name}: {error.strerror}"
            return {"exit_code": 127 if isinstance(error, FileNotFoundError) else 126, "not_started": problem}
        except (ValueError, subprocess.SubprocessError) as error:
            return {"exit_code": 126, "not_started": f"cannot start: {error}"}


def _supervise(process: StepProcess, channel: Channel) -> None:
    """Returns when the hook has hung up."""
    kills = count_memory_kills()

    def answer() -> None:
        channel.send({"exit_code": process.wait(), "out_of_memory": count_memory_kills() > kills})

    _in_thread(answer)
    while message := channel.receive()[0]:
        process.signal_group(message["signal"])
    process.signal_group(signal.SIGKILL)  # if the step still runs, the runner has killed the hook


def _discard(readers: list[int]) -> None:
    """Reads what background processes write after their step. Without a reader they would die of SIGPIPE."""
    while readers:
        for reader in select.select(readers, [], [])[0]:
            if not os.read(reader, 1 << 16):
                readers.remove(reader)
                os.close(reader)


def _in_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def main() -> NoReturn:
    tools_dir, container_dir = sys.argv[1:]
    os.chdir(container_dir)
    awaited = {signal.SIGCHLD, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)

    listener = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(SOCKET)
    os.umask(0)  # the runner is another user
    listener.bind(SOCKET)
    os.umask(0o022)
    listener.listen()
    processes = ProcessTable()
    _in_thread(ExecServer(tools_dir, processes).serve, listener)
    while True:
        received = signal.sigwaitinfo(awaited)
        processes.reap()
        # The kubelet's signal has no sender in this container. Under Docker, a step's `kill 1` does nothing.
        if received.si_signo == signal.SIGTERM and (received.si_pid == 0 or os.getpid() != 1):
            os._exit(0)
