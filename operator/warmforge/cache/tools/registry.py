"""Finds the tool, and the kind of entry, that a URL path or a stored key belongs to."""

import importlib
import re
from functools import partial

from warmforge.cache.backend import Backend, Entry
from warmforge.cache.tools.interface import BlobKind, EntryKind, ResultKind, ToolProtocol
from warmforge.protocol.scopes import CacheAccess
from warmforge.protocol.tools import TOOL_NAMES

PROTOCOLS: dict[str, ToolProtocol] = {
    name: importlib.import_module(f"warmforge.cache.tools.{name}").PROTOCOL for name in TOOL_NAMES
}

_NO_TOOL = ToolProtocol()
_KINDS = [(name, kind) for name, protocol in PROTOCOLS.items() for kind in protocol.kinds]
# One expression for all kinds, because it runs on every request. An empty group after each pattern names the kind.
_KIND_BY_GROUP: dict[str | None, tuple[str, EntryKind, ResultKind | None]] = {
    f"kind{number}": (name, kind, kind if isinstance(kind, ResultKind) else None)
    for number, (name, kind) in enumerate(_KINDS)
}
_ENTRY = re.compile("|".join(f"{k.path_pattern}(?P<{group}>)" for group, (_, k, _) in _KIND_BY_GROUP.items()), re.ASCII)
_BLOB_PREFIXES = tuple(kind.key_prefix for _, kind in _KINDS if isinstance(kind, BlobKind))
_RESULT_KINDS = tuple(kind for _, kind in _KINDS if isinstance(kind, ResultKind))


def protocol_of(path: str) -> ToolProtocol:
    """The protocol of the tool whose name starts `path`. For any other path, one with only the defaults."""
    return PROTOCOLS.get(path.partition("/")[0], _NO_TOOL)


def match_entry(path: str) -> tuple[str, EntryKind, ResultKind | None] | None:
    """The tool's name and the kind of entry at `path`, and that kind again if it is a `ResultKind`."""
    match = _ENTRY.fullmatch(path)
    return _KIND_BY_GROUP[match.lastgroup] if match else None


def is_blob(key: str) -> bool:
    return key.startswith(_BLOB_PREFIXES)


def blob_sha256(key: str) -> str | None:
    """The hash that the entry's content must have, if `key` is a blob's."""
    return key.rpartition("/")[2] if key.startswith(_BLOB_PREFIXES) else None


def result_kind(key: str) -> ResultKind | None:
    for kind in _RESULT_KINDS:
        if key.startswith(kind.key_prefix):
            return kind
    return None


def is_read_whole(url_path: str) -> bool:
    return any(protocol.is_read_whole(url_path) for protocol in PROTOCOLS.values())


async def get_whole_result(backend: Backend, access: CacheAccess, key: str) -> Entry | None:
    """Implements `Backend.get_result` with the backend's own `get` and `has`."""
    result, kind = await backend.get(access, key), result_kind(key)
    if result is None or kind is None:
        return result
    is_whole = await kind.visit_blobs(result, partial(backend.has, access), partial(backend.get, access))
    return result if is_whole else None
