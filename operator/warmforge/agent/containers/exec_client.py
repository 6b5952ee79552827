"""The hook's side of a request to the exec server: it passes on the output, and the runner's signals."""

import os
import select
import signal
import socket
import time

from warmforge.agent.containers.channel import SOCKET, Channel, Message
from warmforge.agent.containers.pacing import OutputPacer

_LATE_OUTPUT_SECONDS = 2  # as long as Docker waits for a background process that has the step's output open
_READ_BYTES = 1 << 20  # at least what a pipe holds


def connect(seconds: float) -> Channel | None:
    deadline = time.monotonic() + seconds
    while True:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(SOCKET) == 0:
            return Channel(connection)
        connection.close()
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.02)


def call(channel: Channel, request: Message) -> Message | None:
    """Returns the server's answer, or None if the job's container ended first."""
    (out, out_writer), (err, err_writer) = os.pipe(), os.pipe()
    for writer in (out_writer, err_writer):
        os.fchmod(writer, 0o666)  # so that any user can open /dev/stdout
    channel.send(request, [out_writer, err_writer, out, err])
    os.close(out_writer)
    os.close(err_writer)
    if request["command"] == "step":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: channel.send({"signal": received}))

    relay = _OutputRelay({out: 1, err: 2})
    while not relay.copy(None, channel.connection.fileno()):
        relay.pacer.wait_for_runner()
    answer = channel.receive()[0]
    relay.copy(0)  # all that the step itself wrote
    deadline = time.monotonic() + _LATE_OUTPUT_SECONDS
    while relay.pipes and (left := deadline - time.monotonic()) > 0:
        relay.copy(left)
        relay.pacer.wait_for_runner()
    if relay.in_line and (answer is None or answer.get("out_of_memory")):
        os.write(1, b"\n")  # the hook's message must start a line
    return answer


class _OutputRelay:
    def __init__(self, pipes: dict[int, int]) -> None:
        self.pipes = pipes  # each pipe that is still open, and where its output goes
        self.pacer = OutputPacer(os.getppid())
        self.in_line = False  # whether standard output ends within a line

    def copy(self, seconds: float | None, *others: int) -> bool:
        """Copies what is there. Returns whether one of `others` can be read."""
        ready = select.select([*self.pipes, *others], [], [], seconds)[0]
        for pipe in [pipe for pipe in ready if pipe in self.pipes]:
            if not (output := os.read(pipe, _READ_BYTES)):
                del self.pipes[pipe]
                continue
            self.pacer.note(output)
            if self.pipes[pipe] == 1:
                self.in_line = not output.endswith(b"\n")
            rest = memoryview(output)
            while rest:
                rest = rest[os.write(self.pipes[pipe], rest) :]
        return any(other in ready for other in others)
