"""The SQLite index of a store. The schema is part of the store's format."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from warmforge.cache.store import eviction_policy
from warmforge.cache.store.eviction_policy import EvictionPolicy, RepositoryUsage, Victim
from warmforge.cache.store.limits import BLOCK_BYTES, StorageUsage, charge
from warmforge.protocol.scopes import TRUSTED, filled_by_trusted_jobs

# An entry up to this size is stored inside the index, in one page. A file costs several times as much to write and
# read.
TINY_BYTES = 4000
_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS scopes (
    id INTEGER PRIMARY KEY, repository TEXT NOT NULL, name TEXT NOT NULL,
    bytes INTEGER NOT NULL DEFAULT 0, files INTEGER NOT NULL DEFAULT 0, UNIQUE (repository, name));
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY, size INTEGER NOT NULL, checksum BLOB NOT NULL, used INTEGER NOT NULL,
    address BLOB NOT NULL UNIQUE, scope INTEGER NOT NULL, trusted INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (trusted, used);
CREATE TABLE IF NOT EXISTS contents (number INTEGER PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS trash (number INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
INSERT OR IGNORE INTO counters VALUES ('tiny_entries', 0);
CREATE TRIGGER IF NOT EXISTS entry_added AFTER INSERT ON entries BEGIN
    UPDATE scopes SET bytes = bytes + (max(new.size, 1) + {BLOCK_BYTES - 1}) / {BLOCK_BYTES} * {BLOCK_BYTES},
        files = files + 1 WHERE id = new.scope;
    UPDATE counters SET value = value + 1 WHERE name = 'tiny_entries' AND new.size <= {TINY_BYTES};
END;
CREATE TRIGGER IF NOT EXISTS entry_removed AFTER DELETE ON entries BEGIN
    UPDATE scopes SET bytes = bytes - (max(old.size, 1) + {BLOCK_BYTES - 1}) / {BLOCK_BYTES} * {BLOCK_BYTES},
        files = files - 1 WHERE id = old.scope;
    DELETE FROM scopes WHERE id = old.scope AND files = 0;
    UPDATE counters SET value = value - 1 WHERE name = 'tiny_entries' AND old.size <= {TINY_BYTES};
    DELETE FROM contents WHERE number = old.number;
    INSERT INTO trash SELECT old.number WHERE old.size > {TINY_BYTES};
END;
CREATE TABLE IF NOT EXISTS unsent (number INTEGER PRIMARY KEY, key TEXT NOT NULL);
CREATE TRIGGER IF NOT EXISTS unsent_removed AFTER DELETE ON entries BEGIN
    DELETE FROM unsent WHERE number = old.number;
END;
{eviction_policy.SCHEMA}
COMMIT;
"""
_FIND = "SELECT number, size, checksum, used, content FROM entries LEFT JOIN contents USING (number) WHERE address = ?"
_AMONG = "number IN (SELECT value FROM json_each(?))"
_SCOPES = "SELECT id FROM scopes WHERE repository = ? AND name = coalesce(?, name)"
BATCH = 2000
# Records that are remembered until the next commit. A query costs as much as the rest of a hit, and many repeat: a blob
# is found for its result and then for its download, and the jobs of a matrix read the same entries.
_MAX_RECENT = 1024


class IndexRecord(NamedTuple):
    number: int  # names the file
    size: int
    checksum: bytes
    used: int  # Unix time
    content: bytes | None  # of a tiny entry, which has no file


class Addition(NamedTuple):
    address: bytes
    repository: str
    scope: str
    record: IndexRecord
    is_layer: bool  # a piece of an image layer


class ScopeUsage(NamedTuple):
    repository: str
    scope: str
    bytes: int
    files: int


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Index:
    """`find` has its own connection, so it never waits for a write. The caller serializes all other methods."""

    def __init__(self, path: Path) -> None:
        self._recent: dict[bytes, IndexRecord] = {}
        with contextlib.ExitStack() as connections:
            self._writer = connections.enter_context(_connect(path))
            if not self._pages():
                self._writer.execute(f"PRAGMA page_size = {BLOCK_BYTES}")
                self._writer.execute("PRAGMA auto_vacuum = FULL")  # otherwise evicting tiny entries would free no space
            self._writer.execute("PRAGMA journal_mode = WAL")
            # A power loss may undo the last commits, but cannot damage the index.
            self._writer.execute("PRAGMA synchronous = NORMAL")
            self._writer.execute("PRAGMA temp_store = MEMORY")  # the root file system is read-only
            self._writer.execute(f"PRAGMA journal_size_limit = {16 << 20}")
            self._writer.executescript(_SCHEMA)
            self._writer.create_function("is_trusted", 1, filled_by_trusted_jobs, deterministic=True)
            self._eviction = EvictionPolicy(self._writer)
            self._reader = connections.enter_context(_connect(path))
            self._connections = connections.pop_all()

    def close(self) -> None:
        self._connections.close()

    def find(self, address: bytes) -> IndexRecord | None:
        recent = self._recent  # taken first, so that a record from before a commit is not remembered after it
        record = recent.get(address)
        if record is None and (row := self._reader.execute(_FIND, (address,)).fetchone()):
            if len(recent) >= _MAX_RECENT:
                recent.clear()
            record = recent[address] = IndexRecord(*row)
        return record

    def next_number(self) -> int:
        return self._counter("next_number")

    def usage(self, trusted: bool) -> StorageUsage:
        query = "SELECT coalesce(sum(bytes), 0), coalesce(sum(files), 0) FROM scopes WHERE is_trusted(name) = ?"
        return StorageUsage(*self._writer.execute(query, (trusted,)).fetchone())

    def on_disk(self, charged: StorageUsage) -> StorageUsage:
        """The space that the entries really take. A tiny entry is charged a block and a file, but shares a page."""
        tiny = self._counter("tiny_entries")
        return StorageUsage(charged.bytes + (self._pages() - tiny) * BLOCK_BYTES, charged.files - tiny)

    def scopes(self) -> list[ScopeUsage]:
        query = "SELECT repository, name, bytes, files FROM scopes ORDER BY repository, name != ?, bytes DESC"
        return [ScopeUsage(*row) for row in self._writer.execute(query, (TRUSTED,))]

    def update(
        self,
        added: Sequence[Addition],
        used: Collection[int],
        broken: Collection[int],
        unsent: Mapping[bytes, str | None],
        now: int,
    ) -> None:
        """Commits a batch of changes.

        `unsent` maps an entry's address to its key if the shared cache lacks the entry, or to None once it has it.
        """
        with self._changing():
            self._add(added)
            if added:
                next_number = added[-1].record.number + 1
                self._writer.execute("INSERT OR REPLACE INTO counters VALUES ('next_number', ?)", (next_number,))
            self._eviction.note_time(now)
            self._writer.execute(f"UPDATE entries SET used = ? WHERE {_AMONG}", (now, json.dumps(list(used))))
            self._writer.execute(f"DELETE FROM returned WHERE {_AMONG}", (json.dumps(list(used)),))
            self._writer.execute(f"DELETE FROM entries WHERE {_AMONG}", (json.dumps(list(broken)),))
            self._writer.executemany(
                "INSERT OR REPLACE INTO unsent SELECT number, ? FROM entries WHERE address = ?",
                [(key, address) for address, key in unsent.items() if key is not None],
            )
            self._writer.executemany(
                "DELETE FROM unsent WHERE number = (SELECT number FROM entries WHERE address = ?)",
                [(address,) for address, key in unsent.items() if key is None],
            )

    def unsent(self, repository: str, scope: str, start: int) -> list[tuple[int, str]]:
        """The numbers and keys of the next batch of entries that the shared cache lacks, oldest first."""
        query = (
            "SELECT number, key FROM unsent CROSS JOIN entries USING (number)"
            f" WHERE unsent.number >= ? AND scope IN ({_SCOPES}) ORDER BY unsent.number LIMIT ?"
        )
        return self._writer.execute(query, (start, repository, scope, BATCH)).fetchall()

    def victims(self, trusted: bool, excess: StorageUsage, now: int) -> list[Victim]:
        """The entries to evict next: at most one batch, which may not free all of `excess`."""
        query = "SELECT repository, sum(bytes), sum(files) FROM scopes WHERE is_trusted(name) = ? GROUP BY repository"
        usages = [
            RepositoryUsage(name, StorageUsage(*usage)) for name, *usage in self._writer.execute(query, (trusted,))
        ]
        return self._eviction.choose(trusted, usages, excess, self.next_number(), now, BATCH)

    def evict(self, victims: Sequence[Victim]) -> None:
        """Removes the entries, and lists their files for `empty_trash`."""
        (files,) = self._writer.execute("SELECT coalesce(sum(files), 0) FROM scopes").fetchone()
        with self._changing():
            self._writer.execute(f"DELETE FROM entries WHERE {_AMONG}", (json.dumps([v.number for v in victims]),))
            self._eviction.note_evicted(victims, files)

    def holds(self, repository: str, scope: str | None) -> bool:
        return self._writer.execute(_SCOPES, (repository, scope)).fetchall() != []

    def purge(self, repository: str, scope: str | None, numbers: range) -> StorageUsage:
        """Removes a repository's or a scope's entries among `numbers`, and lists their files for `empty_trash`."""
        where = f"number >= ? AND number < ? AND scope IN ({_SCOPES})"
        arguments = (numbers.start, numbers.stop, repository, scope)
        with self._changing():
            sizes = [size for (size,) in self._writer.execute(f"SELECT size FROM entries WHERE {where}", arguments)]
            self._writer.execute(f"DELETE FROM entries WHERE {where}", arguments)
        return StorageUsage(sum(map(charge, sizes)), len(sizes))

    def batch_after(self, start: int) -> range | None:
        """The numbers that span the next batch of entries."""
        query = "SELECT max(number) FROM (SELECT number FROM entries WHERE number >= ? ORDER BY number LIMIT ?)"
        (last,) = self._writer.execute(query, (start, BATCH)).fetchone()
        return None if last is None else range(start, last + 1)

    def empty_trash(self, remove_files: Callable[[list[int]], None]) -> None:
        """Deletes the files of removed entries. They stay listed until then, so a crash in between leaks no file."""
        if numbers := [number for (number,) in self._writer.execute("SELECT number FROM trash")]:
            remove_files(numbers)
            with self._writer:
                self._writer.execute("DELETE FROM trash")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """A transaction that changes what `find` returns."""
        try:
            with self._writer:
                yield
        finally:
            self._recent = {}

    def _add(self, added: Sequence[Addition]) -> None:
        writer, latest = self._writer, {addition.address: addition for addition in added}
        replaced = (each.record for each in added if latest[each.address] is not each)
        writer.executemany("INSERT INTO trash VALUES (?)", [(old.number,) for old in replaced if old.content is None])
        writer.executemany("DELETE FROM entries WHERE address = ?", [(address,) for address in latest])
        scopes: dict[tuple[str, str], tuple[int, bool]] = {}
        for names in {(each.repository, each.scope) for each in latest.values()}:
            writer.execute("INSERT OR IGNORE INTO scopes (repository, name) VALUES (?, ?)", names)
            scopes[names] = writer.execute(_SCOPES, names).fetchone()[0], filled_by_trusted_jobs(names[1])
        writer.executemany(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(*new.record[:4], new.address, *scopes[new.repository, new.scope]) for new in latest.values()],
        )
        records = [addition.record for addition in latest.values() if addition.record.content is not None]
        writer.executemany("INSERT INTO contents VALUES (?, ?)", [(new.number, new.content) for new in records])
        for address, repository, scope, record, is_layer in latest.values():
            trusted = scopes[repository, scope][1]
            self._eviction.note_added(address, repository, trusted, record.number, record.used)
            if is_layer:
                self._eviction.note_layer(repository, trusted, record.number, record.size)

    def _counter(self, name: str) -> int:
        row = self._writer.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else 0

    def _pages(self) -> int:
        return int(self._writer.execute("PRAGMA page_count").fetchone()[0])


def _connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    # One process has the store anyway. With "unix-excl", a lookup needs no system calls to lock the file.
    uri = f"{path.absolute().as_uri()}?vfs=unix-excl"
    return contextlib.closing(sqlite3.connect(uri, uri=True, check_same_thread=False))
