"""The work of `cache stats` and `cache purge`. The running server does it, or the command itself if there is none."""

import asyncio
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from warmforge.cache.counts import HitCounts
from warmforge.cache.faults import FaultLog
from warmforge.cache.server.bucket import BUCKET_ERRORS, CacheBucket
from warmforge.cache.server.replica import Replica
from warmforge.cache.server.writes import DROPPED
from warmforge.cache.store.disk import DiskStore
from warmforge.errors import UserError
from warmforge.protocol.messages import ToolCounts
from warmforge.protocol.scopes import Scope


class ScopeStats(BaseModel):
    repository: str
    scope: str
    entries: int
    bytes: int


class ServerStats(BaseModel):
    """Counted since the server started."""

    max_bytes: int
    max_entries: int
    tools: dict[str, ToolCounts]
    faults: int
    last_fault: str
    dropped_writes: int = 0
    unsent_writes: int = 0  # entries that this replica is still trying to send to the bucket


class CacheStats(BaseModel):
    entries: int
    bytes: int
    scopes: list[ScopeStats]
    bucket: str | None
    server: ServerStats | None


class PurgeTarget(BaseModel):
    repository: str
    scope: Scope | None


class PurgeResult(BaseModel):
    entries: int
    bytes: int
    bucket: str | None


@dataclass(frozen=True)
class CacheAdmin:
    store: DiskStore
    bucket: CacheBucket | None
    counts: HitCounts | None = None
    faults: FaultLog | None = None
    replica: Replica | None = None
    writes: Mapping[str, int] | None = None

    async def stats(self) -> CacheStats:
        try:
            usage = await asyncio.to_thread(self.store.scopes)
        except sqlite3.Error as error:
            raise UserError(f"Cannot read the index ({error}). A damaged one is emptied at the next start.") from None
        return CacheStats(
            entries=sum(row.files for row in usage),
            bytes=sum(row.bytes for row in usage),
            scopes=[ScopeStats(repository=r.repository, scope=r.scope, entries=r.files, bytes=r.bytes) for r in usage],
            bucket=self.bucket.url if self.bucket else None,
            server=self._server_stats(),
        )

    async def purge(self, target: PurgeTarget) -> PurgeResult:
        in_bucket = None
        if self.bucket:
            try:
                await self.bucket.mark_purged(target.repository, target.scope)
                if self.replica:
                    await self.replica.refresh()
                in_bucket = await self.bucket.delete_purged(target.repository, target.scope)
            except BUCKET_ERRORS as error:
                raise self.bucket.problem(error) from None
        try:
            on_disk = await asyncio.to_thread(self.store.purge, target.repository, target.scope)
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"The purge stopped early ({error}). If the disk is full, make room and retry.") from None
        removed = in_bucket or on_disk
        return PurgeResult(entries=removed.files, bytes=removed.bytes, bucket=self.bucket.url if self.bucket else None)

    def _server_stats(self) -> ServerStats | None:
        if self.counts is None or self.faults is None:
            return None
        hits, misses = self.counts.hits, self.counts.misses
        return ServerStats(
            max_bytes=self.store.limits.bytes,
            max_entries=self.store.limits.files,
            tools={tool: ToolCounts(hits=hits[tool], misses=misses[tool]) for tool in self.counts.tools()},
            faults=self.faults.count,
            last_fault=self.faults.latest.partition("\n")[0],
            dropped_writes=(self.writes or {}).get(DROPPED, 0),
            unsent_writes=self.replica.unsent if self.replica else 0,
        )
