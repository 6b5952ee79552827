"""Real projects, built twice without Warmforge, then cold and warm. All four must leave the same files."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.builds import LEAST_HIT_RATE
from tests.benchmarks.cmake_tools import build_tools_path
from tests.benchmarks.debian_source import upstream_source
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.rows import Row, Target
from tests.integration.agent_harness import Pod
from warmforge.protocol import pod as layout

_ALL = Target("ratio", "at least", 1)
_ELF_OR_ARCHIVE = (b"\x7fELF", b"!<ar")


@dataclass(frozen=True)
class Build:
    seconds: float
    files: Mapping[str, str]  # digests of what was installed, and of the objects
    stripped: Mapping[str, str]  # the same without symbols, among which nvcc names its temporary files


def sundials(bench: Bench) -> Iterator[Row]:
    options = [
        *("-DCMAKE_BUILD_TYPE=Release", "-DBUILD_STATIC_LIBS=OFF", "-DCMAKE_INSTALL_PREFIX=$PWD/installed"),
        *("-DENABLE_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=89", "-DCMAKE_CUDA_STANDARD=17", "-DCMAKE_CXX_STANDARD=17"),
        *("-DEXAMPLES_ENABLE_C=OFF", "-DEXAMPLES_ENABLE_CXX=OFF", "-DEXAMPLES_INSTALL=OFF"),
        "-DSUNDIALS_INDEX_SIZE=64",  # which leaves out the parts that need cuSPARSE
    ]
    target = bench.size("install", "sundials_nveccuda_shared")
    script = f"cmake -S . -B build -G Ninja {' '.join(options)}; ninja -C build -j{os.cpu_count()} {target}"
    return compare(bench, "SUNDIALS", "sundials", script, {"CUDACXX": f"{tools.conda_env('cuda-libraries')}/bin/nvcc"})


def pixman(bench: Bench) -> Iterator[Row]:
    meson = f"{sys.executable} -m mesonbuild.mesonmain"
    target = bench.size("install", "pixman/libpixman-mmx.a")
    script = f"{meson} setup build --prefix=$PWD/installed; ninja -C build -j{os.cpu_count()} {target}"
    return compare(bench, "Pixman", "pixman", script, {"PYTHONPATH": str(tools.unpacked_wheel(tools.MESON))})


def compare(bench: Bench, name: str, package: str, script: str, variables: Mapping[str, str]) -> Iterator[Row]:
    jobs, image = Jobs(bench), {"PATH": build_tools_path(), **variables}
    workspace = bench.folder / "pod/runner/_work/app/app"

    def build(environment: Mapping[str, str]) -> Build:
        shutil.copytree(upstream_source(package), workspace, dirs_exist_ok=True, symlinks=True)
        started = time.perf_counter()
        run("bash", "-ec", script, env=environment, cwd=workspace)
        return Build(time.perf_counter() - started, *_digests(workspace, bench.folder / "stripped"))

    def plain() -> Build:
        result = build({**image, "HOME": str(bench.folder / "pod/home")})
        shutil.rmtree(bench.folder / "pod")
        return result

    def in_pod() -> tuple[Build, Pod]:
        with jobs.running(bench.folder / "volume", **image, **{layout.ENV_CPUS: str(os.cpu_count())}) as pod:
            return build(pod.job_environment), pod

    first, second = plain(), plain()
    (cold, _), (warm, pod) = in_pod(), in_pod()
    require(first.files.keys() == cold.files.keys() == warm.files.keys(), f"{name} left different sets of files.")
    stable = [path for path in first.files if first.files[path] == second.files[path]]
    others = [path for path in first.stripped if path not in stable and first.stripped[path] == second.stripped[path]]
    for label, result in {"cold": cold, "warm": warm}.items():
        different = [path for path in stable if result.files[path] != first.files[path]]
        different += [path for path in others if result.stripped[path] != first.stripped[path]]
        compared = len(stable) + len(others)
        note = f"{len(stable)} byte for byte and {len(others)} stripped, of {len(first.files)}"
        note += "".join(f"; {path} differs" for path in different[:3])
        yield Row(f"{name}, equal files, {label}", "files", compared - len(different), compared, "plain", _ALL, note)
        yield Row(f"{name}, {label}", "s", result.seconds, min(first.seconds, second.seconds), "plain")
    objects = sum(path.endswith(".o") for path in first.files)
    hits = pod.report.tools["ccache"].hits
    yield Row(f"{name}, warm hits", "hits", hits, objects, "objects", Target("ratio", "at least", LEAST_HIT_RATE))


def _digests(workspace: Path, scratch: Path) -> tuple[dict[str, str], dict[str, str]]:
    built = [path for path in workspace.glob("build/**/*.o") if "CompilerId" not in str(path)]
    programs = [
        path for path in workspace.glob("build/**/*") if os.access(path, os.X_OK) and "/CMakeFiles/" not in str(path)
    ]
    files, stripped = {}, {}
    for path in filter(Path.is_file, [*built, *programs, *workspace.glob("installed/**/*")]):
        name, content = str(path.relative_to(workspace)), path.read_bytes()
        files[name] = hashlib.sha256(content).hexdigest()
        if content.startswith(_ELF_OR_ARCHIVE):
            run("objcopy", "--strip-all", "--remove-section=.note.gnu.build-id", path, scratch)
            stripped[name] = hashlib.sha256(scratch.read_bytes()).hexdigest()
    return files, stripped
