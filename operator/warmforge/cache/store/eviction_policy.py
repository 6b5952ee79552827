"""Chooses the entries to evict when a quota is exceeded.

The repository that holds the most gives up its least recently used entry. With that rule alone, a build slightly larger
than the quota would get no hits: each entry would be evicted just before its next use.

So evicted keys are remembered. An entry that is written again after its eviction is a "returned" entry, and is evicted
before all others, which keeps the rest of the build's entries in place. It is not marked as returned if the repository
has an entry that has gone unused for even longer, because that shows that its builds have changed. A hit makes a
returned entry an ordinary one. This is the idea of LIRS (Jiang and Zhang, 2002).

One image can be larger than all of a repository's compile results. So while image layers are more than half of what a
repository holds, it gives up only those.
"""

import contextlib
import heapq
import sqlite3
from collections.abc import Generator, Iterable
from typing import NamedTuple

from warmforge.cache.store.limits import StorageUsage, charge

NEVER_USED = 0  # the time of last use of an entry that is to be evicted first
# An entry unused for this long is evicted first. Otherwise a repository that nobody builds would keep its share.
IDLE_SECONDS = 30 * 86400
# The newest returned entries, 1/32 of a repository's count, are spared so that there is time to upload and read them.
_RETURNED_SHARE = 32
_MIN_REMEMBERED = 1000

SCHEMA = """
CREATE TABLE IF NOT EXISTS evicted (
    sequence INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, used INTEGER NOT NULL, number INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS returned (number INTEGER PRIMARY KEY, repository TEXT NOT NULL, trusted INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS returned_by_holder ON returned (repository, trusted);
CREATE TRIGGER IF NOT EXISTS returned_removed AFTER DELETE ON entries BEGIN
    DELETE FROM returned WHERE number = old.number;
END;
CREATE TABLE IF NOT EXISTS layers (
    number INTEGER PRIMARY KEY, repository TEXT NOT NULL, trusted INTEGER NOT NULL, charged INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS layers_by_holder ON layers (repository, trusted, charged);
CREATE TRIGGER IF NOT EXISTS layer_removed AFTER DELETE ON entries BEGIN
    DELETE FROM layers WHERE number = old.number;
END;
"""
_NAME_BYTES = 8
_COLUMNS = f"SELECT number, size, used, substr(address, 1, {_NAME_BYTES})"
_IDLE = f"{_COLUMNS} FROM entries WHERE trusted = ? AND used <= ? ORDER BY used, number"
_OLDEST = (
    f"{_COLUMNS} FROM entries WHERE trusted = ? AND used >= ?"
    " AND scope IN (SELECT id FROM scopes WHERE repository = ?) ORDER BY used, number"
)
_RETURNED = (
    f"{_COLUMNS} FROM returned CROSS JOIN entries USING (number)"
    " WHERE repository = ? AND returned.trusted = ? AND returned.number < ?"
    " AND returned.number NOT IN (SELECT number FROM unsent) ORDER BY returned.number"
)
_LAYER_BYTES = "SELECT coalesce(sum(charged), 0) FROM layers WHERE repository = ? AND trusted = ?"
# Returned pieces go first, the newest of them first, so that images which do not all fit still hit in part.
_LAYERS = (
    f"{_COLUMNS} FROM layers CROSS JOIN entries USING (number) WHERE repository = ? AND layers.trusted = ?"
    " ORDER BY CASE WHEN number IN (SELECT number FROM returned) THEN -number ELSE used END, number"
)


class Victim(NamedTuple):
    number: int
    size: int
    used: int
    name: bytes


class RepositoryUsage(NamedTuple):
    repository: str
    usage: StorageUsage


_Victims = Generator[Victim, None, None]


class EvictionPolicy:
    """Works in the index's writing connection, inside the caller's transactions."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._has_evicted = connection.execute("SELECT 1 FROM evicted LIMIT 1").fetchone() is not None
        # By repository and quota, the oldest time of use. Queries start there, so other repositories' older entries are
        # scanned only once.
        self._starts: dict[tuple[str, bool], int] = {}
        self._latest_start = 0

    def note_added(self, address: bytes, repository: str, trusted: bool, number: int, used: int) -> None:
        if used != NEVER_USED:
            self.note_time(used)
        if not self._has_evicted:
            return
        name = (address[:_NAME_BYTES],)
        last_use = self._connection.execute("SELECT used, number FROM evicted WHERE name = ?", name).fetchone()
        if last_use is None:
            return
        self._connection.execute("DELETE FROM evicted WHERE name = ?", name)
        with contextlib.closing(self._oldest(repository, trusted)) as entries:
            oldest = next(entries, None)
        if oldest is not None and (oldest.used, oldest.number) > last_use:
            self._connection.execute("INSERT INTO returned VALUES (?, ?, ?)", (number, repository, trusted))

    def note_layer(self, repository: str, trusted: bool, number: int, size: int) -> None:
        self._connection.execute("INSERT INTO layers VALUES (?, ?, ?, ?)", (number, repository, trusted, charge(size)))

    def note_time(self, now: int) -> None:
        if now < self._latest_start:  # the clock went back
            self._starts.clear()
            self._latest_start = 0

    def note_evicted(self, victims: Iterable[Victim], stored_files: int) -> None:
        rows = [(victim.name, victim.used, victim.number) for victim in victims if victim.used != NEVER_USED]
        self._connection.executemany("INSERT OR REPLACE INTO evicted (name, used, number) VALUES (?, ?, ?)", rows)
        self._connection.execute(
            "DELETE FROM evicted WHERE sequence <= (SELECT max(sequence) FROM evicted) - ?",
            (max(2 * stored_files, _MIN_REMEMBERED),),
        )
        self._has_evicted = True

    def choose(
        self, trusted: bool, usages: list[RepositoryUsage], excess: StorageUsage, next_number: int, now: int, limit: int
    ) -> list[Victim]:
        """Entries enough to free `excess`, but at most `limit`. If any are idle, only those; ask again for more."""
        idle = self._select(_IDLE, trusted, max(now - IDLE_SECONDS, NEVER_USED))
        fair = self._from_the_largest(trusted, usages, excess.bytes > 0, next_number)
        return _enough(idle, excess, limit) or _enough(fair, excess, limit)

    def _from_the_largest(
        self, trusted: bool, usages: list[RepositoryUsage], by_bytes: bool, next_number: int
    ) -> _Victims:
        largest = [(-(usage.bytes if by_bytes else usage.files), name, usage) for name, usage in usages]
        heapq.heapify(largest)
        queues: dict[str, _Victims] = {}
        with contextlib.ExitStack() as opened:
            while largest:
                negative, repository, usage = heapq.heappop(largest)
                if repository not in queues:
                    queue = self._in_order(
                        repository, trusted, usage.bytes, next_number - 1 - usage.files // _RETURNED_SHARE
                    )
                    queues[repository] = opened.enter_context(contextlib.closing(queue))
                if victim := next(queues[repository], None):
                    yield victim
                    heapq.heappush(largest, (negative + (charge(victim.size) if by_bytes else 1), repository, usage))

    def _in_order(self, repository: str, trusted: bool, held_bytes: int, returned_below: int) -> _Victims:
        taken = set()
        with contextlib.closing(self._layers_beyond_half(repository, trusted, held_bytes)) as layers:
            for victim in layers:
                taken.add(victim.number)
                yield victim
        with contextlib.closing(self._select(_RETURNED, repository, trusted, returned_below)) as returned:
            for victim in returned:
                if victim.number not in taken:
                    taken.add(victim.number)
                    yield victim
        with contextlib.closing(self._oldest(repository, trusted)) as oldest:
            yield from (victim for victim in oldest if victim.number not in taken)

    def _layers_beyond_half(self, repository: str, trusted: bool, held_bytes: int) -> _Victims:
        (layer_bytes,) = self._connection.execute(_LAYER_BYTES, (repository, trusted)).fetchone()
        if (surplus := layer_bytes - (held_bytes - layer_bytes)) <= 0:
            return
        with contextlib.closing(self._select(_LAYERS, repository, trusted)) as layers:
            for victim in layers:
                yield victim
                if (surplus := surplus - charge(victim.size)) <= 0:
                    return

    def _oldest(self, repository: str, trusted: bool) -> _Victims:
        start = self._starts.get((repository, trusted), NEVER_USED + 1)
        with contextlib.closing(self._select(_OLDEST, trusted, start, repository)) as entries:
            if first := next(entries, None):
                self._starts[repository, trusted] = first.used
                self._latest_start = max(self._latest_start, first.used)
                yield first
                yield from entries

    def _select(self, query: str, *arguments: object) -> _Victims:
        with contextlib.closing(self._connection.execute(query, arguments)) as rows:
            yield from map(Victim._make, rows)


def _enough(candidates: _Victims, excess: StorageUsage, limit: int) -> list[Victim]:
    victims: list[Victim] = []
    freed = 0
    with contextlib.closing(candidates):
        for victim in candidates:
            victims.append(victim)
            freed += charge(victim.size)
            if len(victims) == limit or (freed >= excess.bytes and len(victims) >= excess.files):
                break
    return victims
