"""Answers the daemon's requests to a registry. All but those for kept blobs go to the registry itself.

A blob is served only after the same image repository, on the same host, has given this job a manifest that names it. So
a tag is resolved anew, a private image needs its login, and a manifest from anywhere else unlocks nothing.
"""

import contextlib
import json
import re
from collections.abc import Iterator

import aiohttp
from aiohttp import web
from cachetools import LRUCache

from warmforge.agent.docker.pulls.blobs import BlobOutline, BlobWriter, KeptBlobs
from warmforge.agent.docker.pulls.exchange import RegistryExchange, failure_text
from warmforge.agent.docker.pulls.totals import PullTotals

# The name is a tag or a digest. With an escaped slash in it, a registry would answer for another repository.
_PATH = re.compile(r"(?P<repository>(?:/.*)?/v2/.+)/(?P<kind>manifests|blobs)/(?P<name>\w[\w.:-]*)")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LARGEST_MANIFEST = 4 << 20
_MOST_NAMED = 20_000
_MOST_TRANSFERS = 16  # each holds a few pieces in memory; further ones go past the cache


class BrokenTransfer(OSError):
    """The answer cannot be completed. Its connection is cut, and the daemon asks again as after any network fault."""


class RegistryRelay:
    def __init__(self, blobs: KeptBlobs, totals: PullTotals) -> None:
        self._blobs, self._totals = blobs, totals
        self._named: LRUCache[tuple[str, str], int] = LRUCache(_MOST_NAMED)  # the size, by source and digest
        self._transfers = 0

    def source_of(self, digest: str) -> str | None:
        """An image repository that has named the blob to this job."""
        return next((source for source, named in self._named if named == digest), None)

    async def answer(self, exchange: RegistryExchange) -> web.StreamResponse:
        try:
            await self._route(exchange)
        except (aiohttp.ClientError, OSError) as error:
            if exchange.response is None:
                return web.Response(status=502, reason=failure_text(exchange.url, error))
            if exchange.request.transport:
                exchange.request.transport.close()
        assert exchange.response is not None
        return exchange.response

    async def _route(self, exchange: RegistryExchange) -> None:
        path = _PATH.fullmatch(exchange.url.raw_path)
        if path is None or exchange.request.method != "GET" or exchange.host.source is None or exchange.is_misdirected:
            async with await exchange.send() as answer:
                await self._pass_on(exchange, answer)
            return
        # A mirror learns from `ns` which registry is meant.
        source = f"{exchange.host.source} {exchange.url.query.get('ns', '')} {path['repository']}"
        if path["kind"] == "manifests":
            await self._manifest(exchange, source)
            return
        digest, size = path["name"], self._named.get((source, path["name"]))
        try:
            if size and exchange.request.headers.get("Range", "bytes=0-") == "bytes=0-" and self._has_room():
                with self._transfer():
                    await self._blob(exchange, source, digest, size)
            else:
                async with await exchange.fetch() as answer:
                    await self._pass_on(exchange, answer, is_blob=True)
        finally:
            self._totals.save()

    def _has_room(self) -> bool:
        return self._transfers < _MOST_TRANSFERS

    @contextlib.contextmanager
    def _transfer(self) -> Iterator[None]:
        self._transfers += 1
        try:
            yield
        finally:
            self._transfers -= 1

    async def _pass_on(self, exchange: RegistryExchange, answer: aiohttp.ClientResponse, is_blob: bool = False) -> None:
        response = await exchange.begin(answer.status, answer.headers, answer.reason)
        async for chunk in exchange.body_of(answer):
            if is_blob and answer.status in (200, 206):
                self._totals.add("registries", len(chunk))
                self._totals.add("unkept", len(chunk))
            await response.write(chunk)

    async def _manifest(self, exchange: RegistryExchange, source: str) -> None:
        async with await exchange.fetch() as answer:
            if answer.status != 200:
                await self._pass_on(exchange, answer)
                return
            response, held = await exchange.begin(200, answer.headers, answer.reason), b""
            async for chunk in answer.content.iter_any():
                if len(held := held + chunk) > _LARGEST_MANIFEST:
                    await response.write(held)
                    held = b""
            for digest, size in named_blobs(held).items():
                self._named[source, digest] = size
            await response.write(held)

    async def _blob(self, exchange: RegistryExchange, source: str, digest: str, size: int) -> None:
        writer = BlobWriter(self._blobs)
        outline = await self._blobs.outline(source, digest)
        if outline and outline.size == size:
            await self._send_kept(exchange, outline, writer, source, digest)
        if writer.size < size:
            await self._send_rest(exchange, writer, source, digest, size)

    async def _send_kept(
        self, exchange: RegistryExchange, outline: BlobOutline, writer: BlobWriter, source: str, digest: str
    ) -> None:
        hashes = iter(outline.pieces)
        headers = {"Content-Length": str(outline.size), "Docker-Content-Digest": digest, "Accept-Ranges": "bytes"}
        async with contextlib.aclosing(self._blobs.pieces(outline)) as pieces:
            async for piece in pieces:
                await writer.add_kept(piece, next(hashes))
                if writer.size >= outline.size and await writer.digest() != digest:
                    await self._give_up(source, digest)
                response = exchange.response or await exchange.begin(200, headers)
                self._totals.add("cache", len(piece))
                await response.write(piece)

    async def _send_rest(
        self, exchange: RegistryExchange, writer: BlobWriter, source: str, digest: str, size: int
    ) -> None:
        """Continues from the registry where the cache's pieces have ended, which is mostly at the start."""
        offset = writer.size
        async with await exchange.fetch(offset or None) as answer:
            if exchange.response is None and answer.status not in (200, 206):
                await self._pass_on(exchange, answer)
                return
            is_rest = answer.status == 206 and answer.headers.get("Content-Range", "").startswith(f"bytes {offset}-")
            if offset and not is_rest and answer.status != 200:
                await self._give_up(source, digest)
            response = exchange.response or await exchange.begin(answer.status, answer.headers, answer.reason)
            unwanted, is_kept = 0 if is_rest else offset, False
            try:
                async for whole_chunk in answer.content.iter_any():
                    self._totals.add("registries", len(whole_chunk))
                    chunk, unwanted = whole_chunk[unwanted:], max(unwanted - len(whole_chunk), 0)
                    await writer.add(chunk)
                    if chunk and writer.size == size:  # before the last bytes, after which the daemon may hang up
                        is_kept = await writer.finish(source, digest)
                    await response.write(chunk)
            finally:
                self._totals.add("unkept", 0 if is_kept else writer.size - offset)
            if offset and writer.size < size:
                raise BrokenTransfer

    async def _give_up(self, source: str, digest: str) -> None:
        """The daemon's next request for the blob, and every later job's, goes to the registry."""
        self._named.pop((source, digest), None)
        await self._blobs.forget(source, digest)
        raise BrokenTransfer


def named_blobs(manifest: bytes) -> dict[str, int]:
    """The sizes of an image manifest's blobs, by digest. An index names none: the daemon fetches its manifests next."""
    try:
        parsed = json.loads(manifest)
        blobs = [parsed["config"], *parsed["layers"]]
        return {b["digest"]: b["size"] for b in blobs if _DIGEST.fullmatch(b["digest"]) and type(b["size"]) is int}
    except (ValueError, KeyError, TypeError, RecursionError):
        return {}
