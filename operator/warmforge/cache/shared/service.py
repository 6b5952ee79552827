"""The process behind `warmforge cache serve`."""

import asyncio
import os
import signal
import socket
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import structlog
import uvloop

from warmforge.cache.counts import Counts
from warmforge.cache.limits import Limits
from warmforge.cache.local import LocalBackend
from warmforge.cache.server import http_server
from warmforge.cache.shared import control
from warmforge.cache.shared.admin import Admin, open_store, remember_bucket
from warmforge.cache.shared.bucket import Bucket
from warmforge.cache.shared.gate import Gate
from warmforge.cache.shared.key import load_key
from warmforge.cache.shared.problems import CacheProblem
from warmforge.cache.shared.replica import Replica
from warmforge.cache.shared.routes import Routes
from warmforge.cache.wire import Wire
from warmforge.tasks import start_task

_STOP_SECONDS = 10

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class Settings:
    directory: Path
    host: str
    port: int
    public_port: int | None
    max_bytes: int
    key_file: Path | None
    public: tuple[str, ...]
    bucket: str | None


def run(settings: Settings) -> None:
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> NoReturn:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    gates = {settings.port: Gate(load_key(settings.directory, settings.key_file), settings.public)}
    if settings.public_port:
        gates[settings.public_port] = Gate(None, settings.public)
    for port in gates:
        _check_port(settings.host, port)
    bucket = Bucket(settings.bucket) if settings.bucket else None
    store = open_store(settings.directory, Limits(settings.max_bytes))
    if store.was_damaged:
        log.warning("the cache's index was damaged, so it starts empty")
    local, counts = LocalBackend(store), Counts()
    replica = Replica(store, local, bucket) if bucket else None
    if replica:
        await replica.start()
        # A blob in the local tier may have expired in the bucket, so every upload goes through.
        wire = Wire(replica, counts, skips_known_blobs=False)
        wire.faults = replica.faults
    else:
        wire = Wire(local, counts, bundles=True)  # not from a bucket, where a large blob would hold its result up
    remember_bucket(settings.directory, settings.bucket)

    duties = [control.listen_forever(settings.directory, Admin(store, bucket, counts, wire.faults, replica))]
    duties += [http_server(Routes(gate, wire).handle, settings.host, port).serve() for port, gate in gates.items()]
    if replica:
        duties.append(replica.follow_purges())
    tasks = [start_task(duty) for duty in (*duties, local.maintain_forever())]
    for task in tasks:
        task.add_done_callback(lambda _: stopping.set())
    log.info("serving the cache", port=settings.port, public_port=settings.public_port)
    await stopping.wait()

    ended = [task for task in tasks if task.done()]
    for task in ended:
        log.error("the cache failed", exc_info=task.exception())
    try:
        if replica:
            await replica.finish_uploads(_STOP_SECONDS)
        await asyncio.wait_for(local.flush(), _STOP_SECONDS)
    except (OSError, sqlite3.Error) as error:
        log.warning("could not index the last uploads", error=repr(error))
    finally:
        os._exit(1 if ended else 0)  # a normal exit would wait for idle connections and blocked threads


def _check_port(host: str, port: int) -> None:
    """Granian binds with SO_REUSEPORT, so it would silently share a port with another server."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise CacheProblem(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another port.") from None
