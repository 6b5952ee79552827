"""Keeps the layers of Docker's classic builder when the pool has `docker.keepBuildCache`.

That builder's cache is the chain of images that a build leaves. So we `docker save` the chain after a build, and
`docker load` it before the same build in a later job. The chain includes its base image. It is loaded only if the
base's registry gives this job its manifest.
"""

import base64
import contextlib
import json
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from warmforge.agent.docker.pulls.blobs import BlobWriter, KeptBlobs
from warmforge.agent.docker.pulls.totals import PullTotals
from warmforge.protocol import layers
from warmforge.tasks import start_task

_SOURCE = "classic"
_ROUTE = re.compile(r"(?:/v[0-9.]+)?/build")
_IMAGE = re.compile(rb'"(?:stream|ID)":"(?: ---(?:>|\\u003e) |sha256:)([0-9a-f]{12})')
_LAST_CHUNK = b"\r\n0\r\n\r\n"
_OVERLAP_BYTES = 64
_HUB = "index.docker.io"


class ClassicBuilds:
    def __init__(self, daemon_socket: str, blobs: KeptBlobs, totals: PullTotals, unsaved: Path) -> None:
        """`unsaved` has a file for each build until it is saved, so that the job's end can wait for that."""
        self._blobs, self._totals, self._unsaved = blobs, totals, unsaved
        self._daemon = aiohttp.ClientSession(
            "http://docker",
            connector=aiohttp.UnixConnector(daemon_socket, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        )
        self._loaded: set[str] = set()
        unsaved.mkdir(exist_ok=True)
        for file in unsaved.iterdir():  # from before a restart
            file.unlink()

    async def before(self, method: str, target: str, head: list[bytes]) -> Callable[[bytes], None] | None:
        """Prepares a build. Returns a function to call with each part of its answer, and with b"" at the end."""
        if method != "POST" or not _ROUTE.fullmatch(target.partition("?")[0]):
            return None
        try:
            query = URL(target, encoded=True).query
            # containerd's image store forgets an image's parent when it loads one.
            if query.get("version", "1") != "1" or "snapshotter" in str((await self._get("/info"))["DriverStatus"]):
                return None
            names = sorted(re.sub(r":[^:/]*$", "", tag) for tag in query.getall("t", []))
            loose = json.dumps([names, *(query.get(key) for key in ("dockerfile", "target", "platform"))])
            keys = [layers.outline_key(_SOURCE, name) for name in (loose + query.get("buildargs", ""), f"{loose}*")]
            kept = await self._restore(keys, _logins(head)) if query.get("nocache", "0") == "0" else []
            return self._watch(keys, kept)
        except Exception as error:
            print(f"A build runs without its kept layers: {type(error).__name__}", file=sys.stderr)
            return None

    async def _restore(self, keys: list[str], logins: dict[str, Any]) -> list[str]:
        """Returns the images that the cache holds for the first key, if they have been loaded."""
        for key in keys:
            with contextlib.suppress(aiohttp.ClientError, OSError, LookupError, ValueError):
                record = json.loads(await self._blobs.get(key))
                if record["archive"] not in self._loaded:
                    for base in record["bases"]:
                        await self._get(f"/distribution/{base}/json", _login_for(base, logins))
                    await self._load(record["archive"])
                    self._loaded.add(record["archive"])
                return list(record["images"]) if key == keys[0] else []
        return []

    async def _load(self, digest: str) -> None:
        if (outline := await self._blobs.likely_whole(_SOURCE, digest)) is None:
            raise LookupError
        async with (
            contextlib.aclosing(self._blobs.read_whole(_SOURCE, digest)) as pieces,
            self._daemon.post("/images/load?quiet=1", data=pieces) as answer,
        ):
            if b'"error"' in await answer.read():
                raise LookupError
        self._totals.add("cache", outline.size)

    def _watch(self, keys: list[str], kept: list[str]) -> Callable[[bytes], None]:
        marker, seen, tail, has_ended = self._unsaved / uuid.uuid4().hex, set[bytes](), b"", False
        marker.touch()

        def watch(part: bytes) -> None:
            nonlocal tail, has_ended
            if not has_ended:
                seen.update(_IMAGE.findall(tail + part))
                tail = (tail + part)[-_OVERLAP_BYTES:]
                if has_ended := not part or tail.endswith(_LAST_CHUNK):
                    start_task(self._save(keys, seen, kept)).add_done_callback(lambda _: marker.unlink(missing_ok=True))

        return watch

    async def _save(self, keys: list[str], seen: set[bytes], kept: list[str]) -> None:
        try:
            images: dict[str, Any] = {}
            for name in (each.decode() for each in seen):
                while name and name not in images:
                    image = await self._get(f"/images/{name}/json")
                    images[image["Id"]], name = image, image.get("Parent")
            bases = [image for image in images.values() if not image.get("Parent")]
            if len(bases) == len(images) or images.keys() <= set(kept):
                return
            writer = BlobWriter(self._blobs)
            async with self._daemon.get("/images/get", params=[("names", name) for name in images]) as archive:
                async for chunk in archive.content.iter_any():
                    await writer.add(chunk)
            if not await writer.finish(_SOURCE, digest := await writer.digest()):
                self._totals.add("unkept", writer.size)
                return
            self._loaded.add(digest)
            pulled = [base["RepoDigests"][0] for base in bases if base["RepoDigests"]]
            record = json.dumps({"archive": digest, "bases": pulled, "images": list(images)}).encode()
            for key in keys:
                await self._blobs.put(key, record)
        except Exception as error:
            print(f"A build's layers are not kept: {type(error).__name__}", file=sys.stderr)
        finally:
            self._totals.save()

    async def _get(self, path: str, headers: dict[str, str] | None = None) -> Any:
        async with self._daemon.get(path, headers=headers) as answer:
            return await answer.json()


def _logins(head: list[bytes]) -> dict[str, Any]:
    """The logins that the client sends with a build, by the registry's host."""
    for name, _, value in (line.partition(b":") for line in head):
        if name.lower() == b"x-registry-config":
            logins = json.loads(base64.urlsafe_b64decode(value.strip() + b"==")) or {}
            return {address.rpartition("://")[2].partition("/")[0]: login for address, login in logins.items()}
    return {}


def _login_for(image: str, logins: dict[str, Any]) -> dict[str, str]:
    first, slash, _ = image.partition("/")
    host = first if slash and ("." in first or ":" in first or first == "localhost") else _HUB
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(logins.get(host, {})).encode()).decode()}
