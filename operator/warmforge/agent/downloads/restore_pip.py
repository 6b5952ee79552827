"""Turns a stored response into the files that pip expects. Nothing is written until `check_response` has passed it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from warmforge.agent.downloads import pip_cache
from warmforge.agent.downloads.folder import FileStat, JobFolder, PartialFile
from warmforge.agent.downloads.pip_cache import (
    BODY,
    MAX_HEADER_BYTES,
    START_BYTES,
    WHOLE,
    PipResponse,
    UncacheableResponse,
)
from warmforge.cache.downloads.manifest import PIECE_BYTES, File


class PipResponseWriter:
    def __init__(self, folder: JobFolder, fetch: Callable[[bytes], Awaitable[bytes]]) -> None:
        self._folder, self._fetch = folder, fetch
        self._digest = self._piece = b""  # the last piece fetched; the next small file is often in it too

    async def write(self, path: str, file: File, header: File | None) -> FileStat:
        """`header` is given for a response that was stored as two files. Raises UncacheableResponse."""
        response, first = await self._check(file, header)
        stem = path.removesuffix(WHOLE)
        before, after = response.around(response.size, file.saved) if stem == path else (b"", b"")
        with contextlib.closing(PartialFile(self._folder, path if stem == path else stem + BODY)) as partial:
            await asyncio.to_thread(partial.write, before)
            for start in range(first, first + response.size, PIECE_BYTES):
                part = await self._read(file, start, min(PIECE_BYTES, first + response.size - start))
                await asyncio.to_thread(partial.write, part)
            stamp = await asyncio.to_thread(
                partial.finish, after, file._replace(size=len(before + after) + response.size)
            )
        if stem != path:  # the record comes last, because pip ignores a body without one
            record = b"".join(response.around(0, file.saved))
            with contextlib.closing(PartialFile(self._folder, stem)) as partial:
                await asyncio.to_thread(partial.finish, record, file._replace(size=len(record)))
        return stamp

    async def _check(self, file: File, header: File | None) -> tuple[PipResponse, int]:
        start = await self._read(header or file, 0, START_BYTES)
        first, end = pip_cache.body_span(start)
        body_start = await self._read(file, 0 if header else first, START_BYTES)
        after_body = await self._read(header or file, end, MAX_HEADER_BYTES)
        if header is None:
            return pip_cache.check_response(start, after_body, body_start, end - first), first
        response = pip_cache.check_response(start, after_body, body_start, file.size)
        if not response.is_immutable or header.saved != file.saved:
            raise UncacheableResponse("the two files may come from different responses")
        return response, 0

    async def _read(self, file: File, start: int, length: int) -> bytes:
        content, position, end = b"", file.offset + start, file.offset + min(start + length, file.size)
        digests = list(file.pieces())
        while position < end:
            index, offset = divmod(position, PIECE_BYTES)
            if index < len(digests) and digests[index] != self._digest:
                self._piece, self._digest = await self._fetch(digests[index]), digests[index]
            if index >= len(digests) or not (part := self._piece[offset : offset + end - position]):
                raise OSError("a file's size is not the listed one")
            content += part
            position += len(part)
        return content
