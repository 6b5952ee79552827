"""A `DiskStore` as a `Backend`. The event loop serves what is in memory, and threads wait for the disk."""

import asyncio
import contextlib
import errno
import os
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from warmforge.cache.backend import Entry
from warmforge.cache.faults import FaultLog
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.upload import TinyUpload, Upload
from warmforge.cache.tools import registry
from warmforge.protocol.scopes import CacheAccess

_MAINTENANCE_SECONDS = 0.2
_WRITE_BYTES = 48 << 10  # small, because a build tool may upload over 100 connections at once
_ONLY_IF_IN_MEMORY: int = getattr(os, "RWF_NOWAIT", 0)
_UNKNOWN_FLAG = (errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)

T = TypeVar("T")


class LocalBackend:
    def __init__(self, store: DiskStore) -> None:
        self.store = store
        self._threads = ThreadPoolExecutor(8, "store")
        self._reads_on_loop = bool(_ONLY_IF_IN_MEMORY)
        self._faults = FaultLog()

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        record = self.store.find(access, key)
        if record is None:
            return None
        if self._reads_on_loop or record.content is not None:
            try:
                return self.store.read(record, _ONLY_IF_IN_MEMORY)
            except OSError as error:
                if error.errno in _UNKNOWN_FLAG:  # this file system cannot say whether a read would wait
                    self._reads_on_loop = False
        return await self._in_thread(self.store.read, record)

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        return await registry.get_whole_result(self, access, key)

    async def has(self, access: CacheAccess, key: str) -> bool:
        record = self.store.find(access, key)
        return record is not None and self.store.is_present(record)

    async def put(
        self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes], copy_of: str | None = None
    ) -> None:
        """See `DiskStore.begin` for `copy_of`."""
        upload = self.store.begin(access, key, size, copy_of)
        if upload is None:
            return
        if self.store.is_behind or self.store.is_short_of_disk:
            try:
                await self._in_thread(self.store.settle)
            except BaseException:
                upload.close()
                raise
        if isinstance(upload, TinyUpload):
            with contextlib.closing(upload):
                _finish(upload, b"".join([chunk async for chunk in chunks]))
            return
        try:
            unwritten = b""
            async for chunk in chunks:
                unwritten += chunk
                if len(unwritten) >= _WRITE_BYTES:
                    await self._in_thread(upload.write, unwritten)
                    unwritten = b""
            await self._in_thread(_finish, upload, unwritten)
        except BaseException:
            await self._in_thread(upload.close)
            raise

    async def unsent(self, access: CacheAccess, start: int) -> list[tuple[int, str]]:
        await self.flush()
        return await self._in_thread(self.store.unsent, access, start)

    async def maintain_forever(self) -> None:
        while True:
            try:
                more = await self._in_thread(self.store.maintain)
            except (OSError, sqlite3.Error) as error:
                self._faults.note(error)
                more = False
            if not more:
                await asyncio.sleep(_MAINTENANCE_SECONDS)

    async def flush(self) -> None:
        """Indexes every finished upload."""
        await self._in_thread(self.store.maintain)

    def stored_bytes(self) -> int:
        return self.store.usage().bytes

    async def _in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


def _finish(upload: Upload, rest: bytes) -> None:
    upload.write(rest)
    upload.commit()
