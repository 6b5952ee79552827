"""One cache's folder over the course of a job: what was restored into it, and what may be saved from it.

A job can change its framework or its compiler at any time. Each change ends a *period*. The entries that were restored
for it are then removed, and an entry that the job made belongs to the period in which it was written.
"""

import contextlib
import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator

from warmforge.agent.kernels import entries, lists
from warmforge.agent.kernels.entries import DiskEntry
from warmforge.agent.kernels.fingerprint import Fingerprint, NotKept
from warmforge.agent.kernels.frameworks import JaxCache, JobPlaces, KernelCache
from warmforge.agent.kernels.lists import ListedEntry
from warmforge.agent.kernels.machine import describe_machine
from warmforge.agent.kernels.processes import FrameworkUse
from warmforge.agent.kernels.store import KernelStore, StoredList

_FETCHES_AT_ONCE = 4
_FOREVER = 1 << 63


class _Period:
    def __init__(self, use: FrameworkUse, stamp: int | None) -> None:
        self.use, self.stamp = use, stamp
        self.until = _FOREVER
        self.identity: str | None = None
        self.refusal = ""
        self.stored = StoredList([], None)
        self.restored: dict[str, tuple[ListedEntry, DiskEntry]] = {}
        self.used: dict[str, tuple[int, ListedEntry]] = {}  # with the time of each one's first use
        self.restore_seconds = 0.0
        self.is_restored = threading.Event()


class KeptFolder:
    def __init__(self, cache: KernelCache, folder: str, store: KernelStore, pod_start: int, journal: int) -> None:
        """`journal` is a file that lists what was restored, so that a step can remove it if the watcher is killed."""
        self.cache, self._folder, self._store = cache, folder, store
        self._pod_start, self._journal = pod_start, journal
        self._periods: list[_Period] = []
        self._placing = threading.Lock()

    def prepare(self, use: FrameworkUse, places: JobPlaces) -> bool:
        """Makes the folder fit for this use, and starts restoring. Returns False if it gets nothing."""
        fingerprint, refusal = Fingerprint(self._pod_start), ""
        try:
            if use.framework and not (use.package and use.is_of_job):
                raise NotKept("a process outside the job's steps, or of another user, may have used it")
            self.cache.describe(fingerprint, use, places)
        except NotKept as cause:
            refusal = str(cause)
        except Exception as error:
            refusal = f"it could not be checked: {error!r}"
        stamp = None if refusal else fingerprint.stamp()
        if self._periods and stamp is not None and stamp == self._periods[-1].stamp:
            return not self._periods[-1].refusal
        if self._periods and refusal and refusal == self.refusal and not isinstance(self.cache, JaxCache):
            return False
        if self._periods:
            self._end_period(use)
        self._periods.append(period := _Period(use, stamp))
        if refusal:
            period.refusal = refusal
            period.is_restored.set()
        else:
            threading.Thread(target=self._restore, args=(period, fingerprint), daemon=True).start()
        return not refusal

    @property
    def refusal(self) -> str:
        return self._periods[-1].refusal

    def await_restore(self, seconds: float) -> None:
        self._periods[-1].is_restored.wait(seconds)

    def _end_period(self, successor: FrameworkUse) -> None:
        period = self._periods[-1]
        with self._placing:
            period.until = successor.since
        self._note_uses(period)
        # A running process may need what it has read, which without Warmforge it would have left there too.
        needed = period.used if successor.has_company else {}
        stale = [name for name in period.restored if name not in needed]
        # Without Warmforge, JAX would keep nothing from one process to the next.
        if isinstance(self.cache, JaxCache) and not successor.has_company:
            stale = list(entries.find_entries(self._folder, self.cache.entry_patterns))
        if stale:
            entries.remove(self._folder, stale)

    def _restore(self, period: _Period, fingerprint: Fingerprint) -> None:
        try:
            facts = (self.cache.title, self._folder, describe_machine(), fingerprint.digest())
            period.identity = hashlib.sha256(repr(facts).encode()).hexdigest()
            started = time.monotonic()
            period.stored = self._store.read_list(period.identity)
            pending = iter([entry for entry in period.stored.entries if entry.name])
            fetchers = [
                threading.Thread(target=self._fetch, args=(period, pending), daemon=True)
                for _ in range(_FETCHES_AT_ONCE)
            ]
            for fetcher in fetchers:
                fetcher.start()
            for fetcher in fetchers:
                fetcher.join()
            period.restore_seconds = time.monotonic() - started
        except (NotKept, OSError) as cause:
            period.refusal = str(cause)
        finally:
            period.is_restored.set()

    def _fetch(self, period: _Period, pending: Iterator[ListedEntry]) -> None:
        for entry in pending:
            path = f"{self._folder}/{entry.name}"
            if period.until != _FOREVER:
                return
            if os.path.isfile(path) or DiskEntry.at(path):
                continue
            with contextlib.suppress(OSError), entries.staging_folder(self._folder) as staging:
                room = os.statvfs(staging)
                if entry.size > room.f_bavail * room.f_frsize // 2:  # the job needs this disk too
                    continue
                self._store.fetch(entry, staging)
                with self._placing:
                    if period.until == _FOREVER:
                        os.write(self._journal, os.fsencode(path) + b"\0")
                        entries.place(f"{staging}/entry", path)
                        period.restored[entry.name] = entry, DiskEntry.at(path) or DiskEntry((), 0)

    def _note_uses(self, period: _Period) -> None:
        found = {name: DiskEntry.at(f"{self._folder}/{name}") for name in period.restored}
        intact = {name: now for name, now in found.items() if now and now.files == period.restored[name][1].files}
        shows_reads = not intact or not os.statvfs(self._folder).f_flag & os.ST_NOATIME
        any_read = any(now.read for now in intact.values())
        for name, now in intact.items():
            if now.read or not shows_reads or (any_read and self.cache.shows_no_use(name)):
                period.used[name] = now.read, period.restored[name][0]

    def save(self, deadline: float) -> tuple[Counter[str], list[str]]:
        """Returns the totals, and a sentence for each cause that kept entries from being saved."""
        totals: Counter[str] = Counter()
        last = self._periods[-1]
        with self._placing:
            last.until = time.time_ns() + 10**9  # which also ends the restore
        for period in self._periods:
            period.is_restored.wait(deadline - time.monotonic())
        self._note_uses(last)
        on_disk = entries.find_entries(self._folder, self.cache.entry_patterns)
        ours = {entry.files for period in self._periods for _, entry in period.restored.values()}
        made = {
            name: each for name, each in on_disk.items() if each.written >= self._pod_start and each.files not in ours
        }
        causes = [period.refusal for period in self._periods if period.refusal and _written_in(period, made)]
        for identity in dict.fromkeys(period.identity for period in self._periods if not period.refusal):
            periods = [period for period in self._periods if period.identity == identity and not period.refusal]
            new = {name: entry for period in periods for name, entry in _written_in(period, made).items()}
            clean = {name: entry for period in periods for name, entry in self._clean(period, made, new).items()}
            if len(clean) < len(new):
                causes.append("its folder also held entries from another framework, or from a cache of the job's own")
            totals["compiled"] += len(new)
            self._save_identity(periods, clean, deadline, totals)
        return totals, [f"Not kept for {self.cache.title}: {cause}." for cause in dict.fromkeys(causes)]

    def _clean(self, period: _Period, made: dict[str, DiskEntry], own: dict[str, DiskEntry]) -> dict[str, DiskEntry]:
        """The period's entries, unless they may come from another framework, or be built on one's entries."""
        earlier = self._periods[: self._periods.index(period)]
        has_leftovers = any(entry.written < period.use.since for name, entry in made.items() if name not in own)
        overlaps = period.use.has_company and any(other.identity != period.identity for other in earlier)
        return {} if has_leftovers or overlaps else _written_in(period, made)

    def _save_identity(
        self, periods: list[_Period], new: dict[str, DiskEntry], deadline: float, totals: Counter[str]
    ) -> None:
        used = {name: use for period in periods for name, use in period.used.items()}
        restored = {name: entry.size for period in periods for name, (entry, _) in period.restored.items()}
        totals.update(used=len(used), restored=len(restored), restored_bytes=sum(restored.values()))
        totals["restore_ms"] += round(1000 * sum(period.restore_seconds for period in periods if period.restored))
        stored = periods[-1].stored
        if stored.path is None:
            return
        room = lists.MAX_BYTES
        for name, entry in sorted(new.items(), key=lambda item: item[1].size)[: lists.MAX_ENTRIES]:
            if time.monotonic() > deadline or (room := room - entry.size) < 0:
                break
            with contextlib.suppress(OSError):
                path = f"{self._folder}/{name}"
                if self.cache.may_keep(path, self._folder, periods[0].use.package):
                    digest = self._store.send(path, [file.path for file in entry.files])
                    if (after := DiskEntry.at(path)) and after.files == entry.files:
                        used[name] = entry.written, ListedEntry(0, entry.size, digest, name)
                        totals.update(saved=1, saved_bytes=entry.size)
        if used or any(entry.name for entry in stored.entries):
            now = max([time.time_ns(), *(entry.used + 1 for entry in stored.entries)])
            current = [entry._replace(used=now) for _, entry in sorted(used.values())]
            self._store.write_list(stored.path, lists.recent([ListedEntry(now), *current, *stored.entries]))


def _written_in(period: _Period, made: dict[str, DiskEntry]) -> dict[str, DiskEntry]:
    return {name: entry for name, entry in made.items() if period.use.since <= entry.written < period.until}
