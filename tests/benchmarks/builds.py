"""What the build benchmarks have in common: the proof that a build was warm, and their rows."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox.commands import run
from tests.benchmarks.bench import require
from tests.benchmarks.rows import Row, Target
from tests.integration.agent_harness import Pod

VOLUME, SHARED, NGINX = "the volume", "the shared cache", "nginx"
TARGET = Target("ratio", "at most", 1.25)
LEAST_HIT_RATE = 0.99


class Counts(NamedTuple):
    """Hits and misses, as the build tool itself reports them."""

    hits: int
    misses: int


class Results:
    def __init__(self, name: str, cold_seconds: float, cold: Counts) -> None:
        require(cold.misses > cold.hits, f"The first build was not cold: {cold}")
        self._name = name
        self._cold_seconds = cold_seconds
        self._cold = cold
        self._worst: dict[str, Counts] = {}

    def require_warm(self, source: str, counts: Counts) -> None:
        require(counts.hits >= LEAST_HIT_RATE * sum(counts) > 0, f"The build from {source} was not warm: {counts}")
        self._worst[source] = min(counts, self._worst.get(source, counts))

    def rows(self, warm_seconds: Mapping[str, float]) -> Iterator[Row]:
        note = f"{self._cold.misses:,} misses"
        yield Row(f"{self._name}, cold", "s", self._cold_seconds, warm_seconds[VOLUME], "warm", note=note)
        for source in (VOLUME, SHARED):
            name, counts = f"{self._name}, warm from {source}", self._worst[source]
            note = f"{counts.hits:,} hits of {sum(counts):,}"
            yield Row(name, "s", warm_seconds[source], warm_seconds[NGINX], NGINX, TARGET, note)


def step(pod: Pod, *command: str | Path) -> str:
    """Like `Pod.step`, but without its timeout, which is too short for a cold build."""
    done = run(*command, env=pod.job_environment, cwd=pod.workspace)
    return done.stdout + done.stderr
