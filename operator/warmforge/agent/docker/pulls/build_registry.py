"""A registry on the proxy's port, to which BuildKit exports its cache when the pool has `docker.keepBuildCache`.

scripts/docker-buildx.sh names a tag with several keys, the most exact first. A cache is stored under all of them, and
the first that is complete is served. Base layers are not copied: they stay behind their registry's manifest.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from cachetools import LRUCache

from warmforge.agent.docker.pulls.blobs import BlobOutline, BlobWriter, KeptBlobs
from warmforge.agent.docker.pulls.registry import named_blobs
from warmforge.agent.docker.pulls.totals import PullTotals
from warmforge.protocol import layers

_SOURCE = "buildkit"
_PATH = re.compile(r"/v2/builds/(?:manifests/(?P<tag>[\w:-]{1,128})|blobs/(?P<blob>uploads/|sha256:[0-9a-f]{64}))")
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


# Served in place of a 404, for which BuildKit would print an error.
_EMPTY_CONFIG = b'{"layers":[],"records":[]}'
_EMPTY = json.dumps(
    {
        "schemaVersion": 2,
        "mediaType": _MANIFEST_TYPE,
        "config": {
            "mediaType": "application/vnd.buildkit.cacheconfig.v0",
            "digest": _digest(_EMPTY_CONFIG),
            "size": len(_EMPTY_CONFIG),
        },
        "layers": [],
    }
).encode()


class BuildCacheRegistry:
    def __init__(
        self, blobs: KeptBlobs, totals: PullTotals, pulled_from: Callable[[str], str | None], faults: Path
    ) -> None:
        """`pulled_from` gives the source that has named a digest to this job. `faults` grows with each failed read."""
        self._blobs, self._totals, self._pulled_from, self._faults = blobs, totals, pulled_from, faults
        self._manifests: LRUCache[str, bytes] = LRUCache(32)  # by digest, which is how a client asks after its HEAD

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        path = _PATH.fullmatch(request.path)
        match request.method, path and path["tag"], path and path["blob"]:
            case "GET" | "HEAD", str(tag), _:
                return await self._send_manifest(tag)
            case "PUT", str(tag), _:
                return await self._take_manifest(request, tag)
            case "POST", _, "uploads/":
                return web.Response(status=202, headers={"Location": request.path})
            case "PUT", _, "uploads/":
                return await self._take_blob(request)
            case "HEAD", _, str(digest):  # BuildKit asks this before an upload
                is_there = self._pulled_from(digest) or await self._complete(digest)
                return web.Response(status=200 if is_there else 404, headers={"Docker-Content-Digest": digest})
            case "GET", _, str(digest):
                return await self._send_blob(request, digest)
        return web.Response(status=404)

    async def _send_manifest(self, tag: str) -> web.Response:
        manifest = self._manifests.get(tag) if tag.startswith("sha256:") else await self._first_complete(tag)
        if manifest is None:
            return web.Response(status=404)
        self._manifests[digest := _digest(manifest)] = manifest
        return web.Response(body=manifest, content_type=_MANIFEST_TYPE, headers={"Docker-Content-Digest": digest})

    async def _first_complete(self, tag: str) -> bytes:
        for key in tag.split("-"):
            manifest = await self._blobs.get(layers.outline_key(_SOURCE, key))
            if (digests := named_blobs(manifest)) and all([await self._complete(digest) for digest in digests]):
                return manifest
        return _EMPTY

    async def _take_manifest(self, request: web.BaseRequest, tag: str) -> web.Response:
        manifest = await request.read()
        for key in tag.split("-"):
            await self._blobs.put(layers.outline_key(_SOURCE, key), manifest)
        return web.Response(status=201, headers={"Docker-Content-Digest": _digest(manifest)})

    async def _take_blob(self, request: web.BaseRequest) -> web.Response:
        """Succeeds even if nothing was stored. The cache that names the blob is then never served."""
        writer, digest = BlobWriter(self._blobs), request.query.get("digest", "")
        async for chunk in request.content.iter_any():
            await writer.add(chunk)
        if not await writer.finish(_SOURCE, digest):
            self._totals.add("unkept", writer.size)
        return web.Response(status=201, headers={"Docker-Content-Digest": digest})

    async def _complete(self, digest: str) -> BlobOutline | None:
        return await self._blobs.likely_whole(self._pulled_from(digest) or _SOURCE, digest)

    async def _send_blob(self, request: web.BaseRequest, digest: str) -> web.StreamResponse:
        if digest == _digest(_EMPTY_CONFIG):
            return web.Response(body=_EMPTY_CONFIG)
        source, response = self._pulled_from(digest) or _SOURCE, web.StreamResponse()
        try:
            async with contextlib.aclosing(self._blobs.read_whole(source, digest)) as pieces:
                async for piece in pieces:
                    if not response.prepared:
                        await response.prepare(request)
                    self._totals.add("cache", len(piece))
                    await response.write(piece)
        except LookupError:
            with contextlib.suppress(OSError), self._faults.open("a") as faults:
                faults.write(f"{digest}\n")
            if not response.prepared:
                return web.Response(status=404)
            if request.transport:
                request.transport.close()
        return response
