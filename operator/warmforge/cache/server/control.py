"""How `cache stats` and `cache purge` reach a running server: one line of JSON each way, on a Unix socket.

The socket is in the server's folder, and only the server's user may open it. So the two commands need no token, and are
not offered on the network.
"""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import structlog
from pydantic import BaseModel

from warmforge.cache.server.admin import CacheAdmin, CacheStats, PurgeResult, PurgeTarget
from warmforge.cache.server.bucket import CacheBucket
from warmforge.cache.server.folder import open_store, remembered_bucket
from warmforge.cache.store.limits import StoreLimits
from warmforge.errors import UserError
from warmforge.tasks import serve_unix

_SOCKET = "control.sock"
_NO_EVICTION = StoreLimits(1 << 62, 1 << 62)

log = structlog.get_logger(__name__)


class _Request(BaseModel):
    purge: PurgeTarget | None = None  # None asks for stats


class _Answer(BaseModel):
    stats: CacheStats | None = None
    purged: PurgeResult | None = None
    problem: str = ""


def stats(directory: Path) -> CacheStats:
    answer = _ask(directory, _Request())
    if answer.stats is None:
        raise UserError(answer.problem)
    return answer.stats


def purge(directory: Path, target: PurgeTarget) -> PurgeResult:
    answer = _ask(directory, _Request(purge=target))
    if answer.purged is None:
        raise UserError(answer.problem)
    return answer.purged


async def listen_forever(directory: Path, admin: CacheAdmin) -> None:
    """Call with the store open: holding its lock proves that any socket found here belongs to a dead server."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
            answer = await _answer(admin, _Request.model_validate_json(await reader.readline()))
            writer.write(f"{answer.model_dump_json()}\n".encode())
            await writer.drain()

    try:
        (directory / _SOCKET).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with _address(directory) as address:
            listener.bind(address)
        (directory / _SOCKET).chmod(0o600)  # before it listens
        server = await serve_unix(converse, listener)
    except OSError as error:
        log.warning("stats and purge will work only while the server is stopped", error=str(error))
        await asyncio.Event().wait()
    else:
        await server.serve_forever()


async def _answer(admin: CacheAdmin, request: _Request) -> _Answer:
    try:
        if request.purge is None:
            return _Answer(stats=await admin.stats())
        return _Answer(purged=await admin.purge(request.purge))
    except UserError as problem:
        return _Answer(problem=str(problem))


def _ask(directory: Path, request: _Request) -> _Answer:
    try:
        if not (directory / "format").exists():
            raise UserError(f"There is no cache in {directory}. Give the --dir that `warmforge cache serve` has.")
        return _ask_server(directory, request) or _do_alone(directory, request)
    except OSError as error:
        raise UserError(f"Cannot use {directory}: {error.strerror}. Run this as the server's user.") from None


def _ask_server(directory: Path, request: _Request) -> _Answer | None:
    with socket.socket(socket.AF_UNIX) as connection, _address(directory) as address:
        try:
            connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        try:
            connection.sendall(f"{request.model_dump_json()}\n".encode())
            with connection.makefile("rb") as lines:
                return _Answer.model_validate_json(lines.readline())
        except (ConnectionError, ValueError):
            raise UserError("The server stopped before it answered. Run the command again.") from None


def _do_alone(directory: Path, request: _Request) -> _Answer:
    url = remembered_bucket(directory)
    bucket = CacheBucket(url) if url else None
    with contextlib.closing(open_store(directory, _NO_EVICTION)) as store:
        return asyncio.run(_answer(CacheAdmin(store, bucket), request))


@contextlib.contextmanager
def _address(directory: Path) -> Iterator[str]:
    """The socket's path. It may have only about 100 characters, so on Linux it goes through the folder's descriptor."""
    folder = os.open(directory, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{_SOCKET}" if sys.platform == "linux" else str(directory / _SOCKET)
    finally:
        os.close(folder)
