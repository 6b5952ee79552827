"""Which workflows use the pools' labels. A run's first jobs do not tell: a GPU job may follow a hosted one."""

from enum import Enum

from cachetools import TTLCache

from warmforge.clock import Clock

MEMORY = 14 * 86400  # longer than the gap between two runs of a weekly workflow
MAX_WORKFLOWS = 20_000
RUNS_TO_RULE_OUT = 25  # so many runs without our labels count as much as one that ran all its jobs without them


class Usage(Enum):
    OURS = "has used the pools' labels recently"
    UNKNOWN = "has not shown all of its jobs yet"
    OTHER = "has not used the pools' labels"


class Workflows:
    """A workflow is named by its repository and its file's path."""

    def __init__(self, clock: Clock) -> None:
        self._ours = TTLCache[tuple[str, str], None](MAX_WORKFLOWS, MEMORY, clock.monotonic)
        self._repositories = TTLCache[str, None](MAX_WORKFLOWS, MEMORY, clock.monotonic)
        self._runs_without = TTLCache[tuple[str, str], int](MAX_WORKFLOWS, MEMORY, clock.monotonic)

    def usage(self, repository: str, path: str) -> Usage:
        if (repository, path) in self._ours:
            return Usage.OURS
        ruled_out = self._runs_without.get((repository, path), 0) >= RUNS_TO_RULE_OUT
        return Usage.OTHER if ruled_out else Usage.UNKNOWN

    def used_by(self, repository: str) -> bool:
        return repository in self._repositories

    def ours(self) -> list[tuple[str, str]]:
        return sorted(self._ours)

    def note_use(self, repository: str, path: str) -> None:
        """`path` is empty for a run that only a webhook has named."""
        self._repositories[repository] = None
        if path:
            self._ours[repository, path] = None

    def note_run_without(self, repository: str, path: str, *, ran_all_jobs: bool) -> None:
        """A run that goes on, failed or skipped a job may not have shown the one that uses our labels."""
        if path:
            count = self._runs_without.get((repository, path), 0)
            self._runs_without[repository, path] = count + (RUNS_TO_RULE_OUT if ran_all_jobs else 1)

    def forget_others(self) -> None:
        """For when the pools' labels have changed."""
        self._runs_without.clear()
