"""The shared cache's URLs for download caches. Only agents call them."""

import asyncio
import re
import time
from collections.abc import Callable

from warmforge.cache.backend import Backend, Entry
from warmforge.cache.downloads import forks, manifest
from warmforge.cache.downloads.merging import add_to_manifest
from warmforge.cache.faults import FaultLog
from warmforge.cache.http import hit_scope
from warmforge.cache.http.body import BadBody, Body, content_length
from warmforge.cache.http.responses import send_entry, status_of_drop
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.protocol.scopes import CacheAccess

_KEY = re.compile(
    rf"{manifest.PIECE_PREFIX}(?P<piece>[0-9a-f]{{64}})|{manifest.MANIFEST_PREFIX}[0-9a-f]{{64}}/[a-z0-9.-]{{1,120}}"
)


class DownloadRoutes:
    def __init__(self, backend: Backend, faults: FaultLog, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._backend = backend
        self._faults = faults
        self._merging = asyncio.Lock()  # one lock for all keys, which also bounds the memory that merges take
        self._screening = asyncio.Lock()  # likewise, for filtering the manifests that forks read

    async def handle(self, request: Request, reply: Reply, key: str, access: CacheAccess) -> None:
        match = _KEY.fullmatch(key)
        try:
            if match is None:
                reply.response_empty(404, [])
            elif match["piece"] and hit_scope.is_wanted(request):
                narrowed, naming = await hit_scope.from_one_scope(self._backend, forks.for_pieces(access), key, reply)
                send_entry(naming, await self._backend.get(narrowed, key))
            elif request.method == "GET":
                send_entry(reply, await self._get(access, key, match["piece"]))
            elif request.method == "HEAD":
                reply.response_empty(200 if await self._backend.has(forks.for_known_pieces(access), key) else 404, [])
            elif request.method == "PUT":
                reply.response_empty(await self._put(request, reply, key, match["piece"], access), [])
            else:
                reply.response_empty(405, [("allow", "GET, HEAD, PUT")])
        except (BadBody, manifest.BadManifest) as error:
            reply.response_str(400, [], str(error))
        except Exception as error:
            self._faults.note(error)
            reply.response_empty(status_of_drop(error) if request.method == "PUT" else 404, [])

    async def _get(self, access: CacheAccess, key: str, piece: str | None) -> Entry | None:
        if piece or not forks.is_screened(access, key):
            return await self._backend.get(forks.for_pieces(access) if piece else access, key)
        async with self._screening:
            files = await forks.public_files(self._backend, access, key)
            return await asyncio.to_thread(manifest.encode, files) if files else None

    async def _put(self, request: Request, reply: Reply, key: str, piece: str | None, access: CacheAccess) -> int:
        size = content_length(request)
        if size is None:
            return 411
        if size > (manifest.PIECE_BYTES if piece else manifest.MAX_TEXT_BYTES):
            return 413
        body = Body(aiter(reply), size, piece)
        if piece:
            try:
                await self._backend.put(forks.for_pieces(access), key, size, body)
            finally:
                await body.drain()
        else:
            additions = await body.read()
            async with self._merging:
                await add_to_manifest(self._backend, access, key, additions, self._clock())
                if access.shares_downloads:
                    files = await asyncio.to_thread(manifest.decode, additions)
                    await forks.share(self._backend, access, key, files, int(self._clock()))
        return 201
