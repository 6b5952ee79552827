"""Entries in an S3 or GCS bucket. The paths and each object's trailing checksum are version 1 of the format.

A purge adds a marker object. A scope's generation is a hash of its markers, and is part of every entry's path. So a
purge takes effect before anything is deleted, and a transfer that races with it cannot bring an entry back.
"""

import contextlib
import hashlib
import os
import re
import secrets
import sys
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import xxhash
from obstore.exceptions import BaseError
from obstore.store import GCSStore, S3Store

from warmforge.cache.generations import ALL_SCOPES
from warmforge.cache.server.bucket_generations import OWNERS, BucketGenerations, PurgeMarker
from warmforge.cache.store.limits import StorageUsage
from warmforge.errors import UserError
from warmforge.protocol.scopes import filled_by_trusted_jobs

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

BUCKET_ERRORS = (BaseError, OSError, ValueError)

_URL = re.compile(r"(s3|gs)://([a-z0-9][a-z0-9._-]{1,221})((?:/[\w-][\w.=-]*)*)/?", re.ASCII)
_PURGES = "v1/purges"
_CHECKSUM_BYTES = 8
_CHUNK_BYTES = 256 << 10
_PART_BYTES = 8 << 20


class DamagedObject(ValueError):
    pass


class ObjectStream(NamedTuple):
    size: int
    chunks: AsyncIterator[bytes]  # raises at its end unless the entry was intact


class ListedObject(NamedTuple):
    path: str
    scope: str
    size: int
    written: float


def entry_path(repository: str, scope: str, generation: str, key: str) -> str:
    folder = _folder(repository, filled_by_trusted_jobs(scope))
    return f"{folder}/{scope}/{generation}/{hashlib.sha256(key.encode()).hexdigest()}"


def is_untrusted(path: str) -> bool:
    return path.startswith(_folder("", False))


def _folder(repository: str, trusted: bool) -> str:
    """Trust comes first in the path, because a bucket's lifecycle rule selects objects by prefix."""
    return f"v1/{'trusted' if trusted else 'untrusted'}/{repository}"


class CacheBucket:
    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if parts is None:
            raise UserError(f"{url!r} is not a bucket. Write s3://NAME/PREFIX or gs://NAME/PREFIX.")
        self.url = url
        scheme, name, prefix = parts.groups()
        endpoints = (os.environ.get(f"AWS_{name}", "") for name in ("ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_S3"))
        client: ClientConfig = {
            "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
            "connect_timeout": timedelta(seconds=3),
            "read_timeout": timedelta(seconds=30),
            "timeout": timedelta(hours=1),  # the default would cut a large download short
        }
        retry: RetryConfig = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
        try:
            kind = S3Store if scheme == "s3" else GCSStore
            self._store = kind(name, prefix=prefix.strip("/") or None, client_options=client, retry_config=retry)
        except BUCKET_ERRORS as error:
            raise self.problem(error) from None

    def problem(self, error: Exception) -> UserError:
        cause = str(error).partition("\n\nDebug source")[0].strip() or "no answer"
        return UserError(
            f"Cannot use the bucket {self.url}: {cause}\nCheck that it exists, and the region, endpoint and credentials"
            " in the environment. They must allow listing, reading, writing and deleting its objects."
        )

    async def has(self, path: str) -> bool:
        try:
            await self._store.head_async(path)
        except FileNotFoundError:
            return False
        return True

    async def get(self, path: str) -> ObjectStream | None:
        try:
            found = await self._store.get_async(path)
        except FileNotFoundError:
            return None
        size = found.meta["size"] - _CHECKSUM_BYTES
        if size < 0:
            raise DamagedObject(f"{path} is cut short")
        return ObjectStream(size, _checked(path, size, found.stream(_CHUNK_BYTES)))

    async def put(self, path: str, content: bytes | AsyncIterator[bytes]) -> None:
        """Atomic: if `content` raises, no object appears."""
        if isinstance(content, bytes):
            checksum = _checksum(path)
            checksum.update(content)
            await self._store.put_async(path, content + checksum.digest())
        else:
            await self._store.put_async(path, _with_checksum(path, content), chunk_size=_PART_BYTES, max_concurrency=2)

    async def untrusted(self, repository: str) -> AsyncIterator[ListedObject]:
        async for batch in self._store.list(_folder(repository, False), chunk_size=1000):
            for found in batch:
                scope = sys.intern(found["path"].split("/")[4])
                yield ListedObject(found["path"], scope, found["size"], found["last_modified"].timestamp())

    async def delete(self, paths: Sequence[str]) -> None:
        with contextlib.suppress(FileNotFoundError):  # another replica was first
            await self._store.delete_async(paths)

    async def generations(self) -> BucketGenerations:
        purges = []
        for marker in await self._store.list(_PURGES).collect_async():
            match marker["path"].split("/")[2:]:
                case [owner, name, scope, marker_name]:
                    purges.append(PurgeMarker(f"{owner}/{name}", None if scope == ALL_SCOPES else scope, marker_name))
        return BucketGenerations(purges)

    async def mark_purged(self, repository: str, scope: str | None) -> None:
        await self._store.put_async(f"{_PURGES}/{repository}/{scope or ALL_SCOPES}/{secrets.token_hex(8)}", b"purged")

    async def mark_owner(self, repository: str, position: int, repository_id: int) -> None:
        await self._store.put_async(f"{_PURGES}/{repository}/{OWNERS}/{position:08}-{repository_id}", b"owner")

    async def delete_purged(self, repository: str, scope: str | None) -> StorageUsage:
        """Deletes the entries of earlier generations."""
        generations = await self.generations()
        folders = [_folder(repository, True), _folder(repository, False)]
        size = count = 0
        for folder in [f"{_folder(repository, filled_by_trusted_jobs(scope))}/{scope}"] if scope else folders:
            async for batch in self._store.list(folder, chunk_size=1000):
                stale = []
                for found in batch:
                    *_, its_scope, generation, _ = found["path"].split("/")
                    if generation != generations.of(repository, its_scope):
                        stale.append(found["path"])
                        size += found["size"]
                if stale:
                    await self._store.delete_async(stale)
                count += len(stale)
        return StorageUsage(size, count)


def _checksum(path: str) -> xxhash.xxh3_64:
    """The checksum covers the path too, so an object that was copied to another name is a miss."""
    return xxhash.xxh3_64(path.encode())


async def _with_checksum(path: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    checksum = _checksum(path)
    async for chunk in chunks:
        checksum.update(chunk)
        yield chunk
    yield checksum.digest()


async def _checked(path: str, missing: int, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    checksum, trailer = _checksum(path), b""
    async for chunk in chunks:
        whole = bytes(chunk)
        content = whole[:missing]
        trailer += whole[missing:]
        missing -= len(content)
        checksum.update(content)
        yield content
    if missing or trailer != checksum.digest():
        raise DamagedObject(f"{path} does not match its checksum")
