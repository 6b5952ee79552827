"""Blobs in the cache, as pieces that the agent stores. No method raises because of the agent: a fault is a miss.

Each piece is checked against its hash before any of it is served, so damage never reaches the daemon.
"""

import asyncio
import contextlib
import hashlib
from collections import deque
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import NamedTuple

from warmforge.protocol import layers
from warmforge.tasks import start_task

_ANSWER_SECONDS = 10  # containerd waits 30 seconds for an answer, which may take two lookups and the registry
_HASH_BYTES = 32
_SIZE_BYTES = 8
_MOST_AHEAD = 4  # pieces that one reader asks for early, to hide a bucket's delay
_MOST_AHEAD_IN_ALL = 12


class BlobOutline(NamedTuple):
    size: int
    pieces: list[bytes]  # their hashes


class KeptBlobs:
    def __init__(self, agent_socket: Path) -> None:
        self._socket = agent_socket
        self._readers = 0

    async def outline(self, source: str, digest: str) -> BlobOutline | None:
        content = await self.get(layers.outline_key(source, digest))
        size, hashes = int.from_bytes(content[:_SIZE_BYTES]), content[_SIZE_BYTES:]
        if not size or len(hashes) != -(-size // layers.PIECE_BYTES) * _HASH_BYTES:
            return None
        return BlobOutline(size, [hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)])

    async def likely_whole(self, source: str, digest: str) -> BlobOutline | None:
        """The outline, if the pieces at both ends are there. Eviction takes a blob from one of its ends."""
        outline = await self.outline(source, digest)
        if outline and all([await self._piece(end) for end in {outline.pieces[0], outline.pieces[-1]}]):
            return outline
        return None

    async def read_whole(self, source: str, digest: str) -> AsyncGenerator[bytes, None]:
        """For a blob that no registry could complete. Raises LookupError before the end, unless the blob is right."""
        if outline := await self.outline(source, digest):
            whole, left = hashlib.sha256(), outline.size
            async with contextlib.aclosing(self.pieces(outline)) as pieces:
                async for piece in pieces:
                    await asyncio.to_thread(whole.update, piece)
                    if (left := left - len(piece)) <= 0 and f"sha256:{whole.hexdigest()}" != digest:
                        break
                    yield piece
                    if not left:
                        return
            await self.forget(source, digest)
        raise LookupError(digest)

    async def forget(self, source: str, digest: str) -> None:
        await self.put(layers.outline_key(source, digest), bytes(_SIZE_BYTES))

    async def pieces(self, outline: BlobOutline) -> AsyncGenerator[bytes, None]:
        """Ends early at the first piece that is missing or damaged."""
        wanted, asked = deque(outline.pieces), deque[asyncio.Task[bytes]]()
        self._readers += 1
        try:
            while wanted or asked:
                while wanted and len(asked) < max(1, min(_MOST_AHEAD, _MOST_AHEAD_IN_ALL // self._readers)):
                    asked.append(start_task(self._piece(wanted.popleft())))
                if not (piece := await asked.popleft()):
                    return
                yield piece
        finally:
            self._readers -= 1
            for task in asked:
                task.cancel()

    async def get(self, key: str) -> bytes:
        return await self._ask(f"get {key}\n", b"")

    async def put(self, key: str, content: bytes) -> bool:
        return len(content) <= layers.PIECE_BYTES and await self._ask(f"put {key}\n", content) == layers.STORED

    async def _piece(self, sha256: bytes) -> bytes:
        content = await self.get(layers.piece_key(sha256))
        return content if (await asyncio.to_thread(hashlib.sha256, content)).digest() == sha256 else b""

    async def _ask(self, line: str, content: bytes) -> bytes:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                reader, writer = await asyncio.open_unix_connection(self._socket, limit=layers.PIECE_BYTES)
                with contextlib.closing(writer):
                    writer.write(line.encode())
                    writer.write(content)
                    writer.write_eof()
                    return await reader.read()
        except OSError:
            return b""


class BlobWriter:
    """Hashes a blob as it passes, and stores its pieces. It can be found only once `finish` has checked its digest."""

    def __init__(self, blobs: KeptBlobs) -> None:
        self._blobs = blobs
        self._whole = hashlib.sha256()
        self._hashes: list[bytes] = []
        self._rest = bytearray()
        self._storing: asyncio.Task[None] | None = None
        self._is_complete = True  # after the first failure nothing more is sent, so a stuck agent delays us only once
        self.size = 0

    async def add_kept(self, piece: bytes, sha256: bytes) -> None:
        """For the pieces at the blob's start that the cache still has."""
        await asyncio.to_thread(self._whole.update, piece)
        self._hashes.append(sha256)
        self.size += len(piece)

    async def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._rest += chunk
        while len(self._rest) >= layers.PIECE_BYTES:
            await self._start_storing()

    async def digest(self) -> str:
        """Call once all bytes are added."""
        if self._rest:
            await self._start_storing()
        if self._storing:
            await self._storing
        return f"sha256:{self._whole.hexdigest()}"

    async def finish(self, source: str, digest: str) -> bool:
        if await self.digest() != digest or not self._is_complete:
            return False
        outline = self.size.to_bytes(_SIZE_BYTES) + b"".join(self._hashes)
        return await self._blobs.put(layers.outline_key(source, digest), outline)

    async def _start_storing(self) -> None:
        """One piece is stored while the next arrives."""
        piece = bytes(memoryview(self._rest)[: layers.PIECE_BYTES])
        del self._rest[: layers.PIECE_BYTES]
        if self._storing:
            await self._storing
        self._storing = start_task(self._store(piece))

    async def _store(self, piece: bytes) -> None:
        await asyncio.to_thread(self._whole.update, piece)
        if self._is_complete:
            self._hashes.append(sha256 := (await asyncio.to_thread(hashlib.sha256, piece)).digest())
            self._is_complete = await self._blobs.put(layers.piece_key(sha256), piece)
