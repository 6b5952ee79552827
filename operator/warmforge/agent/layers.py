"""Lends the Docker proxy this job's part of the cache, for image layers, and says in the log what was pulled.

The proxy decides which layers the job may have. So the socket lies in a folder that the job does not mount.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from pathlib import Path

import structlog
from pydantic import BaseModel, ValidationError

from warmforge.cache.backend import chunks_of, read_start
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.layers import for_layers
from warmforge.protocol import layers
from warmforge.protocol.scopes import CacheAccess
from warmforge.tasks import serve_unix

_AT_ONCE = 8  # each request holds a piece in memory
_REQUEST_SECONDS = 60
_MOST_IN_SCRATCH = 256  # pieces; compile results need the rest of the scratch files' room
_WORTH_NAMING_BYTES = 1 << 20  # less than this from a host is a token or a web page

log = structlog.get_logger(__name__)


class LayerService:
    def __init__(self, tiers: TieredCache, access: Callable[[], CacheAccess | None]) -> None:
        self._tiers = tiers
        self._access = access
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def serve(self, folder: Path) -> None:
        listener = socket.socket(socket.AF_UNIX)
        try:
            (folder / layers.SOCKET).unlink(missing_ok=True)  # from before a restart
            listener.bind(str(folder / layers.SOCKET))
        except OSError as error:
            listener.close()
            log.warning("image layers are not kept", error=str(error))
            return
        await (await serve_unix(self._answer, listener)).serve_forever()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            try:
                async with asyncio.timeout(_REQUEST_SECONDS), self._slots:
                    verb, key = (await reader.readline()).decode().split()
                    if (access := self._access()) is None or not layers.KEY.fullmatch(key):
                        return
                    if verb == "get":
                        writer.write(await self._get(for_layers(access), key))
                    elif await self._put(for_layers(access), key, await reader.read()):
                        writer.write(layers.STORED)
                    await writer.drain()
            except ConnectionError:
                pass  # the pull was cancelled
            except Exception as error:
                log.warning("a request for an image layer failed", error=repr(error))

    async def _get(self, access: CacheAccess, key: str) -> bytes:
        entry = await self._tiers.get(access, key)
        return b"" if entry is None else await asyncio.to_thread(read_start, entry, layers.PIECE_BYTES)

    async def _put(self, access: CacheAccess, key: str, content: bytes) -> bool:
        local, uploads, remote = self._tiers.local, self._tiers.uploads, self._tiers.remote
        if access.write is None or not (local or uploads):
            return False
        while local is None and uploads and remote and uploads.unfinished > _MOST_IN_SCRATCH:
            if remote.writes.is_open:
                return False
            await asyncio.sleep(0.02)
        await self._tiers.put(access, key, len(content), chunks_of(content))
        return True


class PullReport(BaseModel):
    """The file that the proxy writes (docker/pulls/totals.py). The numbers are bytes."""

    cache: int = 0
    registries: int = 0
    unkept: int = 0  # the part of `registries` that could not be stored
    direct: dict[str, int] = {}  # by host, for connections that the proxy did not look into

    @classmethod
    def read(cls, folder: Path) -> "PullReport":
        try:
            return cls.model_validate_json((folder / layers.TOTALS).read_bytes())
        except (OSError, ValidationError):
            return cls()

    def summary(self) -> str | None:
        """For the job's closing line, beside the hit rates."""
        fetched = self.registries + sum(self._large_direct().values())
        if not (self.cache or fetched):
            return None
        return f"Docker pulled {_size(self.cache)} from the cache and {_size(fetched)} from the network"

    def sentences(self) -> list[str]:
        sentences = [
            f"Docker got {_size(size)} from {host} without the cache, which could not use that host as a registry."
            for host, size in self._large_direct().items()
        ]
        if self.unkept:
            sentences.append(f"{_size(self.unkept)} of image layers could not be kept for later jobs.")
        return sentences

    def _large_direct(self) -> dict[str, int]:
        return {host: size for host, size in self.direct.items() if size >= _WORTH_NAMING_BYTES}


def _size(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
