"""Compresses blobs with zstd between an agent and the shared cache. Both ends store them as they are.

Other entries are left alone, because their tools have compressed them.

Each frame is small and complete in itself, so neither end ever holds more than a frame's worth in memory. A download
is asked for in numbered parts, because Granian cannot pause a streamed answer for a slow client. An upload is one
request, whose frames each follow their length in four bytes.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import zstandard

from warmforge.cache.backend import SMALL_BYTES, Chunks, Entry, LargeEntry, chunks_of
from warmforge.cache.http.body import SIZE_HEADER, BadBody
from warmforge.cache.http.responses import send_entry
from warmforge.cache.http.rsgi import Reply, Request

CODING = "zstd"
FRAMES = "zstd-frames"  # the coding of an upload
PART_HEADER = "warmforge-part"
PART_BYTES = SMALL_BYTES
FRAME_BYTES = 128 << 10  # of an upload, before compression

_LEAST_BYTES = 4 << 10  # less fits in a few packets anyway
_QUICK_BYTES = 32 << 10  # this much is compressed faster than a thread is woken
_WORTHWHILE = 7 / 8
_LENGTH_BYTES = 4
_THREADS = 2
_MAX_WAITING = 8  # with more, the processor is scarcer than the network

T = TypeVar("T")
_Headers = list[tuple[str, str]]


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def decompress(frame: bytes, max_bytes: int) -> bytes:
    """Raises ValueError if the frame is damaged or would be too large."""
    try:
        if not 0 < zstandard.frame_content_size(frame) <= max_bytes:
            raise ValueError("a compressed frame has a wrong size")
        return _contexts.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        raise ValueError("a compressed frame is damaged") from None


def is_long(entry: Entry) -> bool:
    return not isinstance(entry, bytes) or len(entry) >= _LEAST_BYTES


def wanted_part(request: Request) -> int | None:
    """None if the client takes no compressed answer."""
    text = request.headers.get(PART_HEADER, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


class Compressor:
    """Compresses where that gains, on a few threads."""

    def __init__(self, *, sends_parts: bool = False) -> None:
        """Without `sends_parts`, a large entry is sent whole and uncompressed."""
        self._sends_parts = sends_parts
        self._threads = ThreadPoolExecutor(_THREADS, "zstd")
        self._waiting = 0

    async def send(self, reply: Reply, entry: Entry, part: int, headers: _Headers) -> None:
        """Answers with a small entry, or with one part of a large one. If the first part does not shrink, with all."""
        has_time = self._waiting < _MAX_WAITING
        if isinstance(entry, bytes):
            _respond(reply, headers, entry, await self._run(_shrunk, entry) if has_time else None)
            return
        if self._sends_parts and (part or has_time):
            content, frame = await self._in_thread(_part_of, entry, part)
            if frame or part:
                _respond(reply, [*headers, (SIZE_HEADER, str(entry.size))], content, frame)
                return
        send_entry(reply, entry, headers)

    async def would_gain(self, entry: Entry) -> bool:
        """Judges by the entry's start."""
        if isinstance(entry, bytes):
            return _shrunk(entry[:_QUICK_BYTES]) is not None
        return (await self._in_thread(_part_of, entry, 0))[1] is not None

    async def frames(self, entry: Entry) -> Chunks:
        """An upload's body."""
        async for chunk in chunks_of(entry):
            yield await self._run(_frames, chunk)

    async def _run(self, function: Callable[[bytes], T], content: bytes) -> T:
        return function(content) if len(content) <= _QUICK_BYTES else await self._in_thread(function, content)

    async def _in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        finally:
            self._waiting -= 1


async def unframed(chunks: Chunks, size: int) -> Chunks:
    """The content of a compressed upload. Raises BadBody as soon as it would exceed `size`."""
    received = bytearray()
    while True:
        try:  # Granian allows only one `aiter`, and `anext` with a default crashes Python 3.11 at its end
            received += await anext(chunks)
        except StopAsyncIteration:
            return
        while len(received) >= _LENGTH_BYTES:
            end = _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])
            if end > 2 * FRAME_BYTES:
                raise BadBody("a compressed frame has a wrong size")
            if end > len(received):
                break
            try:
                content = decompress(bytes(received[_LENGTH_BYTES:end]), min(size, FRAME_BYTES))
            except ValueError as error:
                raise BadBody(str(error)) from None
            del received[:end]
            size -= len(content)
            yield content
            await asyncio.sleep(0)  # one chunk can hold thousands of frames


def _shrunk(content: bytes) -> bytes | None:
    if not is_long(content):
        return None
    frame = _contexts.compressor.compress(content)
    return frame if len(frame) <= len(content) * _WORTHWHILE else None


def _part_of(entry: LargeEntry, part: int) -> tuple[bytes, bytes | None]:
    with open(entry.path, "rb", buffering=0) as file:
        content = os.pread(file.fileno(), PART_BYTES, part * PART_BYTES)
    return content, _shrunk(content)


def _frames(content: bytes) -> bytes:
    starts = range(0, len(content), FRAME_BYTES)
    frames = (_contexts.compressor.compress(content[start : start + FRAME_BYTES]) for start in starts)
    return b"".join(len(frame).to_bytes(_LENGTH_BYTES) + frame for frame in frames)


def _respond(reply: Reply, headers: _Headers, content: bytes, frame: bytes | None) -> None:
    reply.response_bytes(200, [*headers, ("content-encoding", CODING)] if frame else headers, frame or content)
