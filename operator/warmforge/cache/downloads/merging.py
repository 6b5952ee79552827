"""A manifest is never replaced, only added to, by whoever holds the store.

So jobs that end together keep each other's files, and a write-only build adds its own without reading.
"""

import asyncio
import contextlib

from warmforge.cache.backend import Backend, Entry, chunks_of, read_start
from warmforge.cache.downloads.manifest import MAX_TEXT_BYTES, BadManifest, Manifest, decode, encode, merge, pruned
from warmforge.protocol.scopes import CacheAccess


async def add_to_manifest(backend: Backend, access: CacheAccess, key: str, additions: bytes, now: float) -> None:
    """The caller allows one at a time for a key. Raises BadManifest if `additions` is one."""
    stored = await backend.get(access.model_copy(update={"read": (access.write,)}), key)
    content = await asyncio.to_thread(_merged, stored, additions, now)
    await backend.put(access, key, len(content), chunks_of(content))


async def read_manifest(backend: Backend, access: CacheAccess, scope: str, key: str) -> Manifest:
    return await asyncio.to_thread(_decoded, await backend.get(access.model_copy(update={"read": (scope,)}), key))


def _decoded(stored: Entry | None) -> Manifest:
    if stored is not None:
        with contextlib.suppress(BadManifest):  # another version has another key, so this is damage
            return decode(read_start(stored, MAX_TEXT_BYTES))
    return {}


def _merged(stored: Entry | None, additions: bytes, now: float) -> bytes:
    manifest = _decoded(stored)
    merge(manifest, decode(additions))
    return encode(pruned(manifest, now))
