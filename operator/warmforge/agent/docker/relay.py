"""Passes a client's connection on to the daemon. Only requests are parsed, so that some can be edited.

The relay rejects nothing itself: whatever it cannot parse goes to the daemon byte for byte.
"""

import asyncio
import contextlib
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from warmforge.tasks import start_task

_BLOCK_BYTES = 256 << 10
_MAX_HELD_BYTES = 8 << 20
_LINGER_SECONDS = 5
_BLANK = (b"\r\n", b"\n")
# After these requests the connection carries a terminal, or HTTP/2.
_TAKES_OVER = re.compile(r"\*|(/v[0-9.]+)?/(containers/[^/]+/attach(/ws)?|exec/[^/]+/start|grpc|session)")
_CHUNK_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(;.*)?\r\n")
_FRAMING = (b"content-length:", b"transfer-encoding:")

# Gets a request's method, target and lines before the daemon does. It may return a function, which is then shown each
# part of the answer, and b"" when the connection ends or the next request begins.
Prepare = Callable[[str, str, list[bytes]], Awaitable[Callable[[bytes], None] | None]]


class RequestEdits(Protocol):
    def concerns(self, method: str, target: str) -> bool: ...
    def edit(self, target: str, body: bytes) -> bytes: ...


async def relay(
    daemon_socket: str,
    edits: RequestEdits,
    client: asyncio.StreamReader,
    to_client: asyncio.StreamWriter,
    *,
    prepare: Prepare | None = None,
) -> None:
    # start_task keeps a reference, so the relay survives even if the caller's task is garbage-collected.
    await start_task(_relay(daemon_socket, edits, prepare, client, to_client))


async def _relay(
    daemon_socket: str,
    edits: RequestEdits,
    prepare: Prepare | None,
    client: asyncio.StreamReader,
    to_client: asyncio.StreamWriter,
) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError), contextlib.closing(to_client):
        # A raw socket, because an asyncio stream drops its unread input once a write fails. The daemon may stop reading
        # at any time, and its answer must still arrive.
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.setblocking(False)
            await loop.sock_connect(daemon, daemon_socket)
            passing = _Requests(client, daemon, edits, prepare)
            requests = start_task(passing.pass_all())
            try:
                with contextlib.suppress(ConnectionResetError):  # comes after the last byte, if input was left unread
                    while piece := await loop.sock_recv(daemon, _BLOCK_BYTES):
                        passing.show(piece)
                        to_client.write(piece)
                        await to_client.drain()
            finally:
                passing.show(b"")
                requests.cancel()
                await asyncio.wait([requests])
        await _hang_up(client, to_client)


async def _hang_up(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    """Drains the client's input first. Closing with input unread would give the client a reset, not end-of-file."""
    to_client.write_eof()
    async with asyncio.timeout(_LINGER_SECONDS):
        while await client.read(_BLOCK_BYTES):
            pass


class _Requests:
    def __init__(
        self, client: asyncio.StreamReader, daemon: socket.socket, edits: RequestEdits, prepare: Prepare | None
    ) -> None:
        self._client, self._daemon, self._edits, self._prepare = client, daemon, edits, prepare
        self._watcher: Callable[[bytes], None] | None = None
        self._held = bytearray()  # read from the client, and not yet sent

    def show(self, answer: bytes) -> None:
        if self._watcher:
            self._watcher(answer)

    async def pass_all(self) -> None:
        with contextlib.suppress(OSError):
            with contextlib.suppress(EOFError, ValueError, asyncio.LimitOverrunError):
                while await self._pass_one():
                    await self._send()
            await self._send()
            while await self._read(_BLOCK_BYTES):
                await self._send()
        with contextlib.suppress(OSError):
            self._daemon.shutdown(socket.SHUT_WR)  # the end of a container's input; its output still flows

    async def _pass_one(self) -> bool:
        """Reads one request. False if the rest of the connection must be passed on unparsed."""
        head = [await self._line()]
        method, target, _ = head[0].decode("latin-1").split(" ")
        while (line := await self._line()) not in _BLANK:
            head.append(line)
        fields = (line.decode("latin-1").lower().partition(":") for line in head[1:])
        headers: dict[str, str] = {}
        for name, _, value in fields:
            if headers.setdefault(name, value := value.strip()) != value:
                headers[name] = "several"  # conflicting values, which fail the check below
        # Editing such a request would repair one that the daemon refuses.
        if (
            not headers.get("content-length", "0").isdecimal()
            or headers.get("transfer-encoding", "chunked") != "chunked"
        ):
            return False
        if "upgrade" in headers or _TAKES_OVER.fullmatch(target.partition("?")[0]):
            return False
        if self._prepare:
            self.show(b"")
            self._watcher = await self._prepare(method, target, head)
        if "expect" in headers or not self._edits.concerns(method, target):
            await self._send()
            async for _ in self._body(headers):
                await self._send()
            return True
        body = b"".join([piece async for piece in self._body(headers)])
        if (edited := await asyncio.to_thread(self._edits.edit, target, body)) != body:
            kept = b"".join(line for line in head if not line.lower().startswith(_FRAMING))
            self._held = bytearray(b"%sContent-Length: %d\r\n\r\n%s" % (kept, len(edited), edited))
        return True

    async def _body(self, headers: dict[str, str]) -> AsyncIterator[bytes]:
        is_chunked = headers.get("transfer-encoding") == "chunked"
        while left := await self._chunk_size() if is_chunked else int(headers.get("content-length", 0)):
            while left:
                if not (piece := await self._read(min(left, _BLOCK_BYTES))):
                    raise EOFError
                left -= len(piece)
                yield piece
            if not is_chunked:
                return
            if await self._line() != b"\r\n":
                raise ValueError("a chunk is longer than it said")
            yield b""  # the daemon takes a chunk only once its line has ended
        while is_chunked and await self._line() not in _BLANK:  # trailers
            pass

    async def _chunk_size(self) -> int:
        if (line := _CHUNK_LINE.fullmatch(await self._line())) is None:
            raise ValueError("not a chunk's size")
        return int(line[1], 16)

    async def _line(self) -> bytes:
        try:
            return self._hold(await self._client.readuntil(b"\n"))
        except asyncio.IncompleteReadError as error:
            self._hold(error.partial)
            raise

    async def _read(self, most: int) -> bytes:
        return self._hold(await self._client.read(most))

    def _hold(self, piece: bytes) -> bytes:
        self._held += piece
        if len(self._held) > _MAX_HELD_BYTES:
            raise ValueError("too large to edit")
        return piece

    async def _send(self) -> None:
        held, self._held = self._held, bytearray()
        if held:
            await asyncio.get_running_loop().sock_sendall(self._daemon, held)
