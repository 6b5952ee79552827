"""What `cache stats` and `cache purge` print."""

from warmforge.cache.server.admin import CacheStats, PurgeResult, PurgeTarget
from warmforge.cache.server.replica import STALE_SECONDS

_MAX_ROWS = 50


def stats(found: CacheStats) -> str:
    lines = [f"{_entries(found.entries)}, {_size(found.bytes)}."]
    if found.bucket:
        lines.append(f"These are this replica's own copies. The bucket {found.bucket} is not counted.")
    if server := found.server:
        lines.append(
            f"The server is running, and keeps up to {_entries(server.max_entries)} or {_size(server.max_bytes)}."
        )
        lines += [f"{tool} since it started: hits {n.hits:,}, misses {n.misses:,}." for tool, n in server.tools.items()]
        if server.dropped_writes:
            lines.append(f"Writes dropped since it started: {server.dropped_writes:,}.")
        if server.unsent_writes:
            lines.append(f"Writes that are not in the bucket yet: {server.unsent_writes:,}.")
        if server.faults:
            lines.append(f"Faults since it started: {server.faults:,}. The last: {server.last_fault}")
    else:
        lines.append("The server is not running.")
    if found.scopes:
        largest = sorted(found.scopes, key=lambda row: -row.bytes)[:_MAX_ROWS]
        rows = [("REPOSITORY", "SCOPE", "ENTRIES", "SIZE")]
        rows += [(row.repository, row.scope, f"{row.entries:,}", _size(row.bytes)) for row in largest]
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines += ["", *(f"{a:<{first}}  {b:<{second}}  {c:>9}  {d:>10}" for a, b, c, d in rows)]
        if len(found.scopes) > _MAX_ROWS:
            lines.append(f"These are the largest of {len(found.scopes):,} scopes. `-o json` lists all.")
    return "\n".join(lines)


def purged(target: PurgeTarget, removed: PurgeResult) -> str:
    name = f"{target.repository}, scope {target.scope}" if target.scope else target.repository
    lines = [f"Removed {_entries(removed.entries)} ({_size(removed.bytes)}) of {name}."]
    if removed.bucket:
        lines.append(f"Every replica of {removed.bucket} stops serving its copies within {STALE_SECONDS} seconds.")
    elif not removed.entries:
        lines.append("`warmforge cache stats` lists the repositories and scopes that have entries.")
    lines.append("Runner pods' volumes and `warmforge cache connect` drop their copies when they next reach the cache.")
    return "\n".join(lines)


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"


def _size(count: float) -> str:
    for unit in ("KiB", "MiB", "GiB"):
        count /= 1024
        if count < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.1f} TiB"
