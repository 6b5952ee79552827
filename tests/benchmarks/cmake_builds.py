"""Cold and warm CMake builds through the agent, against the same tool with nginx as its cache."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sandbox import tools
from tests.benchmarks import projects
from tests.benchmarks.bench import Bench
from tests.benchmarks.builds import NGINX, SHARED, VOLUME, Counts, Results
from tests.benchmarks.cmake_tools import Ccache, Sccache, Tool
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.rows import Rounds, Row
from tests.benchmarks.servers import Nginx, SharedCache
from tests.integration.agent_harness import Pod
from warmforge.protocol.pod import ENV_COMPILER_CACHE


def abseil_with_sccache(bench: Bench) -> Iterator[Row]:
    return _abseil(bench, Sccache, rounds=3)


def abseil_with_ccache(bench: Bench) -> Iterator[Row]:
    return _abseil(bench, Ccache, rounds=3)


def cuda_with_sccache(bench: Bench) -> Iterator[Row]:
    return _cuda(bench, Sccache, rounds=3)


def cuda_with_ccache(bench: Bench) -> Iterator[Row]:
    return _cuda(bench, Ccache, rounds=9)


def _abseil(bench: Bench, tool: type[Tool], rounds: int) -> Iterator[Row]:
    options = ["-DCMAKE_CXX_STANDARD=17", "-DBUILD_TESTING=OFF"]
    return compare(bench, "Abseil", projects.abseil, tool(options, bench.size("all", "int128")), rounds)


def _cuda(bench: Bench, tool: type[Tool], rounds: int) -> Iterator[Row]:
    options = [f"-DCMAKE_CUDA_COMPILER={tools.conda_env('cuda')}/bin/nvcc", "-DCMAKE_CUDA_ARCHITECTURES=89"]
    checkout = partial(projects.cuda, sources=bench.size("device.cu scan.cu sort.cu", "device.cu"))
    return compare(bench, "CUDA", checkout, tool(options), rounds)


def compare(bench: Bench, project: str, write: Callable[[Path], None], tool: Tool, rounds: int) -> Iterator[Row]:
    jobs, nginx, shared = Jobs(bench, {ENV_COMPILER_CACHE: tool.name}), Nginx(bench), SharedCache(bench)
    checkout, volume, empty = bench.folder / "checkout", bench.folder / "volume", bench.folder / "empty"
    write(checkout)

    @contextlib.contextmanager
    def job(volume: Path, server: str | None = None, port: int = 0) -> Iterator[Pod]:
        with jobs.running(volume, shared, port=port, **tool.image()) as pod:
            if server:
                tool.use_server(pod, server)
            checkout.replace(pod.workspace)
            try:
                tool.prepare(pod)
                yield pod
            finally:
                tool.stop(pod)
                pod.workspace.replace(checkout)
                pod.workspace.mkdir()  # the job-completed hook runs in the workspace

    def build(pod: Pod) -> tuple[float, Counts]:
        started = time.perf_counter()
        tool.build(pod)
        return time.perf_counter() - started, tool.counts(pod)

    def warm(source: str, volume: Path, server: str | None = None, port: int = 0) -> float:
        shutil.rmtree(empty, ignore_errors=True)
        with job(volume, server, port) as pod:
            seconds, counts = build(pod)
        results.require_warm(source, counts)
        return seconds

    with job(volume) as pod:
        results = Results(f"{project}, {tool.name}", *build(pod))
    warm("the volume, through nginx", volume, nginx.copying_url, nginx.origin_port)
    sources = {SHARED: (empty,), VOLUME: (volume,), NGINX: (empty, nginx.url)}
    times = Rounds(bench.size(rounds, 1), {name: partial(warm, name, *where) for name, where in sources.items()})
    yield from results.rows({source: times.median(source) for source in sources})
