"""The connection between the hook and the exec server: JSON messages and open files, over a Unix socket.

A connection carries one request, any number of signals for it, and one answer.
"""

import json
import socket
from collections.abc import Sequence
from typing import Any

SOCKET = "exec.sock"  # in the container's folder, where both programs work
Message = dict[str, Any]

_HEADER_BYTES = 4
_MOST_FILES = 4


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, message: Message, files: Sequence[int] = ()) -> None:
        """Sends nothing if the other side is gone, which the next `receive` shows."""
        body = json.dumps(message).encode()
        try:
            socket.send_fds(self.connection, [len(body).to_bytes(_HEADER_BYTES)], files)
            self.connection.sendall(body)
        except OSError:
            return

    def receive(self) -> tuple[Message | None, list[int]]:
        """The message is None once the other side is gone."""
        try:
            header, files, _, _ = socket.recv_fds(self.connection, _HEADER_BYTES, _MOST_FILES)
            size, body = int.from_bytes(header), bytearray()
            while len(body) < size and (piece := self.connection.recv(min(size - len(body), 1 << 20))):
                body += piece
            return json.loads(body), files
        except (OSError, ValueError):
            return None, []
