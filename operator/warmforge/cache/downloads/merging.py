"""Adds files to a stored manifest. Whoever holds the store merges them in, and no client replaces a manifest.

So jobs that end at the same time keep each other's files, and a job that may only write can add its own.
"""

import asyncio
import contextlib

from warmforge.cache.backend import Backend, Entry, chunks_of, read_start
from warmforge.cache.downloads.manifest import MAX_TEXT_BYTES, BadManifest, Manifest, decode, encode, merge, pruned
from warmforge.protocol.scopes import CacheAccess


async def add_to_manifest(backend: Backend, access: CacheAccess, key: str, additions: bytes, now: float) -> None:
    """The caller serializes calls for one key. Raises BadManifest if `additions` is malformed."""
    stored = await backend.get(access.model_copy(update={"read": (access.write,)}), key)
    content = await asyncio.to_thread(merged, stored, additions, now)
    await backend.put(access, key, len(content), chunks_of(content))


async def read_manifest(backend: Backend, access: CacheAccess, scope: str, key: str) -> Manifest:
    return await asyncio.to_thread(_decoded, await backend.get(access.model_copy(update={"read": (scope,)}), key))


def _decoded(stored: Entry | None) -> Manifest:
    if stored is not None:
        with contextlib.suppress(BadManifest):  # another format would have another key, so this manifest is damaged
            return decode(read_start(stored, MAX_TEXT_BYTES))
    return {}


def merged(stored: Entry | None, additions: bytes, now: float) -> bytes:
    manifest = _decoded(stored)
    merge(manifest, decode(additions))
    return encode(pruned(manifest, now))
