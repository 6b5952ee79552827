"""Bazel's HTTP cache: action results under `ac/`, and the blobs that they refer to under `cas/`."""

import re

from warmforge.cache.backend import Entry
from warmforge.cache.http.rsgi import Request
from warmforge.cache.tools.bazel.keys import IMAGE, KeyCompleter
from warmforge.cache.tools.bazel.results import ACTION_PREFIX, BLOB_PREFIX, MAX_MESSAGE_BYTES, action_hash, visit_blobs
from warmforge.cache.tools.interface import BlobKind, BuildAdapter, LoadBlob, ResultKind, ToolProtocol, VisitBlob
from warmforge.protocol.scopes import CacheAccess

_KEY_VERSION = 2  # version 1 shared an image's action results whatever the machine and the installed programs
_PATH_WITH_TOOLCHAIN = re.compile(r"bazel/([0-9a-f]{64})/(.{1,80})")


class _Blob(BlobKind):
    key_prefix = BLOB_PREFIX
    path_pattern = BLOB_PREFIX + "[0-9a-f]{64}"


class _ActionResult(ResultKind):
    key_prefix = ACTION_PREFIX
    path_pattern = ACTION_PREFIX + "[0-9a-f]{64}"
    max_bytes = MAX_MESSAGE_BYTES
    blobs = _Blob()

    def key(self, path: str, access: CacheAccess | None) -> str:
        """Bazel's own key leaves out the system's compiler, so results are kept per image."""
        return f"{path}/{access.toolchain}/{_KEY_VERSION}" if access and access.toolchain else path

    def path(self, key: str, toolchain: str) -> str:
        return f"bazel/{toolchain}/ac/{action_hash(key)}" if toolchain else ACTION_PREFIX + action_hash(key)

    def toolchain_of(self, key: str) -> str:
        return [*key.split("/"), ""][3]

    async def visit_blobs(self, result: Entry, visit: VisitBlob, load: LoadBlob, at_once: int = 1) -> bool:
        return await visit_blobs(result, visit, load, at_once)


class _Bazel(ToolProtocol):
    def fails_on_dropped_write(self, request: Request) -> bool:
        """Bazel fails a build if it cannot upload a file that its build events name."""
        return str(request.headers.get("user-agent", "")).startswith("bazel/")

    def is_read_whole(self, url_path: str) -> bool:
        return "/ac/" in url_path

    def split_toolchain(self, path: str) -> tuple[str, str]:
        match = _PATH_WITH_TOOLCHAIN.fullmatch(path)
        return (match[1], f"bazel/{match[2]}") if match else ("", path)

    def build_adapter(self, *, assume_image: bool) -> BuildAdapter:
        return KeyCompleter(IMAGE if assume_image else "unknown").adapt


PROTOCOL = _Bazel(_ActionResult(), _ActionResult.blobs)
