"""The hook's calls to the agent, in the format of scripts/agent.sh. `http.client` would more than double its start."""

import socket

from warmforge.agent.containers.environment import to_bytes

_ANSWER_SECONDS = 60
_REPORT_SECONDS = 10
_MOST_CHARACTERS = 2000


class AgentLink:
    def __init__(self, port: int) -> None:
        self._port = port

    def ask(self, route: str, seconds: float = _ANSWER_SECONDS, **variables: str) -> tuple[int, str]:
        """The status and the text. The status is 0 if the agent gave no whole answer."""
        body = b"".join(to_bytes(f"{name}={value[:_MOST_CHARACTERS]}") + b"\0" for name, value in variables.items())
        head = f"POST /agent/{route} HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
        try:
            with socket.socket() as connection:
                connection.settimeout(seconds)
                connection.connect(("127.0.0.1", self._port))
                connection.sendall(f"{head}\r\n".encode() + body)
                response = b"".join(iter(lambda: connection.recv(1 << 16), b""))
            headers, text = response.split(b"\r\n\r\n", 1)
            return int(headers.split()[1]), text.decode(errors="replace")
        except (OSError, ValueError):
            return 0, ""

    def report_failure(self, reason: str, message: str) -> None:
        self.ask("container-failed", _REPORT_SECONDS, reason=reason, message=message)
