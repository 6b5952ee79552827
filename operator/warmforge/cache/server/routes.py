"""The shared cache's URLs: who is asking and for which repository. The rest is the wire's."""

import asyncio
import functools
import json
import re
import time

from warmforge.cache import generations
from warmforge.cache.downloads.manifest import KEY_PREFIX
from warmforge.cache.downloads.routes import DownloadRoutes
from warmforge.cache.http.admission import HEALTH_PATH
from warmforge.cache.http.body import BadBody, Body, content_length, discard
from warmforge.cache.http.rsgi import Application, Reply, Request
from warmforge.cache.http.shares import next_turn
from warmforge.cache.server.authentication import Authenticator, Denial
from warmforge.cache.server.metrics import PATH as METRICS_PATH
from warmforge.cache.server.purges import ServerPurges
from warmforge.cache.server.writes import WAS_PURGED
from warmforge.cache.tools.routes import ASK_AGAIN, ToolRoutes
from warmforge.protocol.repositories import FULL_NAME
from warmforge.protocol.scopes import CacheAccess

_ROUTE = re.compile(
    rf"/v1/({FULL_NAME})/"
    r"(?:bazel/([0-9a-f]{64})/(.{1,80})|((?:bazel|sccache|ccache|directories|missing|purges)\b.{0,512}))",
    re.ASCII,
)
_READ_ONLY = Denial(403, "This client may read the cache, but not write it.")
_WRITERS_ONLY = Denial(403, "Download caches can hold private packages, so a read-only client may not read them.")
_OUTDATED = Denial(generations.OUTDATED_STATUS, "There has been a purge. Ask for /purges, and follow it.")
_NOT_OWNER = Denial(503, "Another repository has had this name, and the bucket does not show the change yet.")
_JSON = [("content-type", "application/json"), ("cache-control", "no-store")]
_MAX_ASKED_BYTES = 128 << 10
_TOO_MANY = Denial(413, f"Send a Content-Length of at most {_MAX_ASKED_BYTES} bytes, and the rest in another request.")
_CHECKS_AT_ONCE = 16  # for a bucket's sake
_CHECKS_PER_TURN = 32
_PATIENT_SECONDS = 2  # under an agent's deadline
_TEXT = [("content-type", "text/plain; charset=utf-8")]
_CHALLENGE = [*_TEXT, ("www-authenticate", 'Basic realm="warmforge"')]


class SharedCacheRoutes:
    def __init__(
        self,
        gate: Authenticator,
        wire: ToolRoutes,
        purges: ServerPurges,
        *,
        metrics: Application | None = None,
        resumes: bool = False,
    ) -> None:
        """`resumes` says that a lookup which is asked again goes on where the last one stopped."""
        self._metrics = metrics
        self._resumes = resumes
        self._gate = gate
        self._purges = purges
        self._wire = wire
        self._downloads = DownloadRoutes(wire.backend, wire.faults) if wire.backend else None

    def caller_of(self, request: Request) -> str:
        """Jobs that write the same scope of a repository are one caller. So are all clients without a valid token."""
        authorization = request.headers.get("authorization")
        return self._gate.holder(authorization) if authorization else ""

    async def handle(self, request: Request, reply: Reply) -> None:
        if not (self._resumes and request.method in ("GET", "HEAD") and request.headers.get("prefer") == ASK_AGAIN):
            await self._route(request, reply)
            return
        try:
            async with asyncio.timeout(_PATIENT_SECONDS):
                await self._route(request, reply)
        except TimeoutError:
            reply.response_empty(202, [])

    async def _route(self, request: Request, reply: Reply) -> None:
        route = _ROUTE.fullmatch(request.path)
        if route is None:
            if request.path == HEALTH_PATH:
                reply.response_str(200, _TEXT, "ok\n")
            elif request.path == METRICS_PATH and self._metrics:
                await self._metrics(request, reply)
            else:
                reply.response_str(404, _TEXT, "The cache is under /v1/OWNER/REPO/, then bazel, sccache or ccache.\n")
            return
        repository, salt, salted_path, path = route.groups()
        access = self._gate.admit(repository.lower(), request.headers.get("authorization"))
        if isinstance(access, Denial):
            if request.method == "GET" and path and path.endswith("/.sccache_check"):
                reply.response_empty(404, [])  # sccache fails the compile if this probe is refused
            else:
                await _refuse(request, reply, access)
        elif access.repository_id and not await self._purges.claim(access):
            await _refuse(request, reply, _NOT_OWNER)
        elif path == generations.PATH and request.method == "GET":
            reply.response_str(200, _JSON, json.dumps(self._purges.generations(access)))
        elif (mark := request.headers.get(generations.MARK_HEADER)) and mark != self._mark(access):
            await _refuse(request, reply, _OUTDATED)
        elif access.write is None and request.method in ("PUT", "POST"):
            await _refuse(request, reply, _READ_ONLY)
        elif path == "missing" and request.method == "POST":
            await self._send_missing(request, reply, access)
        elif self._downloads and path and path.startswith(KEY_PREFIX):
            if access.write is None:  # every job writes some scope
                await _refuse(request, reply, _WRITERS_ONLY)
            else:
                self._watch_for_purge(request, access)
                await self._downloads.handle(request, reply, path, access)
        else:
            self._watch_for_purge(request, access)
            if salt:
                path, access = f"bazel/{salted_path}", _salted(access, salt)
            await self._wire.handle(request, reply, path, access)

    def _watch_for_purge(self, request: Request, access: CacheAccess) -> None:
        if request.method == "PUT":
            before = self._purges.generations(access)
            WAS_PURGED.set(lambda: self._purges.generations(access) != before)

    def _mark(self, access: CacheAccess) -> str:
        return generations.mark(self._purges.generations(access))

    async def _send_missing(self, request: Request, reply: Reply, access: CacheAccess) -> None:
        """Of the paths in the body, one to a line, those that a HEAD request would not find."""
        size = content_length(request)
        if size is None or size > _MAX_ASKED_BYTES:
            await _refuse(request, reply, _TOO_MANY)
            return
        try:
            paths = (await Body(aiter(reply), size).read()).decode("latin-1").split()
        except BadBody as error:
            reply.response_str(400, _TEXT, str(error))
            return
        missing, began = [], time.monotonic()
        for start in range(0, len(paths), _CHECKS_AT_ONCE):
            if start and start % _CHECKS_PER_TURN == 0:
                await next_turn(time.monotonic() - began)
                began = time.monotonic()
            batch = paths[start : start + _CHECKS_AT_ONCE]
            found = await asyncio.gather(*(self._wire.has(access, path) for path in batch))
            missing += [f"{path}\n" for path, is_there in zip(batch, found, strict=True) if not is_there]
        reply.response_str(200, _TEXT, "".join(missing))


def _salted(access: CacheAccess, salt: str) -> CacheAccess:
    """A job's grant names its image, and the job cannot choose another."""
    return access if access.toolchain else _with_toolchain(access, salt)


@functools.lru_cache(1024)
def _with_toolchain(access: CacheAccess, toolchain: str) -> CacheAccess:
    return access.model_copy(update={"toolchain": toolchain})


async def _refuse(request: Request, reply: Reply, refusal: Denial) -> None:
    await discard(request, aiter(reply))
    reply.response_str(refusal.status, _CHALLENGE if refusal.status == 401 else _TEXT, f"{refusal.reason}\n")
