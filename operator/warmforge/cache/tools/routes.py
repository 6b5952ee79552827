"""Serves the build tools' requests from a `Backend`. The agent, the shared cache and `cache connect` all use this.

A cache fault must not fail a build. So when the backend raises, a read misses and a write seems to succeed. Only the
shared cache reports a dropped write, because an agent has to know which entries it must send again.
"""

from warmforge.cache.backend import Backend, Entry, read_start
from warmforge.cache.counts import HitCounts
from warmforge.cache.faults import FaultLog
from warmforge.cache.http import compression, hit_scope
from warmforge.cache.http.body import SIZE_HEADER, BadBody, Body, upload_size
from warmforge.cache.http.responses import send_entry, status_of_drop
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.tools import bundles, registry
from warmforge.cache.tools.interface import EntryKind, ResultKind
from warmforge.protocol.scopes import CacheAccess

MAX_ENTRY_BYTES = 8 << 30

_BUNDLE_HEADERS = [("content-type", bundles.MEDIA_TYPE), ("vary", "accept")]


class ToolRoutes:
    def __init__(
        self,
        backend: Backend,
        counts: HitCounts,
        max_entry_bytes: int = MAX_ENTRY_BYTES,
        *,
        bundles: bool = False,
        skips_known_blobs: bool = True,
        reports_drops: bool = False,
    ) -> None:
        """`bundles`: send a result together with its small blobs to a client that accepts that.

        `skips_known_blobs`: do not store a blob again that the backend already has.
        `reports_drops`: answer a write that was not stored with an error.
        """
        self.backend = backend
        self.faults = FaultLog()
        self.names_scopes = False  # whether a client that keeps copies is told which scope a hit came from
        self.compressor: compression.Compressor | None = None  # set to compress blobs for clients that ask
        self._counts = counts
        self._max_entry_bytes = max_entry_bytes
        self._bundles = bundles
        self._skips_known_blobs = skips_known_blobs
        self._reports_drops = reports_drops

    async def handle(
        self, request: Request, reply: Reply, path: str, access: CacheAccess | None, backend: Backend | None = None
    ) -> None:
        """`path` starts at the tool's name. With no `access`, the cache behaves as if it were empty.

        `backend` replaces the usual one for this request.
        """
        found = registry.match_entry(path)
        if found is None:
            await registry.protocol_of(path).answer_other(request, reply, path)
            return
        tool, kind, result_kind = found
        method, key, backend = request.method, kind.key(path, access), backend or self.backend
        if not kind.is_stored:
            access = None
        if access and len(access.read) > 1 and self.names_scopes and hit_scope.is_wanted(request):
            access, reply = await hit_scope.from_one_scope(backend, access, key, reply, has_blobs=bool(result_kind))
        if method == "GET" and result_kind:
            self._counts.add(tool, hit=await self._send_result(request, reply, backend, access, result_kind, key))
        elif method == "GET":
            entry = await self._get(backend, access, tool, kind, key) if access else None
            if entry and self.compressor and compression.is_long(entry) and registry.is_blob(key):
                await self.send_compressed(request, reply, access, entry, [])
            else:
                send_entry(reply, entry)
        elif method == "HEAD":
            reply.response_empty(200 if access and await self._has(backend, access, key) else 404, [])
        elif method == "PUT":
            status, problem = await self._put(request, reply, backend, access, tool, kind, key)
            reply.response_str(status, [], problem)
        else:
            reply.response_empty(405, [("allow", "GET, HEAD, PUT")])

    async def has(self, access: CacheAccess, path: str) -> bool:
        """Whether a HEAD request for `path` would find an entry."""
        found = registry.match_entry(path)
        return found is not None and await self._has(self.backend, access, found[1].key(path, access))

    async def send_compressed(
        self, request: Request, reply: Reply, access: CacheAccess | None, entry: Entry, headers: list[tuple[str, str]]
    ) -> None:
        """Only jobs, which may all write some scope, can make the server spend time on compressing."""
        part = compression.wanted_part(request) if self.compressor and access and access.write else None
        if self.compressor is None or part is None:
            send_entry(reply, entry, headers)
            return
        try:
            await self.compressor.send(reply, entry, part, headers)
        except OSError as error:
            self.faults.note(error)
            send_entry(reply, None)

    async def _send_result(
        self, request: Request, reply: Reply, backend: Backend, access: CacheAccess | None, kind: ResultKind, key: str
    ) -> bool:
        """Returns whether the lookup was a hit."""
        entry = packed = None
        if access:
            is_bundled = self._bundles and request.headers.get("accept") == bundles.MEDIA_TYPE
            try:
                if is_bundled and isinstance(result := await backend.get(access, key), bytes | None):
                    packed = None if result is None else await bundles.pack(backend, access, kind, result)
                else:
                    entry = await backend.get_result(access, key)
            except Exception as error:
                self.faults.note(error)
        if packed is None:
            send_entry(reply, entry)
        else:
            await self.send_compressed(request, reply, access, packed, _BUNDLE_HEADERS)
        return entry is not None or packed is not None

    async def _get(self, backend: Backend, access: CacheAccess, tool: str, kind: EntryKind, key: str) -> Entry | None:
        try:
            entry = await backend.get(access, key)
            header = read_start(entry, kind.header_bytes) if entry and kind.header_bytes else b""
        except Exception as error:
            self.faults.note(error)
            return None
        if entry is None or not kind.accepts(header):
            return None
        if kind.is_counted(header):
            self._counts.add(tool, hit=True)
        return entry

    async def _has(self, backend: Backend, access: CacheAccess, key: str) -> bool:
        try:
            if registry.result_kind(key):
                return await backend.get_result(access, key) is not None
            return await backend.has(access, key)
        except Exception as error:
            self.faults.note(error)
            return False

    async def _put(
        self,
        request: Request,
        reply: Reply,
        backend: Backend,
        access: CacheAccess | None,
        tool: str,
        kind: EntryKind,
        key: str,
    ) -> tuple[int, str]:
        is_compressed = SIZE_HEADER in request.headers
        if is_compressed and not (self.compressor and request.headers.get("content-encoding") == compression.FRAMES):
            return 415, "This server does not take that Content-Encoding."
        size = upload_size(request)
        if size is None:
            return 411, "Content-Length is required: without it an aborted upload looks complete"
        limit = min(self._max_entry_bytes, kind.max_bytes or self._max_entry_bytes)
        if size > limit:
            return 413, f"the limit is {limit} bytes"
        body = Body(
            compression.unframed(aiter(reply), size) if is_compressed else aiter(reply), size, registry.blob_sha256(key)
        )
        failure = None
        try:
            header = await body.peek(kind.header_bytes) if kind.header_bytes else b""
            if access and access.write and kind.accepts(header):
                failure = await self._store(backend, access, key, size, body)
            await body.drain()
        except BadBody as error:
            return 400, str(error)
        if kind.is_counted(header):
            self._counts.add(tool, hit=False)
        if failure and self._reports_drops:
            status = 202 if registry.PROTOCOLS[tool].fails_on_dropped_write(request) else status_of_drop(failure)
            return status, "The entry was not stored. `warmforge cache stats` shows the cause.\n"
        return 201, ""

    async def _store(self, backend: Backend, access: CacheAccess, key: str, size: int, body: Body) -> Exception | None:
        """Returns the error that kept the entry from being stored, if any."""
        try:
            # A tool uploads a blob without first asking whether the cache has it.
            skippable = self._skips_known_blobs and registry.is_blob(key)
            if skippable and await backend.has(access.model_copy(update={"read": (access.write,)}), key):
                return None
            await backend.put(access, key, size, body)
        except BadBody:
            raise
        except Exception as error:
            self.faults.note(error)
            return error
        return None
