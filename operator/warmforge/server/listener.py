"""Serves a port with a deadline for each connection, and bounds on their number and on the bytes that they hold.

A connection carries one request. A full port still accepts a new connection, and makes room by closing the oldest
connection of the address that has the most. So a flood hurts its sender, and a quick request gets through even from
behind the same proxy. Like other socket timeouts, the deadlines run on the event loop's timers.
"""

import asyncio
import contextlib
import logging
import socket
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from ssl import SSLContext

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from warmforge.tasks import start_task

_BACKLOG = 1024
_SOCKET_BUFFER = 128 << 10  # the kernel's buffers count towards the pod's memory too
_PAUSE_AFTER_ERROR = 0.05


@dataclass(frozen=True, slots=True)
class PortLimits:
    seconds: float = 10  # GitHub's own timeout for a webhook delivery
    connections: int = 256
    received_bytes: int = 16 << 20


class _CountedConnection(asyncio.Protocol):
    """Stands between the transport and aiohttp, and counts what arrives."""

    def __init__(self, port: "_Port", address: str) -> None:
        self.address = address
        self.received = 0
        self._port = port
        self._deadline: asyncio.Timeout | None = None
        self._transport: asyncio.BaseTransport | None = None
        self._closed = asyncio.Event()

    async def serve(self, client: socket.socket, tls: SSLContext | None) -> None:
        try:
            async with asyncio.timeout(self._port.limits.seconds) as self._deadline:
                await asyncio.get_running_loop().connect_accepted_socket(lambda: self, client, ssl=tls)
                await self._closed.wait()
        except OSError as error:  # includes timeouts and failed TLS handshakes
            error.__traceback__ = None  # a reference cycle would keep the handshake's buffer alive
        finally:
            self._deadline = None
            self._port.forget(self)
            if isinstance(self._transport, asyncio.Transport) and not self._closed.is_set():
                self._transport.abort()

    def end_in(self, seconds: float) -> None:
        """Exempts this connection from the port's limits, and closes it after `seconds`."""
        self._port.forget(self)
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def count_again(self) -> None:
        if self._deadline and not self._closed.is_set():
            self._port.add(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._http = transport, self._port.server()
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._port.count(self, len(data)):
            self._http.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._closed.set()
        if self._transport:  # else the handshake failed
            self._http.connection_lost(error)
            self._transport = None

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class _Port:
    def __init__(self, server: web.Server, limits: PortLimits) -> None:
        self.server, self.limits = server, limits
        self._open: dict[_CountedConnection, None] = {}  # oldest first
        self._connections: Counter[str] = Counter()  # both by address
        self._bytes: Counter[str] = Counter()
        self._total_bytes = 0

    async def accept(self, listener: socket.socket, tls: SSLContext | None) -> None:
        while True:
            try:
                client, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # the client has gone, or the process has no descriptor to spare
                await asyncio.sleep(_PAUSE_AFTER_ERROR)
                continue
            connection = _CountedConnection(self, address)
            self.add(connection)
            start_task(connection.serve(client, tls))
            await asyncio.sleep(0)  # lets accepted connections run, even while the backlog stays full

    def add(self, connection: _CountedConnection) -> None:
        if len(self._open) >= self.limits.connections:
            max(self._open, key=lambda other: self._connections[other.address]).end_in(0)
        self._open[connection], connection.received = None, 0
        self._connections[connection.address] += 1

    def count(self, connection: _CountedConnection, size: int) -> bool:
        """Counts received bytes. Returns False if they must be dropped, as the connection or its request has ended."""
        if connection in self._open:
            connection.received += size
            self._bytes[connection.address] += size
            self._total_bytes += size
            while self._total_bytes > self.limits.received_bytes:
                max(self._open, key=lambda other: (self._bytes[other.address], other.received)).end_in(0)
        else:
            connection.end_in(0)
        return connection in self._open

    def forget(self, connection: _CountedConnection) -> None:
        if connection in self._open:
            del self._open[connection]
            address = connection.address
            self._total_bytes -= connection.received
            self._bytes[address] -= connection.received
            self._connections[address] -= 1
            if not self._connections[address]:
                del self._connections[address], self._bytes[address]


@contextlib.contextmanager
def kept_open(request: web.Request, seconds: float) -> Iterator[None]:
    """Protects an authenticated, fully read request from being closed by a flood. The route must limit their number."""
    connection = request.transport.get_protocol() if request.transport else None
    if not isinstance(connection, _CountedConnection):
        yield
        return
    connection.end_in(seconds)
    try:
        yield
    finally:
        connection.count_again()


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, port: int, tls: SSLContext | None = None, limits: PortLimits | None = None
) -> AsyncIterator[None]:
    app.on_response_prepare.append(_close_afterwards)
    app.middlewares.append(_release_refused)
    runner = web.AppRunner(
        app, access_log=None, logger=_log, shutdown_timeout=2, handler_cancellation=True, auto_decompress=False
    )
    await runner.setup()
    assert runner.server is not None
    try:
        with _listen(port) as listener:
            accepting = start_task(_Port(runner.server, limits or PortLimits()).accept(listener, tls))
            try:
                yield
            finally:
                accepting.cancel()
                await asyncio.wait([accepting])
    finally:
        await runner.cleanup()


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server(("", port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


@web.middleware
async def _release_refused(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Returns HTTP errors instead of raising them: a traceback would keep the request's body in a reference cycle."""
    try:
        return await handler(request)
    except web.HTTPException as refusal:
        refusal.__traceback__ = refusal.__context__ = None
        return web.Response(status=refusal.status, headers=refusal.headers, body=refusal.body)


async def _close_afterwards(_: web.Request, response: web.StreamResponse) -> None:
    response.force_close()
    response.headers["Connection"] = "close"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Drops the log records of malformed requests, which anyone could send to fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)
