"""The process behind `warmforge cache serve`."""

import asyncio
import os
import signal
import socket
import sqlite3
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import structlog
import uvloop

from warmforge.cache.counts import HitCounts
from warmforge.cache.http.admission import AdmissionRules
from warmforge.cache.http.compression import Compressor
from warmforge.cache.http.listener import HttpServer, http_server
from warmforge.cache.server import certificate, control
from warmforge.cache.server.admin import CacheAdmin
from warmforge.cache.server.authentication import Authenticator
from warmforge.cache.server.bucket import CacheBucket
from warmforge.cache.server.folder import open_store, remember_bucket
from warmforge.cache.server.key import load_key
from warmforge.cache.server.metrics import CacheMetrics
from warmforge.cache.server.prefetch import PrefetchRoutes
from warmforge.cache.server.purges import BucketPurges, VolumePurges
from warmforge.cache.server.replica import Replica
from warmforge.cache.server.routes import SharedCacheRoutes, is_read_whole
from warmforge.cache.server.writes import CheckedWrites
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.errors import UserError
from warmforge.tasks import start_task

_STOP_SECONDS = 10
_LOOKUP_SECONDS = 60
# A hit takes the GIL several times, and must not wait Python's default 5 ms each time behind a busy thread.
_SWITCH_SECONDS = 0.0002

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class CacheServerSettings:
    directory: Path
    host: str
    port: int
    public_port: int | None
    tls_port: int | None
    metrics_port: int | None
    max_bytes: int
    key_file: Path | None
    public: tuple[str, ...]
    bucket: str | None


def run(settings: CacheServerSettings) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    uvloop.run(_serve(settings))


async def _serve(settings: CacheServerSettings) -> NoReturn:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    key = load_key(settings.directory, settings.key_file)
    for port in filter(None, (settings.port, settings.public_port, settings.tls_port, settings.metrics_port)):
        _check_port(settings.host, port)
    bucket = CacheBucket(settings.bucket) if settings.bucket else None
    store = open_store(settings.directory, StoreLimits(settings.max_bytes))
    if store.was_damaged:
        log.warning("the cache's index was damaged, so it starts empty")
    local, counts = LocalBackend(store), HitCounts()
    replica = Replica(store, local, bucket) if bucket else None
    writes = replica.writes if replica else Counter[str]()
    backend = CheckedWrites(replica or local, store, writes, drops_silently=replica is None)
    if replica:
        await replica.start()
        # A blob in the local tier may have expired in the bucket, so every upload goes through.
        tools = ToolRoutes(backend, counts, skips_known_blobs=False, reports_drops=True)
        tools.faults = replica.faults
    else:
        # Bundles only without a bucket, where fetching a large blob would delay its result.
        tools = ToolRoutes(backend, counts, bundles=True, reports_drops=True)
    remember_bucket(settings.directory, settings.bucket)

    tools.names_scopes = True
    # Parts may reach different replicas, and each would have to fetch the whole entry from the bucket.
    tools.compressor = Compressor(sends_parts=replica is None)
    purges = BucketPurges(replica, bucket) if replica and bucket else VolumePurges(store)
    servers: list[HttpServer] = []
    prefetch = PrefetchRoutes(backend, tools.faults, has_bucket=bool(replica))
    metrics = CacheMetrics(store, counts, writes, tools.faults, replica, servers, prefetch)
    private = SharedCacheRoutes(
        Authenticator(key, settings.public), tools, purges, prefetch, metrics=metrics.handle, resumes=bool(replica)
    )
    servers.append(_server(private, settings.host, settings.port))
    if settings.tls_port:
        servers.append(_server(private, settings.host, settings.tls_port, _write_pem(settings.directory, key)))
    if settings.public_port:
        public = SharedCacheRoutes(Authenticator(None, settings.public), tools, purges, prefetch, resumes=bool(replica))
        servers.append(_server(public, settings.host, settings.public_port))
    if settings.metrics_port:
        servers.append(http_server(metrics.handle, settings.host, settings.metrics_port))

    duties = [
        control.listen_forever(settings.directory, CacheAdmin(store, bucket, counts, tools.faults, replica, writes))
    ]
    duties += [server.serve() for server in servers]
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
            if replica.unsent:
                log.warning("stopping with entries that the bucket lacks", entries=replica.unsent)
        await asyncio.wait_for(local.flush(), _STOP_SECONDS)
    except (OSError, sqlite3.Error) as error:
        log.warning("could not index the last uploads", error=repr(error))
    finally:
        os._exit(1 if ended else 0)  # a normal exit would wait for idle connections and blocked threads


def _server(routes: SharedCacheRoutes, host: str, port: int, pem: Path | None = None) -> HttpServer:
    rules = AdmissionRules(
        routes.caller_of,
        lookup_methods=("GET", "HEAD", "POST"),
        lookup_seconds=_LOOKUP_SECONDS,
        is_read_whole=is_read_whole,
    )
    return http_server(routes.handle, host, port, rules, pem)


def _write_pem(directory: Path, key: bytes) -> Path:
    """Granian reads a TLS key only from a file. An unchanged file is not rewritten, so a full disk stops no start."""
    path, pem = directory / "tls.pem", certificate.with_private_key(key)
    try:
        if not (path.exists() and path.read_bytes() == pem):
            path.touch(0o600)
            path.write_bytes(pem)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Make room, or choose another --dir.") from None
    return path


def _check_port(host: str, port: int) -> None:
    """Granian binds with SO_REUSEPORT, so it would silently share a port with another server."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another port.") from None
