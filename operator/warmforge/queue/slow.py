"""Keeps a slow run, or a repository whose runs are all slow, from using up the time that polling has on GitHub."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from warmforge.queue.watched import WatchedRepository, WatchedRun

SLOW = 5.0  # seconds of response time for one read, over all its pages
REST = 3  # after a slow read, the repository's other slow runs wait this many times as long
READS_AT_ONCE = 2  # of one repository's runs, which leaves room for other repositories
STREAK = 3  # after so many runs in a row have turned out slow, all of the repository's runs are taken to be


@dataclass(slots=True)
class _Record:
    reading: dict[WatchedRun, float] = field(default_factory=dict)  # since when
    streak: int = 0
    rests_until: float = -math.inf
    set_aside: list[WatchedRun] = field(default_factory=list)

    def suspects(self, run: WatchedRun) -> bool:
        return run.was_slow or self.streak >= STREAK

    def is_stuck(self, now: float) -> bool:
        return sum(now - since > 1 for since in self.reading.values()) >= READS_AT_ONCE

    def is_resting(self, now: float) -> bool:
        return now < self.rests_until or any(map(self.suspects, self.reading))


class SlowRuns:
    def __init__(self) -> None:
        self._records: defaultdict[WatchedRepository, _Record] = defaultdict(_Record)

    def must_wait(self, run: WatchedRun, now: float) -> bool:
        """Whether the run keeps its place at the head of its lane, for the moment that two quick reads take."""
        record = self._records[run.repository]
        return len(record.reading) >= READS_AT_ONCE and not record.is_stuck(now)

    def begin(self, run: WatchedRun, now: float) -> bool:
        """Returns False if the run is set aside instead, until `released` returns it."""
        record = self._records[run.repository]
        if record.is_stuck(now) or (record.suspects(run) and record.is_resting(now)):
            record.set_aside.append(run)
            return False
        record.reading[run] = now
        return True

    def end(self, run: WatchedRun, seconds: float, now: float) -> None:
        record, is_slow = self._records[run.repository], seconds > SLOW
        del record.reading[run]
        record.streak = record.streak + (not run.was_slow) if is_slow else 0
        run.was_slow = is_slow
        if is_slow:
            record.rests_until = now + REST * seconds

    def released(self, now: float) -> list[WatchedRun]:
        runs: list[WatchedRun] = []
        for repository, record in list(self._records.items()):
            if record.set_aside and not record.is_stuck(now):
                held = [run for run in record.set_aside if record.suspects(run)] if record.is_resting(now) else []
                runs += set(record.set_aside).difference(held)
                record.set_aside = held
            if not (record.reading or record.set_aside or record.streak) and now >= record.rests_until:
                del self._records[repository]
        return runs
