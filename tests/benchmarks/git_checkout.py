"""A large checkout with a submodule over a slow link, with `cache.git` and without Warmforge."""

import contextlib
import random
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.memory import peak_megabytes
from tests.benchmarks.rows import Rounds, Row, Target
from tests.benchmarks.servers import SharedCache
from tests.integration.agent_harness import BASH
from tests.support.git_server import GitServer, checkout_script
from warmforge.protocol import pod as layout

_LINK_BYTES_PER_SECOND = 50_000_000
_MEAN_FILE_BYTES = 10_000
_CHANGED_FILES = 20  # by each commit, in each repository
_PLAIN, _VOLUME, _SHARED = "without Warmforge", "the volume", "the shared cache"


class Project:
    """Files of made-up words, which compress about as source code does. Two fifths are in the submodule."""

    def __init__(self, server: GitServer, count: int) -> None:
        self._server, self._chance = server, random.Random(1)
        words = [self._chance.randbytes(self._chance.randint(1, 5)).hex() for _ in range(400)]
        self._text = " ".join(self._chance.choices(words, [1 / rank for rank in range(1, 401)], k=2_000_000)).encode()
        self._app, self._library = server.create("acme/app"), server.create("acme/library")
        self._counts = count * 3 // 5, count * 2 // 5
        self.commit(everything=True)

    def commit(self, *, everything: bool = False) -> None:
        app, library = (
            self._files(range(count) if everything else self._chance.sample(range(count), _CHANGED_FILES))
            for count in self._counts
        )
        self.head = self._app.commit(app, {"library": ("../library", self._library.commit(library))})

    def script(self) -> str:
        return checkout_script(self._server, "acme/app", self.head)

    def _files(self, numbers):
        for number in numbers:
            size = int(self._chance.expovariate(1 / _MEAN_FILE_BYTES))
            start = self._chance.randrange(len(self._text) - size)
            yield f"{number // 1000}/{number // 20}/{number}.c", b"%d\n" % number + self._text[start : start + size]


def checkout(bench: Bench) -> Iterator[Row]:
    count = bench.size(50_000, 500)
    server = bench.cleanup.enter_context(contextlib.closing(GitServer(bench.folder / "git", _LINK_BYTES_PER_SECOND)))
    project, shared = Project(server, count), SharedCache(bench)
    jobs = Jobs(bench, {layout.ENV_GIT_SERVER: server.url, "WARMFORGE_AGENT_GIT": str(tools.agents_git())})
    sent: dict[str, list[float]] = {_PLAIN: [], _VOLUME: [], _SHARED: []}
    peaks = []

    def timed(work: Path, environment: Mapping[str, str]) -> float:
        (work / "_temp").mkdir(exist_ok=True)
        run("sync")  # or this would also flush earlier writes
        server.sent.clear()
        started = time.perf_counter()
        variables = {**environment, "RUNNER_TEMP": str(work / "_temp")}
        done = subprocess.run([BASH, "-ec", project.script()], env=variables, cwd=work / "app/app", capture_output=True)
        seconds = time.perf_counter() - started
        require(done.returncode == 0, f"The checkout failed:\n{done.stderr.decode()}")
        require(sum(1 for _ in work.rglob("*.c")) == count, "The checkout lacks files.")
        return seconds

    def plain() -> float:
        (bench.folder / "plain/app/app").mkdir(parents=True)
        seconds = timed(bench.folder / "plain", {"PATH": "/usr/bin:/bin"})
        sent[_PLAIN].append(server.sent.total() / 1e6)
        shutil.rmtree(bench.folder / "plain")
        return seconds

    def in_pod(source: str) -> float:
        """Includes bringing the objects to the pod, and the hook that waits for the new ones to be saved."""
        project.commit()
        shutil.rmtree(bench.folder / "empty", ignore_errors=True)
        volume = bench.folder / ("empty" if source == _SHARED else "volume")
        with jobs.ready(volume, shared) as pod:
            pod.hook("STARTED")
            seconds = timed(pod.runner_dir / "_work", pod.job_environment)
            started = time.perf_counter()
            said = pod.hook("COMPLETED")
            seconds += time.perf_counter() - started
            require("Git: restored" in said, f"The cache was not used:\n{said}")
            peaks.append(peak_megabytes(pod))
        sent.setdefault(source, []).append(server.sent.total() / 1e6)
        return seconds

    cold = in_pod("nowhere")
    rounds = Rounds(3, {_PLAIN: plain, _VOLUME: partial(in_pod, _VOLUME), _SHARED: partial(in_pod, _SHARED)})
    name, most = f"Checkout of {count:,} files", max(sent[_VOLUME] + sent[_SHARED])
    yield Row(f"{name}, most bytes fetched", "MB", most, min(sent[_PLAIN]), _PLAIN, Target("ratio", "at most", 0.01))
    for source in (_VOLUME, _SHARED):
        yield rounds.row(f"{name} from {source}", "s", source, _PLAIN, Target("ratio", "at most", 1))
    note = f"one run; the agent's memory peaked at {max(peaks):.0f} MB"
    yield Row(f"{name}, cold, with saving", "s", cold, rounds.median(_PLAIN), _PLAIN, note=note)
