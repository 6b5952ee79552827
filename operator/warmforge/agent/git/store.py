"""The stored packs of one remote repository, on the volume and in the shared cache.

A list is read from both, because either may be newer. Uploads are awaited, because a list must follow its pieces.
"""

import asyncio
import contextlib
import hashlib
import sqlite3
from collections import deque
from pathlib import Path

from pydantic import ValidationError

from warmforge.agent.git.pack_list import PackList, PiecedFile
from warmforge.agent.git.synced_file import SyncedFile
from warmforge.cache.backend import Chunks, Entry, chunks_of, read_start
from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.remote import HitOrigin
from warmforge.cache.client.tiered import TieredCache
from warmforge.protocol.git_objects import PIECE_BYTES, list_key, piece_key
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs
from warmforge.tasks import start_task

_PIECES_AHEAD = 6
_UPLOAD_SECONDS = 10  # for one piece


class MissingPiece(Exception):
    pass


class PackStore:
    def __init__(self, tiers: TieredCache, access: CacheAccess, url: str, kind: str, *, is_open: bool) -> None:
        self._tiers, self._is_open = tiers, is_open
        self._access = access.model_copy(update={"read": tuple(filter(filled_by_trusted_jobs, access.read))})
        self._list_key = list_key(url, kind, is_open=is_open)
        self._mark = tiers.mark  # after a purge this no longer matches, and nothing more is saved
        # A tier gets no more after its first failed write, so none has a list without its pieces.
        self._volume, self._shared = tiers.local, tiers.remote

    async def lists(self) -> list[PackList]:
        """The newest first."""

        async def receive(size: int | None, chunks: Chunks, source: HitOrigin) -> bytes | None:
            return None if size is None or size > PIECE_BYTES else b"".join([chunk async for chunk in chunks])

        entries: list[Entry | None] = []
        with contextlib.suppress(OSError, sqlite3.Error):
            if self._tiers.local:
                entries.append(await self._tiers.local.get(self._access, self._list_key))
        with contextlib.suppress(Unavailable):
            if self._tiers.remote:
                entries.append(await self._tiers.remote.get(self._list_key, receive))
        found = []
        for entry in filter(None, entries):
            with contextlib.suppress(OSError, ValidationError):
                listed = PackList.model_validate_json(await asyncio.to_thread(read_start, entry, PIECE_BYTES))
                found += [] if listed in found else [listed]
        return sorted(found, key=lambda each: -each.saved)

    async def restore(self, files: dict[Path, PiecedFile]) -> None:
        """Raises `MissingPiece` unless all files are whole."""
        digests = (digest for file in files.values() for digest in file.pieces)
        ahead: deque[asyncio.Task[bytes | None]] = deque()
        try:
            for path, file in files.items():
                with contextlib.closing(SyncedFile(path)) as output:
                    for _ in file.pieces:
                        while len(ahead) < _PIECES_AHEAD and (digest := next(digests, None)):
                            ahead.append(start_task(self._piece(digest)))
                        if (content := await ahead.popleft()) is None:
                            raise MissingPiece
                        await asyncio.to_thread(output.write, content)
        finally:
            for task in ahead:
                task.cancel()

    async def add_file(self, path: Path) -> PiecedFile:
        pieces = []
        with await asyncio.to_thread(path.open, "rb") as file:
            while content := await asyncio.to_thread(file.read, PIECE_BYTES):
                pieces.append((await asyncio.to_thread(hashlib.sha256, content)).hexdigest())
                await self._put(piece_key(pieces[-1], is_open=self._is_open), content)
            return PiecedFile(size=file.tell(), pieces=tuple(pieces))

    async def put_list(self, listed: PackList) -> None:
        content = listed.model_dump_json().encode()
        if len(content) > PIECE_BYTES:
            raise OSError("its list of commits is too long")
        await self._put(self._list_key, content)

    async def _piece(self, digest: str) -> bytes | None:
        def checked(entry: Entry) -> bytes | None:
            content = read_start(entry, PIECE_BYTES)
            return content if hashlib.sha256(content).hexdigest() == digest else None

        with contextlib.suppress(OSError, sqlite3.Error):
            if entry := await self._tiers.get(self._access, piece_key(digest, is_open=self._is_open)):
                return await asyncio.to_thread(checked, entry)
        return None

    async def _put(self, key: str, content: bytes) -> None:
        if self._mark != self._tiers.mark:
            raise OSError("the cache has been purged")
        await asyncio.gather(self._put_on_volume(key, content), self._upload(key, content))
        if not (self._volume or self._shared):
            raise OSError("neither a volume nor the shared cache took it")

    async def _put_on_volume(self, key: str, content: bytes) -> None:
        try:
            if self._volume:
                await self._volume.put(self._access, key, len(content), chunks_of(content))
        except (OSError, sqlite3.Error):
            self._volume = None

    async def _upload(self, key: str, content: bytes) -> None:
        try:
            if self._shared:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    await self._shared.put(key, content, self._mark)
        except (Unavailable, TimeoutError):
            self._shared = None
