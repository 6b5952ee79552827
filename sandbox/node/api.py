"""A minimal Kubernetes client for `init`. The official client takes seconds to import."""

import json
import ssl
import urllib.request
from collections.abc import Iterator
from http.client import HTTPResponse
from typing import Any

from sandbox.node.credentials import Credentials
from sandbox.node.layout import API_URL


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self._headers = {"Authorization": f"Bearer {credentials.admin_token}", "Content-Type": "application/json"}
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=credentials.authority))
        self._opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))

    def _open(self, method: str, path: str, body: object = None) -> HTTPResponse:
        data = None if body is None else json.dumps(body).encode()
        answer: HTTPResponse = self._opener.open(
            urllib.request.Request(API_URL + path, data, self._headers, method=method)
        )
        return answer

    def send(self, method: str, path: str, body: object = None) -> None:
        self._open(method, path, body).close()

    def read(self, path: str) -> bytes | None:
        """None while the server or the object is not there."""
        try:
            with self._open("GET", path) as answer:
                return answer.read()
        except OSError:
            return None

    def watch(self, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Every object as an ADDED event, then changes, until the server ends the watch."""
        with self._open("GET", f"{path}?watch=true") as answer:
            for line in answer:
                event = json.loads(line)
                if event["type"] != "ERROR":
                    yield event["type"], event["object"]
