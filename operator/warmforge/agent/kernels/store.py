"""The watcher's calls to the agent: lists, and entries as compressed tar archives."""

import contextlib
import encodings.idna  # noqa: F401 (sockets import it late, and only what is imported here is copied for the watcher)
import gzip
import hashlib
import http.client
import json
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from warmforge.agent.kernels import lists
from warmforge.agent.kernels.lists import ListedEntry

_ANSWER_SECONDS = 60
_CHUNK_BYTES = 1 << 20


class StoredList(NamedTuple):
    entries: list[ListedEntry]
    path: str | None  # where this job may store its own version


class KernelStore:
    """Every method raises OSError if the agent or an entry fails it."""

    def __init__(self, port: int, scratch: str) -> None:
        self._port, self._scratch = port, scratch

    def read_list(self, identity: str) -> StoredList:
        with self._call("POST", "agent/kernel-list", f"identity={identity}\0".encode()) as response:
            answer = json.load(response)
        return StoredList(
            lists.recent(entry for text in answer["lists"] for entry in lists.decode(text)), answer["path"]
        )

    def write_list(self, path: str, entries: list[ListedEntry]) -> None:
        with self._call("PUT", path, lists.encode(entries)):
            pass

    def count(self, hits: int, misses: int) -> None:
        with self._call("POST", "agent/kernel-counts", f"hits={hits}\0misses={misses}\0".encode()):
            pass

    def fetch(self, entry: ListedEntry, folder: str) -> None:
        """Unpacks the entry into the empty `folder`, as `entry`. Its atimes are 0, so that a read shows."""
        room = entry.size
        with (
            self._call("GET", f"kernels/1/entries/{entry.digest}") as response,
            gzip.GzipFile(fileobj=response) as packed,
            tarfile.open(fileobj=packed, mode="r:") as archive,
        ):
            for member in archive:
                room -= member.size
                content = archive.extractfile(member) if member.isreg() else None
                if content is None or room < 0 or not lists.is_plain_name(member.name):
                    raise OSError("an entry is damaged")
                path = f"{folder}/{member.name}"
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode & 0o777), "wb") as file:
                    shutil.copyfileobj(content, file, _CHUNK_BYTES)
                os.utime(path, ns=(0, os.stat(path).st_mtime_ns))
            if room or packed.read(_CHUNK_BYTES).strip(b"\0"):  # reading to the end checks gzip's checksum
                raise OSError("an entry is damaged")

    def send(self, path: str, files: list[str]) -> str:
        """Stores `files`, which are `path` or lie below it. Returns the archive's digest."""
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            with (
                gzip.GzipFile("", "wb", 1, spool, mtime=0) as packed,
                tarfile.open(fileobj=packed, mode="w|", bufsize=_CHUNK_BYTES) as archive,
            ):
                for name in files:
                    with open(name, "rb") as file:
                        member, status = tarfile.TarInfo("entry" + name.removeprefix(path)), os.fstat(file.fileno())
                        member.size, member.mode = status.st_size, status.st_mode & 0o777
                        archive.addfile(member, file)
            size = spool.tell()
            spool.seek(0)
            digest = hashlib.file_digest(spool, "sha256").hexdigest()
            spool.seek(0)
            with self._call("PUT", f"kernels/1/entries/{digest}", spool, size):
                return digest

    @contextlib.contextmanager
    def _call(
        self, method: str, path: str, body: bytes | IO[bytes] | None = None, size: int | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, _ANSWER_SECONDS, blocksize=_CHUNK_BYTES)
        try:
            connection.request(method, f"/{path}", body, {} if size is None else {"Content-Length": str(size)})
            response = connection.getresponse()
            if response.status not in (200, 201):
                raise OSError(f"the agent answered {response.status}")
            yield response
        except (http.client.HTTPException, tarfile.TarError, zlib.error, EOFError, ValueError) as error:
            raise OSError(f"an answer is damaged: {error}") from None
        finally:
            connection.close()
