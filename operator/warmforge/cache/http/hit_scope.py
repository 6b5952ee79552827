"""Tells an agent which scope a hit came from, so that its volume can store a copy of a trusted entry as trusted."""

import functools
from typing import cast

from warmforge.cache.backend import Backend
from warmforge.cache.generations import MARK_HEADER, SCOPE_HEADER
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.protocol.scopes import CacheAccess

_Headers = list[tuple[str, str]]


def is_wanted(request: Request) -> bool:
    """Only a client that follows purges may keep a copy for other jobs."""
    return request.method == "GET" and MARK_HEADER in request.headers


async def from_one_scope(
    backend: Backend, access: CacheAccess, key: str, reply: Reply, *, has_blobs: bool = False
) -> tuple[CacheAccess, Reply]:
    """An access that starts reading at the first scope that has `key`, and a reply that names that scope.

    The scopes before it are no longer read, so the name stays true even if one of them gets the key meanwhile.
    `has_blobs` keeps the later scopes readable, because a result's blobs may be stored there.
    """
    if not access.read:
        return access, reply
    for index, scope in enumerate(access.read[:-1]):
        alone = reading(access, (scope,))
        try:
            is_there = await backend.has(alone, key)
        except Exception:  # the read that follows meets the same fault, and reports it
            is_there = False
        if is_there:
            narrowed = reading(access, access.read[index:]) if has_blobs else alone
            return narrowed, _with_scope(reply, scope)
    return reading(access, access.read[-1:]), _with_scope(reply, access.read[-1])


@functools.lru_cache(4096)
def reading(access: CacheAccess, scopes: tuple[str, ...]) -> CacheAccess:
    return access.model_copy(update={"read": scopes})


def _with_scope(reply: Reply, scope: str) -> Reply:
    return cast(Reply, _ReplyWithScope(reply, scope))


class _ReplyWithScope:
    def __init__(self, reply: Reply, scope: str) -> None:
        self._reply = reply
        self._header = (SCOPE_HEADER, scope)

    def __getattr__(self, name: str) -> object:
        return getattr(self._reply, name)

    def response_bytes(self, status: int, headers: _Headers, body: bytes) -> None:
        self._reply.response_bytes(status, [*headers, self._header], body)

    def response_file(self, status: int, headers: _Headers, file: str) -> None:
        self._reply.response_file(status, [*headers, self._header], file)
