"""Real builds under default settings, each on a new pod with an empty volume, against the same build with no cache."""

import contextlib
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from tests.benchmarks import projects
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.builds import LEAST_HIT_RATE
from tests.benchmarks.cmake_tools import build_tools_path
from tests.benchmarks.debian_source import upstream_source
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.rows import Row, Target
from tests.benchmarks.servers import SharedCache
from tests.support import python_packages

COLD_TARGET = Target("ratio", "at most", 1.15)
_CORES = os.cpu_count()
_CMAKE = "cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release"


@dataclass(frozen=True)
class Project:
    name: str
    check_out: Callable[[Path], object]
    build: str
    new_header: str  # what the commit that adds a header adds, in a folder that compiles search
    configure: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    speed_up: float | None = None  # the target for a warm build


def cuda(bench: Bench) -> Iterator[Row]:
    check_out = partial(projects.cuda, sources=bench.size("device.cu scan.cu sort.cu", "device.cu"))
    configure = f"{_CMAKE} -DCMAKE_CUDA_COMPILER={tools.conda_env('cuda')}/bin/nvcc -DCMAKE_CUDA_ARCHITECTURES=89"
    return measure(bench, Project("CUDA", check_out, f"ninja -C build -j{_CORES}", "new.h", configure, speed_up=20))


def abseil(bench: Bench) -> Iterator[Row]:
    build = f"ninja -C build -j{_CORES} {bench.size('all', 'int128')}"
    configure = f"{_CMAKE} -DCMAKE_CXX_STANDARD=17 -DBUILD_TESTING=OFF"
    return measure(bench, Project("Abseil", _debians("abseil"), build, "absl/base/new.h", configure, speed_up=12))


def autotools(bench: Bench) -> Iterator[Row]:
    build = f"make -j{_CORES} -C src/liblzma {bench.size('', 'liblzma_la-alone_decoder.lo')}"
    configure = "./configure --disable-static --disable-nls"
    return measure(bench, Project("XZ Utils", _debians("xz-utils"), build, "src/liblzma/common/new.h", configure))


def setuptools(bench: Bench) -> Iterator[Row]:
    build = "pip wheel --no-build-isolation --no-deps ."
    return measure(bench, Project("Brotli", _debians("brotli"), build, "c/include/brotli/new.h", variables=_python()))


def pybind11(bench: Bench) -> Iterator[Row]:
    build = f"pip wheel --no-index --find-links {tools.wheel_folder(*python_packages.PYBIND11_NEEDS)} ."
    return measure(bench, Project("pybind11", _files(python_packages.PYBIND11), build, "new.h", variables=_python()))


def pytorch(bench: Bench) -> Iterator[Row]:
    variables = _python() | {"CUDA_HOME": str(tools.conda_env("cuda")), "TORCH_CUDA_ARCH_LIST": "8.9"}
    files, build = _files(python_packages.PYTORCH), "python setup.py build_ext"
    return measure(bench, Project("PyTorch extension", files, build, "new.h", variables=variables))


def measure(bench: Bench, project: Project) -> Iterator[Row]:
    builds = Builds(bench, project)
    for number in range(bench.size(3, 1)):
        with contextlib.ExitStack() as cleanup:
            (folder := bench.folder / f"shared-{number}").mkdir()
            shared = SharedCache(replace(bench, folder=folder, cleanup=cleanup))
            first = [builds.plain, partial(builds.in_pod, "cold", shared)]
            for build in reversed(first) if number % 2 else first:
                build()
            builds.in_pod("warm", shared)
            builds.in_pod("after a new header", shared, adds_header=True)
    return builds.rows()


class Builds:
    def __init__(self, bench: Bench, project: Project) -> None:
        self._folder, self._project, self._jobs = bench.folder, project, Jobs(bench)
        self._image = {"PATH": build_tools_path(), **project.variables}
        self._workspace = bench.folder / "pod/runner/_work/app/app"
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._configure_seconds: dict[str, list[float]] = defaultdict(list)
        self._hits: dict[str, list[int]] = defaultdict(list)
        self._objects = 0

    def plain(self) -> None:
        self._build("plain", {**self._image, "HOME": str(self._folder / "pod/home")})
        shutil.rmtree(self._folder / "pod")

    def in_pod(self, kind: str, shared: SharedCache, *, adds_header: bool = False) -> None:
        shutil.rmtree(volume := self._folder / "volume", ignore_errors=True)
        shutil.rmtree(f"/tmp/warmforge-compile/programs-{os.geteuid()}", ignore_errors=True)  # as in a new pod
        with self._jobs.running(volume, shared, job={"name_key": "ab"}, **self._image) as pod:
            self._build(kind, pod.job_environment, adds_header)
        counts = pod.report.tools["ccache"]
        require(kind != "cold" or counts.misses > counts.hits, f"The first build was not cold: {counts}")
        self._hits[kind].append(counts.hits)
        self._objects = max(self._objects, counts.hits + counts.misses)

    def rows(self) -> Iterator[Row]:
        project = self._project
        seconds = {kind: statistics.median(samples) for kind, samples in self._seconds.items()}
        spread = {kind: f"{min(samples):.3g} to {max(samples):.3g}" for kind, samples in self._seconds.items()}
        note = f"cold: {spread['cold']}; no cache: {spread['plain']}"
        yield Row(f"{project.name}, cold", "s", seconds["cold"], seconds["plain"], "no cache", COLD_TARGET, note)
        for kind in ("warm", "after a new header"):
            target = Target("ratio", "at least", project.speed_up) if project.speed_up and kind == "warm" else None
            yield Row(f"{project.name}, no cache", "s", seconds["plain"], seconds[kind], kind, target, spread[kind])
            hits = Target("ratio", "at least", LEAST_HIT_RATE)
            yield Row(f"{project.name}, {kind}", "hits", min(self._hits[kind]), self._objects, "compiles", hits)
        if project.configure:
            ours, plain = (statistics.median(self._configure_seconds[kind]) for kind in ("cold", "plain"))
            yield Row(f"{project.name}, configuring", "s", ours, plain, "no cache")

    def _build(self, kind: str, environment: Mapping[str, str], adds_header: bool = False) -> None:
        shutil.rmtree(self._workspace, ignore_errors=True)
        self._project.check_out(self._workspace)
        if adds_header:
            (self._workspace / self._project.new_header).write_text("#define NEW 1\n")
        for script, times in ((self._project.configure, self._configure_seconds), (self._project.build, self._seconds)):
            started = time.perf_counter()
            run("bash", "-ec", script, env=environment, cwd=self._workspace)
            times[kind].append(time.perf_counter() - started)
        # So that a compile that bypasses the cache counts against the hits.
        objects = [path for path in self._workspace.rglob("*.o") if "CompilerId" not in str(path)]
        self._objects = max(self._objects, len(objects))


def _debians(package: str) -> Callable[[Path], object]:
    return partial(shutil.copytree, upstream_source(package), symlinks=True)


def _files(files: Mapping[str, str]) -> Callable[[Path], None]:
    def write(checkout: Path) -> None:
        checkout.mkdir(parents=True)
        for name, text in files.items():
            (checkout / name).write_text(text)

    return write


def _python() -> dict[str, str]:
    return {"PATH": f"{tools.python_env('torch')}/bin:/usr/bin:/bin", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
