"""Chooses the repository for which a new runner is reserved, to share a full pool fairly and to enforce budgets.

GitHub gives an organization's runner any job that it likes. A runner that is registered with one repository gets only
that repository's jobs. Nothing here does I/O.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import TTLCache

from warmforge.model import Runner
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.deadlines import RESERVATION
from warmforge.planning.sharing import repositories_by_priority
from warmforge.planning.snapshot import Snapshot

PAUSE = 600  # how long a repository gets no reserved runners after a reservation did not work
# A paused repository gets an unreserved runner on its turn. Any job can take that runner, so the repository could stay
# first in line for ever. It therefore gets one turn in this many seconds.
PAUSED_TURN_INTERVAL = 60


@dataclass(frozen=True, slots=True)
class ReservationChoice:
    repository: str = ""  # empty: register the runner for every repository
    must_wait: bool = False  # do not register yet: only a job that is over its budget would get the runner
    obstacle: str = ""  # why the runner is not reserved although it should be


class Reservations:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._registering: dict[str, str] = {}  # by pod: its repository
        self._last_served: dict[str, float] = {}  # by repository
        self._paused = TTLCache[str, bool](math.inf, PAUSE, clock)  # by repository

    def choose(self, runner: Runner, snapshot: Snapshot, admission: AdmittedJobs) -> ReservationChoice:
        """The choice counts against its repository until `release`. From then on the pod itself shows it."""
        pool = next((pool for pool in snapshot.pools if pool.name == runner.pool), None)
        if pool is None:
            return ReservationChoice()
        line = repositories_by_priority(
            pool, snapshot, admission, snapshot.runners, self._registering.values(), self._last_served
        )
        if line is None:
            return ReservationChoice()
        if pool.spec.github.runner_group:  # a job that names a group never goes to a repository's runner
            return ReservationChoice(obstacle="the pool has a runnerGroup")
        if not line:
            return ReservationChoice(must_wait=pool.name in admission.barred)
        repository = next(filter(self._may_have_turn, line), line[0])
        self._last_served[repository] = self._clock()
        if repository in self._paused:
            return ReservationChoice()
        self._registering[runner.name] = repository
        return ReservationChoice(repository)

    def release(self, runner: Runner) -> None:
        self._registering.pop(runner.name, None)

    def pause(self, repository: str) -> None:
        self._paused[repository] = True

    def note_retired(self, runner: Runner) -> None:
        """If a reserved runner got no job, the repository's job may name a runner group, and so need an open runner."""
        if runner.reserved_for and self._clock() - runner.state_since > RESERVATION:
            self.pause(runner.reserved_for)

    def _may_have_turn(self, repository: str) -> bool:
        waited = self._clock() - self._last_served.get(repository, 0)
        return repository not in self._paused or waited > PAUSED_TURN_INTERVAL
