"""The HTTP that Bazel, sccache and ccache speak. Whatever goes wrong behind it, a read misses.

A write then seems to succeed, except in the shared cache, whose clients must know what is stored.
"""

import errno
import re

from warmforge.cache import bundle, sources
from warmforge.cache.backend import Backend, Entry, NotStored, read_start
from warmforge.cache.counts import HitCounts
from warmforge.cache.faults import FaultLog
from warmforge.cache.http.body import BadBody, Body, content_length, discard
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.tools import bazel, ccache
from warmforge.protocol.scopes import CacheAccess

MAX_ENTRY_BYTES = 8 << 30
ASK_AGAIN = "respond-async"  # a lookup that prefers this may be answered 202, and is then repeated

_PREFIX = r"(?:[\w-][\w.-]{0,63}/){0,6}"  # sccache's fan-out, and any prefix that a user adds
_ENTRY = re.compile(
    r"bazel/ac/(?P<action>[0-9a-f]{64})"
    r"|bazel/cas/(?P<blob>[0-9a-f]{64})"
    rf"|sccache/{_PREFIX}(?P<sccache>[0-9a-f]{{64}})"
    rf"|ccache/inputs/{_PREFIX}(?P<inputs>[0-9a-z]{{16,80}})"  # the launcher's record of what a compile looked for
    rf"|ccache/checked/{_PREFIX}(?P<checked>[0-9a-z]{{16,80}})"  # the launcher's ccache, whose manifests it checks
    rf"|ccache/{_PREFIX}(?P<ccache>[0-9a-z]{{16,80}})"
    rf"|sccache/{_PREFIX}(?P<probe>\.sccache_check)",
    re.ASCII,
)
_KEY_VERSION = 2  # of an image's action results. The first kept them whatever the machine and the installed tools.
_CCACHE_KINDS = ("ccache", "checked")
_BUNDLE_HEADERS = [("content-type", bundle.MEDIA_TYPE), ("vary", "accept")]
_FOLDER = re.compile(rf"sccache/{_PREFIX}", re.ASCII)
# Every folder exists, which spares sccache its MKCOL calls. It parses the date strictly.
_FOLDER_PROPERTIES = (
    '<?xml version="1.0" encoding="utf-8"?><D:multistatus xmlns:D="DAV:"><D:response><D:href>{}</D:href>'
    "<D:propstat><D:prop><D:resourcetype><D:collection/></D:resourcetype>"
    "<D:getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</D:getlastmodified></D:prop>"
    "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"
)


class ToolRoutes:
    def __init__(
        self,
        backend: Backend | None,
        counts: HitCounts,
        max_entry_bytes: int = MAX_ENTRY_BYTES,
        *,
        bundles: bool = False,
        skips_known_blobs: bool = True,
        reports_drops: bool = False,
    ) -> None:
        self.backend = backend
        self.faults = FaultLog()
        self.names_scopes = False  # of hits, to clients that keep copies
        self._counts = counts
        self._max_entry_bytes = max_entry_bytes
        self._bundles = bundles
        self._skips_known_blobs = skips_known_blobs
        self._reports_drops = reports_drops

    async def handle(self, request: Request, reply: Reply, path: str, access: CacheAccess | None) -> None:
        """`path` starts at the tool's name. With no `access`, the cache behaves as if it were empty."""
        method = request.method
        match = _ENTRY.fullmatch(path)
        if match is None:
            await _answer_folder(request, reply, path)
            return
        kind = str(match.lastgroup)
        key = _key(kind, path, access)
        if kind == "probe":
            access = None
        if access and len(access.read) > 1 and self.names_scopes and self.backend and sources.is_wanted(request):
            access, reply = await sources.from_one_scope(self.backend, access, key, reply)
        if method == "GET" and kind == "action":
            await self._send_result(
                reply, access, key, self._bundles and request.headers.get("accept") == bundle.MEDIA_TYPE
            )
        elif method == "GET":
            send_entry(reply, await self._get(access, kind, key))
        elif method == "HEAD":
            reply.response_empty(200 if await self._has(access, kind, key) else 404, [])
        elif method == "PUT":
            status, problem = await self._put(request, reply, access, kind, key)
            reply.response_str(status, [], problem)
        else:
            reply.response_empty(405, [("allow", "GET, HEAD, PUT")])

    async def has(self, access: CacheAccess, path: str) -> bool:
        """What a HEAD request would say."""
        match = _ENTRY.fullmatch(path)
        if match is None:
            return False
        kind = str(match.lastgroup)
        return await self._has(access, kind, _key(kind, path, access))

    async def _send_result(self, reply: Reply, access: CacheAccess | None, key: str, bundled: bool) -> None:
        entry = packed = None
        if access and self.backend:
            try:
                if bundled and isinstance(result := await self.backend.get(access, key), bytes | None):
                    packed = None if result is None else await bundle.pack(self.backend, access, result)
                else:
                    entry = await self.backend.get_result(access, key)
            except Exception as error:
                self.faults.note(error)
        self._counts.add("bazel", hit=entry is not None or packed is not None)
        if packed is None:
            send_entry(reply, entry)
        else:
            reply.response_bytes(200, _BUNDLE_HEADERS, packed)

    async def _get(self, access: CacheAccess | None, kind: str, key: str) -> Entry | None:
        entry = None
        if access and self.backend:
            try:
                entry = await self.backend.get(access, key)
                header = read_start(entry, ccache.HEADER_BYTES) if entry and kind in _CCACHE_KINDS else b""
                if ccache.is_result(header):
                    self._counts.add("ccache", hit=True)
                elif _is_unchecked_manifest(kind, header):
                    entry = None
            except Exception as error:
                self.faults.note(error)
                entry = None
        if kind == "sccache" and entry is not None:
            self._counts.add("sccache", hit=True)
        return entry

    async def _has(self, access: CacheAccess | None, kind: str, key: str) -> bool:
        if not (access and self.backend):
            return False
        try:
            if kind != "action":
                return await self.backend.has(access, key)
            return await self.backend.get_result(access, key) is not None
        except Exception as error:
            self.faults.note(error)
            return False

    async def _put(
        self, request: Request, reply: Reply, access: CacheAccess | None, kind: str, key: str
    ) -> tuple[int, str]:
        size = content_length(request)
        if size is None:
            return 411, "Content-Length is required: without it an aborted upload looks complete"
        limit = min(self._max_entry_bytes, bazel.MAX_MESSAGE_BYTES) if kind == "action" else self._max_entry_bytes
        if size > limit:
            return 413, f"the limit is {limit} bytes"
        body = Body(aiter(reply), size, key.removeprefix(bazel.BLOB_PREFIX) if kind == "blob" else None)
        failure = None
        try:
            header = await body.peek(ccache.HEADER_BYTES) if kind in _CCACHE_KINDS else b""
            if access and access.write and self.backend and not _is_unchecked_manifest(kind, header):
                failure = await self._store(self.backend, access, kind, key, size, body)
            await body.drain()
        except BadBody as error:
            return 400, str(error)
        # Both also look up keys that they never store, as sccache does once per CUDA file. So an upload is the miss.
        if kind == "sccache":
            self._counts.add("sccache", hit=False)
        elif ccache.is_result(header):
            self._counts.add("ccache", hit=False)
        if failure and self._reports_drops:
            # Bazel fails a build if it cannot upload a file that its build events name.
            is_bazel = request.headers.get("user-agent", "").startswith("bazel/")
            status = 202 if is_bazel else status_of_drop(failure)
            return status, "The entry was not stored. `warmforge cache stats` shows the cause.\n"
        return 201, ""

    async def _store(
        self, backend: Backend, access: CacheAccess, kind: str, key: str, size: int, body: Body
    ) -> Exception | None:
        try:
            # Over HTTP, Bazel uploads a blob without asking whether it is needed.
            skippable = kind == "blob" and self._skips_known_blobs
            if skippable and await backend.has(access.model_copy(update={"read": (access.write,)}), key):
                return None
            await backend.put(access, key, size, body)
        except BadBody:
            raise
        except Exception as error:
            self.faults.note(error)
            return error
        return None


def status_of_drop(error: Exception) -> int:
    """503 asks for another attempt, and 507 does not."""
    lasting = error.lasting if isinstance(error, NotStored) else getattr(error, "errno", None) == errno.ENOSPC
    return 507 if lasting else 503


def _is_unchecked_manifest(kind: str, header: bytes) -> bool:
    return kind == "ccache" and ccache.is_manifest(header)


def _key(kind: str, path: str, access: CacheAccess | None) -> str:
    return f"{path}/{access.toolchain}/{_KEY_VERSION}" if kind == "action" and access and access.toolchain else path


def send_entry(reply: Reply, entry: Entry | None) -> None:
    if entry is None:
        reply.response_empty(404, [])
    elif isinstance(entry, bytes):
        reply.response_bytes(200, [], entry)
    else:
        reply.response_file(200, [("content-length", str(entry.size))], entry.path)


async def _answer_folder(request: Request, reply: Reply, path: str) -> None:
    if request.method in ("PROPFIND", "MKCOL") and _FOLDER.fullmatch(path.removesuffix("/") + "/"):
        await discard(request, aiter(reply))
        if request.method == "MKCOL":
            reply.response_empty(201, [])
        else:
            reply.response_str(207, [("content-type", "application/xml")], _FOLDER_PROPERTIES.format(f"/{path}"))
    else:
        reply.response_empty(404, [])
