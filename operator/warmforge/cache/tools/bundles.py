"""A bundle is a result and its small blobs in one response, which spares an agent a request for each blob.

Each part is its length in four bytes, then its content. The result comes first. Blobs carry no key, because the
receiver computes it from the content.
"""

from collections.abc import Iterator
from functools import partial

from warmforge.cache.backend import Backend
from warmforge.cache.tools.interface import ResultKind
from warmforge.protocol.scopes import CacheAccess

MEDIA_TYPE = "application/vnd.warmforge.bundle.v1"
MAX_BYTES = 128 << 10
_LENGTH_BYTES = 4


async def pack(backend: Backend, access: CacheAccess, kind: ResultKind, result: bytes) -> bytes | None:
    """None if one of the result's blobs is missing. Blobs are included up to the first that does not fit."""
    parts = [result]
    room = MAX_BYTES - _LENGTH_BYTES - len(result)

    async def add(key: str) -> bool:
        nonlocal room
        if room <= 0:
            return await backend.has(access, key)
        blob = await backend.get(access, key)
        room -= _LENGTH_BYTES + len(blob) if isinstance(blob, bytes) else MAX_BYTES
        if isinstance(blob, bytes) and room >= 0:
            parts.append(blob)
        return blob is not None

    if not await kind.visit_blobs(result, add, partial(backend.get, access)):
        return None
    return b"".join([len(part).to_bytes(_LENGTH_BYTES) + part for part in parts])


def unpack(bundle: bytes) -> tuple[bytes, list[bytes]]:
    """The result and its blobs. Raises ValueError if the bundle is damaged."""
    result, *blobs = _parts(bundle)
    return result, blobs


def _parts(bundle: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(bundle):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(bundle[end:start])
        if end > len(bundle):
            raise ValueError("cut short")
        yield bundle[start:end]
