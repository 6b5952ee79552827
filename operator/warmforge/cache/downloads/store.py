"""One job's access to the download caches, on its volume and in the shared cache.

An error becomes a miss, and is kept in `problem` for the job's log.

This differs from `TieredCache`, which reads the first tier that has an entry and uploads in the background. A manifest
is read from both tiers, because either may be newer. Uploads are awaited, because a manifest may be stored only after
its pieces.
"""

import asyncio
import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator

from warmforge.cache.backend import Chunks, chunks_of, read_start
from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.remote import HitOrigin
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.downloads import forks, manifest
from warmforge.cache.downloads.manifest import BadManifest, Manifest, manifest_key, piece_key
from warmforge.cache.downloads.merging import add_to_manifest
from warmforge.protocol.scopes import CacheAccess

_UPLOAD_SECONDS = 10  # for one piece; the job waits, and holds its GPU
_WORTH_ASKING_BYTES = 32 << 10
_CHEAP_TO_HASH = 64 << 10


class DownloadStore:
    def __init__(self, tiers: TieredCache, access: CacheAccess, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self.access = access
        self._for_pieces = forks.for_pieces(access)
        self.problem: str | None = None
        self._tiers = tiers
        self._mark = tiers.mark  # after a purge this no longer matches, and nothing more is saved
        self._volume = tiers.local
        self._remote = tiers.remote
        self._writes_volume = tiers.local is not None
        self._writes_shared = tiers.remote is not None

    @property
    def takes_writes(self) -> bool:
        """Whether either tier still takes writes. A tier gets no more after its first failed write."""
        return self._writes_volume or self._writes_shared

    async def manifests(self, folder: str, scope: str) -> tuple[Manifest, Manifest]:
        """The volume's manifest of the folder, and the shared cache's."""
        key = manifest_key(folder, scope)
        local = await self._volumes_manifest(key, scope)
        shared = await self._read_shared(key, manifest.MAX_TEXT_BYTES)
        return local, await self._decode(shared[0] if shared else None)

    async def piece(self, digest: bytes, *, keep: bool = True) -> bytes | None:
        """`keep` leaves a copy on the volume, if the piece came from the shared cache."""
        key = piece_key(digest)
        content = await self._read_volume(self._for_pieces, key, manifest.PIECE_BYTES)
        if content is not None and await _sha256(content) == digest:
            return content
        fetched = await self._read_shared(key, manifest.PIECE_BYTES)
        if fetched is None or await _sha256(fetched[0]) != digest:
            return None
        content, source = fetched
        if keep:
            with self._noting_faults():
                await self._tiers.keep(self._for_pieces, key, len(content), chunks_of(content), source)
        return content

    async def add_piece(self, digest: bytes, content: bytes) -> bool:
        """Stores the piece in both tiers. Returns whether the shared cache has it now."""
        key = piece_key(digest)
        with self._noting_faults():
            if self._volume is not None and not await self._volume.has(forks.for_known_pieces(self.access), key):
                await self._write_volume(key, content)
        if len(content) > _WORTH_ASKING_BYTES and await self.is_shared(digest):
            return True
        if self._remote is not None and self._writes_shared:
            with self._uploading():
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    await self._remote.put(key, content, self._mark)
                return True
        return False

    async def is_shared(self, digest: bytes) -> bool:
        """Whether the shared cache has the piece. Asking also protects it from eviction there."""
        if self._remote is not None and self._writes_shared and self.access.read:
            with self._uploading():
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    return not await self._remote.lacks(piece_key(digest))
        return False

    async def has_pieces(self, file: manifest.File) -> bool:
        """Whether the shared cache has all of the file's pieces, or without one the volume."""
        if not self.shares:
            return await self._volume_has(file)
        return all([await self.is_shared(digest) for digest in file.pieces()])

    @property
    def shares(self) -> bool:
        return self._writes_shared

    @property
    def has_shared_cache(self) -> bool:
        return self._remote is not None

    async def add_files(self, folder: str, files: Manifest, shared: Manifest) -> set[str]:
        """Adds `files` to the volume's manifest, and `shared` to the shared cache's. Returns what a job can restore.

        `shared` must hold only files whose pieces the shared cache has.
        """
        listed, shared = await self.add_entries(folder, files, shared)
        kept = set(shared)
        if self._volume is not None and listed:
            with self._noting_faults():
                await self._volume.flush()  # eviction runs in the background, and must come before the count below
        for group in manifest.by_piece(item for item in listed.items() if item[0] not in kept):
            if await self._volume_has(group[0][1]):
                kept.update(path for path, _ in group)
        return kept

    async def add_entries(self, folder: str, local: Manifest, shared: Manifest) -> tuple[Manifest, Manifest]:
        """Adds to the volume's manifest and to the shared cache's. Returns the entries that each took."""
        key = manifest_key(folder, str(self.access.write))
        on_volume: Manifest = {}
        in_shared: Manifest = {}
        if self._volume is not None and local and self._mark == self._tiers.mark:
            with self._noting_faults():
                additions = await asyncio.to_thread(manifest.encode, local)
                await add_to_manifest(self._volume, self.access, key, additions, self._clock())
                on_volume = local
                if self.access.shares_downloads:
                    await forks.share(self._volume, self.access, key, local, int(self._clock()))
        if self._remote is not None and shared:
            with self._uploading():
                await self._remote.put(key, await asyncio.to_thread(manifest.encode, shared), self._mark)
                in_shared = shared
        return on_volume, in_shared

    async def _volume_has(self, file: manifest.File) -> bool:
        """A small volume drops or evicts pieces without an error."""
        own = self._for_pieces.model_copy(update={"read": (self._for_pieces.write, *self._for_pieces.read)})
        with self._noting_faults():
            if self._volume is not None:
                return all([await self._volume.has(own, piece_key(digest)) for digest in file.pieces()])
        return False

    async def _volumes_manifest(self, key: str, scope: str) -> Manifest:
        if not forks.is_screened(self.access, key):
            access = self.access.model_copy(update={"read": (scope,)})
            return await self._decode(await self._read_volume(access, key, manifest.MAX_TEXT_BYTES))
        with self._noting_faults():
            if self._volume is not None:
                return await forks.public_files(self._volume, self.access, key)
        return {}

    async def _decode(self, content: bytes | None) -> Manifest:
        if content is not None:
            with self._noting_faults():
                return await asyncio.to_thread(manifest.decode, content)
        return {}

    async def _read_volume(self, access: CacheAccess, key: str, limit: int) -> bytes | None:
        with self._noting_faults():
            if self._volume is not None and (entry := await self._volume.get(access, key)) is not None:
                return entry if isinstance(entry, bytes) else await asyncio.to_thread(read_start, entry, limit)
        return None

    async def _read_shared(self, key: str, limit: int) -> tuple[bytes, HitOrigin] | None:
        async def receive(size: int | None, chunks: Chunks, source: HitOrigin) -> tuple[bytes, HitOrigin] | None:
            return None if size is None or size > limit else (b"".join([chunk async for chunk in chunks]), source)

        if self._remote is not None:
            try:
                return await self._remote.get(key, receive)
            except Unavailable as error:
                self.problem = f"the shared cache had trouble: {self._remote.faults.latest or error}"
        return None

    async def _write_volume(self, key: str, content: bytes) -> None:
        if self._volume is not None and self._writes_volume and self._mark == self._tiers.mark:
            with self._noting_faults():
                await self._volume.put(self._for_pieces, key, len(content), chunks_of(content))
                return
            self._writes_volume = False

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except BadManifest as error:
            self.problem = str(error)
        except (OSError, sqlite3.Error) as error:
            self.problem = f"the cache volume had trouble: {getattr(error, 'strerror', None) or error}"

    @contextlib.contextmanager
    def _uploading(self) -> Iterator[None]:
        try:
            yield
        except (Unavailable, TimeoutError) as error:
            self._writes_shared = False
            self.problem = f"the shared cache had trouble: {str(error) or 'it did not answer in time'}"


async def _sha256(content: bytes) -> bytes:
    if len(content) <= _CHEAP_TO_HASH:
        return hashlib.sha256(content).digest()
    return (await asyncio.to_thread(hashlib.sha256, content)).digest()
