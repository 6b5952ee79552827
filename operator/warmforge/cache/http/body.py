"""A request's body, as a stream that raises at its end unless the whole body arrived intact."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncIterator, Callable

from warmforge.cache.http.rsgi import CONNECTION_ERRORS, Request

SIZE_HEADER = "warmforge-size"  # an entry's size, where the body is compressed or only a part
# A client whose node died never closes its connection, and its upload would keep its reserved room for ever.
STALL_SECONDS = 30.0
_SLOWEST_BYTES_PER_SECOND = 8 << 10
_DISCARD_SECONDS = 5
_MAX_DISCARDED_BYTES = 64 << 20


class BadBody(Exception):
    pass


def content_length(request: Request) -> int | None:
    text = request.headers.get("content-length", "")
    return int(text) if text.isdecimal() and "transfer-encoding" not in request.headers else None


def upload_size(request: Request) -> int | None:
    """The size of the entry in a request's body, which may be compressed. See `compression.py`."""
    text = request.headers.get(SIZE_HEADER)
    if text is None:
        return content_length(request)
    return int(text) if text.isdecimal() and len(text) < 20 else None


class Body:
    def __init__(
        self,
        chunks: AsyncIterator[bytes],
        size: int,
        sha256: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._peeked = b""
        self._chunks = chunks
        self._missing = size
        self._expected_hash = sha256
        self._hash = hashlib.sha256()
        self._ended = False
        # Waiting uses this up and each byte adds a little, so an upload that only trickles also times out.
        self._seconds_left = STALL_SECONDS

    def __aiter__(self) -> "Body":
        return self

    async def __anext__(self) -> bytes:
        peeked, self._peeked = self._peeked, b""
        return peeked or await self._receive()

    async def peek(self, size: int) -> bytes:
        """The first bytes of the body. Later reads still return them."""
        with contextlib.suppress(StopAsyncIteration):
            while len(self._peeked) < size:
                self._peeked += await self._receive()
        return self._peeked[:size]

    async def _receive(self) -> bytes:
        if not self._ended:
            # Granian ends the stream of an aborted upload normally, so only the length tells.
            with contextlib.suppress(StopAsyncIteration, TimeoutError, *CONNECTION_ERRORS):
                began = self._clock()
                async with asyncio.timeout(self._seconds_left):
                    chunk = await anext(self._chunks)
                earned = len(chunk) / _SLOWEST_BYTES_PER_SECOND - (self._clock() - began)
                self._seconds_left = min(self._seconds_left + earned, STALL_SECONDS)
                return self._take(chunk)
            self._ended = True
        if self._missing:
            raise BadBody("the body's length differs from Content-Length")
        if self._expected_hash is not None and self._hash.hexdigest() != self._expected_hash:
            raise BadBody("the body's SHA-256 differs from its name")
        raise StopAsyncIteration

    async def read(self) -> bytes:
        """The whole body. The caller must have checked that it is small enough."""
        return b"".join([chunk async for chunk in self])

    async def drain(self) -> None:
        """Reads the rest of the body. A client that gets its response while it still sends sees a broken connection."""
        async for _ in self:
            pass

    def _take(self, chunk: bytes) -> bytes:
        self._missing -= len(chunk)
        if self._expected_hash is not None:
            self._hash.update(chunk)
        return chunk


async def discard(request: Request, chunks: AsyncIterator[bytes]) -> None:
    """Reads and drops the body of a refused request, if that is quick. Otherwise the client loses its connection."""
    size = upload_size(request)
    if size and size <= _MAX_DISCARDED_BYTES:
        with contextlib.suppress(BadBody, TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                await Body(chunks, size).drain()
