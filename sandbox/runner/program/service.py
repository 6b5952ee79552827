"""The runner's side of its wire to the stand-in GitHub. The protocol is ours: the real one is private."""

from __future__ import annotations

import http.client
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_TIMEOUT_SECONDS = 100  # longer than the server holds a poll
_RETRY_SECONDS = 0.5


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Service:
    def __init__(self, home: str, on_error: Callable[[str], None]) -> None:
        with open(f"{home}/.runner") as file:
            self.settings: dict[str, Any] = json.load(file)
        with open(f"{home}/.credentials") as file:
            self._headers = {"Authorization": f"Bearer {json.load(file)['Data']['token']}"}
        self._url = urlsplit(self.settings["ImitationUrl"])
        self._on_error = on_error

    def call(self, method: str, path: str, body: object = None, patience: float = float("inf")) -> Reply:
        """Retry until the server answers. After `patience` seconds, give up with status 0."""
        give_up_at = time.monotonic() + patience
        reported = False
        while True:
            connection = http.client.HTTPConnection(self._url.netloc, timeout=min(_TIMEOUT_SECONDS, patience))
            try:
                payload = None if body is None else json.dumps(body).encode()
                connection.request(method, self._url.path + path, payload, self._headers)
                response = connection.getresponse()
                if response.status < 500:
                    return Reply(response.status, response.read())
                problem = f"HTTP {response.status}"
            except (OSError, http.client.HTTPException) as error:
                problem = str(error)
            finally:
                connection.close()
            if not reported:
                self._on_error(f"Runner connect error: {problem}. Retrying until reconnected.")
                reported = True
            if time.monotonic() >= give_up_at:
                return Reply(0, b"")
            time.sleep(_RETRY_SECONDS)
