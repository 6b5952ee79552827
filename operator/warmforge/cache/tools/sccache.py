"""sccache's WebDAV storage."""

import re

from warmforge.cache.http.body import discard
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.tools.interface import FOLDERS, EntryKind, ToolProtocol

_FOLDER = re.compile(f"sccache/{FOLDERS}", re.ASCII)
# Says that the folder exists, which spares sccache its MKCOL calls. sccache parses the date strictly.
_FOLDER_PROPERTIES = (
    '<?xml version="1.0" encoding="utf-8"?><D:multistatus xmlns:D="DAV:"><D:response><D:href>{}</D:href>'
    "<D:propstat><D:prop><D:resourcetype><D:collection/></D:resourcetype>"
    "<D:getlastmodified>Thu, 01 Jan 1970 00:00:00 GMT</D:getlastmodified></D:prop>"
    "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>"
)


class _Object(EntryKind):
    path_pattern = f"sccache/{FOLDERS}[0-9a-f]{{64}}"


class _Probe(EntryKind):
    """The file that sccache reads and writes when it starts, to test its storage."""

    path_pattern = rf"sccache/{FOLDERS}\.sccache_check"
    is_stored = False

    def is_counted(self, header: bytes) -> bool:
        return False


class _Sccache(ToolProtocol):
    async def answer_other(self, request: Request, reply: Reply, path: str) -> None:
        if request.method not in ("PROPFIND", "MKCOL") or not _FOLDER.fullmatch(path.removesuffix("/") + "/"):
            await super().answer_other(request, reply, path)
            return
        await discard(request, aiter(reply))
        if request.method == "MKCOL":
            reply.response_empty(201, [])
        else:
            reply.response_str(207, [("content-type", "application/xml")], _FOLDER_PROPERTIES.format(f"/{path}"))

    def is_probe(self, path: str) -> bool:
        return path.endswith("/.sccache_check")


PROTOCOL = _Sccache(_Object(), _Probe())
