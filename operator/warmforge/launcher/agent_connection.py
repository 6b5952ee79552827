"""The launcher's HTTP client for the agent. `http.client` alone takes longer to import than a whole hit."""

import _socket
import os

_TIMEOUT_SECONDS = 20
_END_OF_HEAD = b"\r\n\r\n"


class AgentConnection:
    """No method raises: a fault is a miss, and after one fault no more is tried."""

    def __init__(self, url: str) -> None:
        self._address = url.partition("//")[2]
        self._socket: _socket.socket | None = None
        self.is_down = False

    def get(self, path: str) -> bytes | None:
        status, body = self._request("GET", path, b"")
        return body if status == 200 else None

    def put(self, path: str, body: bytes) -> None:
        self._request("PUT", path, body)

    def send_note(self, outcome: str, seconds: float, cause: str = "", detail: str = "") -> None:
        """For the job's statistics."""
        note = f"outcome={outcome}\0seconds={max(seconds, 0):.3f}\0cause={cause}\0detail={detail[:4000]}\0"
        self._request("POST", "agent/compile", os.fsencode(note))

    def _close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _request(self, method: str, path: str, body: bytes) -> tuple[int, bytes]:
        head = f"{method} /{path} HTTP/1.1\r\nHost: {self._address}\r\nContent-Length: {len(body)}\r\n\r\n"
        for is_last in (self._socket is None, True):  # a connection that was kept may have been closed since
            if self.is_down:
                break
            try:
                return self._exchange(head.encode() + body)
            except (OSError, ValueError) as error:
                self._close()
                self.is_down = is_last or isinstance(error, TimeoutError)
        return 0, b""

    def _exchange(self, request: bytes) -> tuple[int, bytes]:
        if self._socket is None:
            host, _, port = self._address.rpartition(":")
            self._socket = _socket.socket()
            self._socket.settimeout(_TIMEOUT_SECONDS)
            self._socket.connect((host.encode(), int(port)))  # as text, the host would load the IDNA codec
        self._socket.sendall(request)
        received = bytearray()
        while _END_OF_HEAD not in received:
            received += self._receive()
        head, _, body = received.partition(_END_OF_HEAD)
        status = int(head[9:12])
        length = head.lower().partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
        size = 0 if status == 204 else int(length)
        while len(body) < size:
            body += self._receive()
        return status, bytes(body)

    def _receive(self) -> bytes:
        data = self._socket.recv(1 << 18) if self._socket else b""
        if not data:
            raise ConnectionResetError
        return data
