"""The shared cache's URLs for the image layers of Docker pools, and for git's objects. Only agents call them."""

import re

from warmforge.cache.backend import Backend
from warmforge.cache.faults import FaultLog
from warmforge.cache.http import hit_scope
from warmforge.cache.http.body import BadBody, Body, content_length
from warmforge.cache.http.responses import send_entry, status_of_drop
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.protocol import git_objects, layers
from warmforge.protocol.scopes import CacheAccess


def for_layers(access: CacheAccess) -> CacheAccess:
    """A layer can be private, and a privileged job can take its agent's grant. So a fork reads only its own scope."""
    if not access.fork:
        return access
    return access.model_copy(update={"read": tuple(scope for scope in access.read if scope == access.write)})


def _parse(key: str, access: CacheAccess) -> tuple[re.Match[str] | None, CacheAccess]:
    match = layers.KEY.fullmatch(key) or git_objects.KEY.fullmatch(key)
    return match, access if key.startswith(git_objects.FOR_FORKS_PREFIX) else for_layers(access)


class LayerRoutes:
    def __init__(self, backend: Backend, faults: FaultLog) -> None:
        self._backend = backend
        self._faults = faults

    async def handle(self, request: Request, reply: Reply, key: str, access: CacheAccess) -> None:
        match, access = _parse(key, access)
        try:
            if match is None:
                reply.response_empty(404, [])
            elif request.method == "GET":
                if hit_scope.is_wanted(request):
                    access, reply = await hit_scope.from_one_scope(self._backend, access, key, reply)
                send_entry(reply, await self._backend.get(access, key))
            elif request.method == "PUT":
                reply.response_empty(await self._put(request, reply, key, match["piece"], access), [])
            else:
                reply.response_empty(405, [("allow", "GET, PUT")])
        except BadBody as error:
            reply.response_str(400, [], str(error))
        except Exception as error:
            self._faults.note(error)
            reply.response_empty(status_of_drop(error) if request.method == "PUT" else 404, [])

    async def has(self, access: CacheAccess, key: str) -> bool:
        match, access = _parse(key, access)
        try:
            return match is not None and await self._backend.has(access, key)
        except Exception as error:
            self._faults.note(error)
            return False

    async def _put(self, request: Request, reply: Reply, key: str, piece: str | None, access: CacheAccess) -> int:
        size = content_length(request)
        if size is None:
            return 411
        if size > layers.PIECE_BYTES:
            return 413
        body = Body(aiter(reply), size, piece)
        try:
            await self._backend.put(access, key, size, body)
        finally:
            await body.drain()
        return 201
