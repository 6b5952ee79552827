"""The agent's `CacheTransport`: a small HTTP/1.1 client with keep-alive connections.

It runs for every hit from the shared cache, where it takes a third of aiohttp's CPU time. It also keeps aiohttp's
import time and memory out of every pod.
"""

import asyncio
import functools
import re
import ssl
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from warmforge.cache.backend import Chunks
from warmforge.cache.client.transport import BadAnswer

_CHUNK_BYTES = 128 << 10
_MAX_IDLE = 40
_STATUS_LINE = re.compile(r"http/1\.[01] [2-5][0-9][0-9]( .*)?")
_INTERIM = re.compile(rb"HTTP/1\.1 10[023][ \r]")  # such as Early Hints: the real answer follows
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(;.*)?\r\n")

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@functools.lru_cache(1)
def pinned(certificate: str) -> ssl.SSLContext:
    """Trusts only the server that has this certificate, at whatever address."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cadata=certificate)
    return tls


class _PooledResponse:
    """A `TransportResponse`. Its connection is reused only if the body was read to its end."""

    def __init__(self, head: bytes, method: str, connection: _Connection, idle: list[_Connection]) -> None:
        self._connection = connection
        self._idle = idle
        first, *lines = head.decode("latin-1").lower().split("\r\n")
        headers: dict[str, str] = {}
        for name, _, value in (line.partition(":") for line in lines):
            if headers.setdefault(name, value := value.strip()) != value:
                headers[name] += f", {value}"  # so two different lengths make an invalid one
        if not _STATUS_LINE.fullmatch(first):
            raise BadAnswer("the answer is not HTTP")
        self.status = int(first[9:12])
        self.headers = headers
        self._chunked = headers.get("transfer-encoding") == "chunked"
        length = headers.get("content-length", "")
        is_known = length.isdecimal() and len(length) < 20 and "transfer-encoding" not in headers
        self.size = int(length) if is_known else None
        self._finished = method == "HEAD" or self.status == 204 or self.size == 0
        self._reusable = first[7] == "1" and headers.get("connection") != "close"

    async def chunks(self) -> Chunks:
        """Raises unless the whole body arrives."""
        if self._finished:
            return
        if self.size is None and not self._chunked:
            raise BadAnswer("the answer has no length, so a cut would go unnoticed")
        reader = self._connection[0]
        try:
            missing = await self._chunk_size() if self.size is None else self.size
            while missing:
                chunk = await reader.readexactly(min(missing, _CHUNK_BYTES))
                missing -= len(chunk)
                yield chunk
                if self._chunked and not missing:
                    if await reader.readexactly(2) != b"\r\n":
                        raise BadAnswer("the answer is not HTTP")
                    missing = await self._chunk_size()
            while self._chunked and await reader.readuntil(b"\r\n") != b"\r\n":
                pass
        except (EOFError, ValueError, asyncio.LimitOverrunError):
            raise BadAnswer("a download was cut short") from None
        self._finished = True

    def close(self) -> None:
        if self._finished and self._reusable and len(self._idle) < _MAX_IDLE:
            self._idle.append(self._connection)
        else:
            self._connection[1].transport.abort()

    async def _chunk_size(self) -> int:
        if (line := _CHUNK_LINE.fullmatch(await self._connection[0].readuntil(b"\r\n"))) is None:
            raise BadAnswer("the answer is not HTTP")
        return int(line[1], 16)


class ConnectionPool:
    def __init__(self, url: str, tls: ssl.SSLContext | None = None) -> None:
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        self._tls = (tls or ssl.create_default_context()) if secure else None
        self._address = (parts.hostname or "", parts.port or (443 if secure else 80))
        self._host = parts.netloc
        self._prefix = parts.path.rstrip("/")
        self._idle: list[_Connection] = []

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: Callable[[], Chunks] | None = None
    ) -> _PooledResponse:
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{method} {self._prefix}/{path} HTTP/1.1\r\nHost: {self._host}\r\n{lines}\r\n".encode()
        if body is not None and headers.get("Transfer-Encoding") == "chunked":
            body = functools.partial(_in_chunked_coding, body)
        if self._idle:
            try:
                return await self._exchange(self._idle.pop(), method, head, body)
            except ConnectionError:
                self.close()  # the server hung up on an idle connection, and the others are older still
            except asyncio.CancelledError:
                self.close()  # if a firewall dropped this idle connection, each of the others would also time out
                raise
        return await self._exchange(await asyncio.open_connection(*self._address, ssl=self._tls), method, head, body)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def _exchange(
        self, connection: _Connection, method: str, head: bytes, body: Callable[[], Chunks] | None
    ) -> _PooledResponse:
        reader, writer = connection
        try:
            _write(writer, head)
            if body is not None:
                async for chunk in body():
                    _write(writer, chunk)
                    await writer.drain()
            while _INTERIM.match(answer := await reader.readuntil(b"\r\n\r\n")):
                pass
            return _PooledResponse(answer, method, connection, self._idle)
        except BaseException as error:
            writer.transport.abort()
            if isinstance(error, EOFError):
                raise ConnectionResetError("the connection was closed") from None
            if isinstance(error, asyncio.LimitOverrunError):
                raise BadAnswer("the answer is not HTTP") from None
            raise


async def _in_chunked_coding(body: Callable[[], Chunks]) -> Chunks:
    async for chunk in body():
        if chunk:
            yield b"%x\r\n%s\r\n" % (len(chunk), chunk)
    yield b"0\r\n\r\n"


def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if writer.is_closing():  # uvloop would raise RuntimeError
        raise ConnectionResetError("the connection was closed")
    writer.write(data)
