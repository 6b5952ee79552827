"""Runs Granian, the HTTP server, on the caller's event loop, with the same limits on every port."""

import asyncio
import ctypes
import sys
from pathlib import Path

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.server.embed import Server

from warmforge.cache.http.admission import AdmissionControl, AdmissionRules
from warmforge.cache.http.rsgi import Application
from warmforge.cache.http.sockets import MAX_OPEN, ConnectionLimiter

_HEAD_SECONDS = 30  # to receive a request's line and headers; this also closes an idle connection
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """Stops glibc from returning each response's buffer to the kernel, which makes the next one page-fault."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


class HttpServer:
    def __init__(
        self, application: Application, address: str, port: int, rules: AdmissionRules, pem: Path | None
    ) -> None:
        self.sockets = ConnectionLimiter(address, port, rules.pause_seconds)
        self.admission = AdmissionControl(application, rules, self.sockets)
        self._granian = Server(
            self.admission.handle,
            address=address,
            port=port,
            interface=Interfaces.RSGI,
            http=HTTPModes.http1,
            http1_settings=HTTP1Settings(header_read_timeout=_HEAD_SECONDS * 1000, max_buffer_size=64 << 10),
            websockets=False,
            backlog=MAX_OPEN,
            backpressure=MAX_OPEN,
            runtime_blocking_threads=8,
            log_enabled=False,
            ssl_cert=pem,
            ssl_key=pem,
        )

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            bounds = [
                tasks.create_task(duty) for duty in (self.sockets.bound_forever(), self.admission.watch_forever())
            ]
            await self._granian.serve()
            for task in bounds:
                task.cancel()

    def stop(self) -> None:
        self._granian.stop()  # type: ignore[no-untyped-call]


def http_server(
    application: Application, address: str, port: int, rules: AdmissionRules | None = None, pem: Path | None = None
) -> HttpServer:
    """The server speaks TLS if it gets `pem`, a file with a certificate and its private key."""
    _keep_freed_memory()
    return HttpServer(application, address, port, rules or AdmissionRules(), pem)
