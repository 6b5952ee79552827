"""pip's cache of HTTP responses, and which of them a later job may get.

Up to pip 23.2 a response is one file under `http`: a MessagePack record that starts with the body. Later, under
`http-v2`, the record's body is empty, and the real one lies beside it. We store either kind as one whole record.
"""

import contextlib
import re
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any

import msgpack  # type: ignore[import-untyped]

from warmforge.agent.downloads.folder import JobFolder, StoredContent

BODY, WHOLE = ".body", ".whole"  # suffixes: of pip's body file, and of a joined record in a manifest
START_BYTES = 32
MAX_HEADER_BYTES = 64 << 10

_NAME = re.compile(r"/http(-v2)?/(?:[0-9a-f]/){5}[0-9a-f]{56}([^/]*)$")
_START = re.compile(rb"cc=4,(\x82\xa8response[\x80-\x8f]\xa4body)(?:\xc4(.)|\xc5(..)|\xc6(....))", re.DOTALL)
_NO_BODY = b"\xc4\x00"
# The first bytes of a wheel, a source archive, or a wheel's metadata. Nothing else is kept: an index page goes stale,
# and a requirements file may have a password in it.
_PACKAGES = (b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"Metadata-Version:")
_NEEDED_HEADERS = ("content-type", "content-disposition", "etag")
_YEAR_SECONDS = 365 * 86400


class UncacheableResponse(OSError):
    """A response that no other job may get."""


@dataclass(frozen=True, slots=True)
class PipResponse:
    headers: dict[str, str]
    size: int
    is_immutable: bool

    def around(self, body_size: int, date: int | None = None) -> tuple[bytes, bytes]:
        """The record's bytes before and after the body. Unless the response is immutable, pip will revalidate it."""
        headers = self.headers | {"content-length": str(self.size)}
        if self.is_immutable:
            headers["cache-control"] = f"max-age={10 * _YEAR_SECONDS}, immutable"
        if date is not None:  # not stored, so that equal downloads make equal pieces
            headers["date"] = formatdate(date, usegmt=True)
        response = {"body": b"", "headers": headers, "status": 200, "version": 11, "reason": "OK"}
        record = msgpack.packb({"response": response | {"decode_content": False}, "vary": {}})
        before, _, after = record.partition(_NO_BODY)
        return b"cc=4," + before + b"\xc6" + body_size.to_bytes(4), after


def is_pip_response(full_path: str) -> bool:
    return _NAME.search(full_path) is not None


def stored_ending(full_path: str) -> str | None:
    """The suffix that the response has in a manifest. None unless the path is one that holds a response's body."""
    match = _NAME.search(full_path)
    endings = {(None, ""): "", ("-v2", BODY): WHOLE, ("-v2", WHOLE): WHOLE}
    return endings.get((match[1], match[2])) if match else None


def body_span(start: bytes) -> tuple[int, int]:
    """Where a record's body starts and ends."""
    if (match := _START.match(start)) is None:
        raise UncacheableResponse("an unknown format")
    return match.end(), match.end() + int.from_bytes(match[2] or match[3] or match[4])


def check_response(start: bytes, after_body: bytes, body_start: bytes, size: int) -> PipResponse:
    """Raises UncacheableResponse, except for a package that is immutable or that pip can revalidate by ETag."""
    try:
        record: Any = msgpack.unpackb(_START.findall(start)[0][0] + _NO_BODY + after_body)
        status = record["response"]["status"]
        headers = {name.lower(): str.strip(value) for name, value in record["response"]["headers"].items()}
        varies = {name.lower(): sent for name, sent in record["vary"].items() if name.lower() != "accept-encoding"}
    except (ValueError, TypeError, LookupError, AttributeError):
        raise UncacheableResponse("an unknown format") from None
    control = headers.get("cache-control", "").lower()
    if status != 200 or "content-encoding" in headers or not body_start.startswith(_PACKAGES):
        raise UncacheableResponse("no package")
    if "private" in control or any(sent is not None for sent in varies.values()):  # such as a password
        raise UncacheableResponse("meant for one client")
    if headers.get("content-length", str(size)) != str(size) or size >> 32:
        raise UncacheableResponse("a wrong size")
    lifetime = re.search(r"\bmax-age=([0-9]{1,18})", control)
    lasts = lifetime is not None and int(lifetime[1]) >= _YEAR_SECONDS and "no-cache" not in control
    is_immutable = lasts and "immutable" in control and varies.keys() <= {"origin"}
    if not is_immutable and not headers.get("etag", "").startswith('"'):  # a weak ETag allows other bytes
        raise UncacheableResponse("it may change unnoticed")
    return PipResponse({name: headers[name] for name in _NEEDED_HEADERS if name in headers}, size, is_immutable)


def open_response(folder: JobFolder, path: str) -> StoredContent:
    """Opens the response that a manifest would list as `path`, as one record with only the needed headers."""
    stem = path.removesuffix(WHOLE)
    with contextlib.ExitStack() as files:
        body = record = files.enter_context(contextlib.closing(StoredContent(folder.open(stem))))
        start = record.read(0, START_BYTES)
        first, end = body_span(start)
        after_body = record.read(end, MAX_HEADER_BYTES)
        if stem != path:
            body = files.enter_context(contextlib.closing(StoredContent(folder.open(stem + BODY))))
            record.close()
            first, end = 0, body.size
        response = check_response(start, after_body, body.read(first, START_BYTES), end - first)
        body.reframe(first, end, *response.around(response.size))
        files.pop_all()
        return body
