"""Remembers which images the jobs of one name have run on, so that a new image can be named as a cause of misses.

A volume keeps its copy of an entry even when the shared cache has a newer one, and two pools with different images may
take turns at a job. So each image gets an entry that never changes, which says when it replaced another.
"""

import asyncio
import contextlib

from warmforge.cache.backend import Backend, chunks_of
from warmforge.protocol.scopes import CacheAccess

KEY_PREFIX = "ccache/images/1/"  # the shared cache takes such a key as an entry of ccache's, and counts no hit for it
_ANSWER_SECONDS = 2


async def note_image(cache: Backend, access: CacheAccess, name_key: str, began: float, now: float) -> bool:
    """Records the job's image. True if, when the job began, the jobs of its name had run only on other images."""
    if not (name_key and access.toolchain):
        return False
    is_new = False
    name, digest = f"{KEY_PREFIX}{name_key}", access.toolchain
    image = f"{name}/{digest}"
    with contextlib.suppress(Exception):  # the job only loses an explanation
        async with asyncio.timeout(_ANSWER_SECONDS):
            first, replaced_at = await asyncio.gather(cache.get(access, name), cache.get(access, image))
            if isinstance(replaced_at, bytes):
                is_new = float(replaced_at) >= began
            else:
                is_new = first not in (None, digest.encode())
                await _put(cache, access, image, repr(now if is_new else 0))
            if first is None:
                await _put(cache, access, name, digest)
    return is_new


async def _put(cache: Backend, access: CacheAccess, key: str, text: str) -> None:
    if access.write:
        await cache.put(access, key, len(text), chunks_of(text.encode()))
