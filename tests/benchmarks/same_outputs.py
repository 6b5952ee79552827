"""Real projects, built twice without Warmforge, then cold and warm. All four must leave the same files."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from tests.benchmarks.bench import Bench
from tests.benchmarks.builds import LEAST_HIT_RATE
from tests.benchmarks.cmake_tools import build_tools_path
from tests.benchmarks.debian_source import upstream_source
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.output_comparison import Build, compare_outputs
from tests.benchmarks.rows import Row, Target
from tests.integration.agent_harness import Pod
from warmforge.protocol import pod as layout

_ELF_OR_ARCHIVE = (b"\x7fELF", b"!<ar")


def sundials(bench: Bench) -> Iterator[Row]:
    options = [
        *("-DCMAKE_BUILD_TYPE=Release", "-DBUILD_STATIC_LIBS=OFF", "-DCMAKE_INSTALL_PREFIX=$PWD/installed"),
        *("-DENABLE_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=89", "-DCMAKE_CUDA_STANDARD=17", "-DCMAKE_CXX_STANDARD=17"),
        *("-DEXAMPLES_ENABLE_C=OFF", "-DEXAMPLES_ENABLE_CXX=OFF", "-DEXAMPLES_INSTALL=OFF"),
        "-DSUNDIALS_INDEX_SIZE=64",  # which leaves out the parts that need cuSPARSE
    ]
    target = bench.size("install", "sundials_nveccuda_shared")
    script = f"cmake -S . -B build -G Ninja {' '.join(options)}; ninja -C build -j{os.cpu_count()} {target}"
    return build_four_times(
        bench, "SUNDIALS", "sundials", script, {"CUDACXX": f"{tools.conda_env('cuda-libraries')}/bin/nvcc"}
    )


def pixman(bench: Bench) -> Iterator[Row]:
    meson = f"{sys.executable} -m mesonbuild.mesonmain"
    target = bench.size("install", "pixman/libpixman-mmx.a")
    script = f"{meson} setup build --prefix=$PWD/installed; ninja -C build -j{os.cpu_count()} {target}"
    return build_four_times(bench, "Pixman", "pixman", script, {"PYTHONPATH": str(tools.unpacked_wheel(tools.MESON))})


def build_four_times(bench: Bench, name: str, package: str, script: str, variables: Mapping[str, str]) -> Iterator[Row]:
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
    yield from compare_outputs(name, (first, second), "cold", cold)
    yield from compare_outputs(name, (first, second), "warm", warm)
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
