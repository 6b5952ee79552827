"""Bazel's builds. Warm builds are too long to repeat in rounds, so they are compared in alternating time slices."""

import contextlib
import hashlib
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from tests.benchmarks import projects
from tests.benchmarks.bench import Bench
from tests.benchmarks.builds import LEAST_HIT_RATE, NGINX, SHARED, VOLUME, Counts, Results, step
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.output_comparison import Build, compare_outputs
from tests.benchmarks.rows import Row, Target
from tests.benchmarks.servers import Nginx, SharedCache
from tests.benchmarks.time_slices import run_in_slices
from tests.integration.agent_harness import Pod


def abseil(bench: Bench) -> Iterator[Row]:
    packages = bench.size("//absl/...", "//absl/numeric/...")

    def arguments(pod: Pod) -> list[str]:
        return abseil_libraries(pod.folder, packages, partial(step, pod))

    return time_warm_builds(bench, "Abseil", projects.abseil, arguments)


def abseil_libraries(folder: Path, packages: str, run_step: Callable[..., str]) -> list[str]:
    """Bazel's arguments for building the libraries in `packages`, without the test-only ones."""
    query = f"kind(cc_library,{packages})-attr(testonly,1,{packages})"
    libraries = re.findall(r"^//\S+$", run_step(*bazel(folder, "query", query)), re.MULTILINE)
    shutil.rmtree(folder / "out")
    return ["-c", "opt", "--cxxopt=-std=c++17", *libraries]


def same_outputs(bench: Bench) -> Iterator[Row]:
    """Builds a part of Abseil twice without Warmforge, then cold and warm, all at one path, and compares the files."""
    parts = bench.size(("base", "hash", "numeric", "strings", "time"), ("numeric",))
    jobs, checkout, folder = Jobs(bench), bench.folder / "checkout", bench.folder / "pod"
    workspace, plain_environment = folder / "runner/_work/app/app", {**image(), "HOME": str(folder / "home")}
    projects.abseil(checkout)
    arguments = abseil_libraries(
        folder,
        "+".join(f"//absl/{part}/..." for part in parts),
        lambda *command: run(*command, env=plain_environment, cwd=checkout).stdout,
    )

    def build(environment: Mapping[str, str]) -> tuple[Build, Counts]:
        shutil.copytree(checkout, workspace, dirs_exist_ok=True)
        started = time.perf_counter()
        output = run(*bazel(folder, "build", *arguments), env=environment, cwd=workspace).stderr
        seconds, top = time.perf_counter() - started, workspace / "bazel-bin"
        # Bazel writes a parameter file only for an action that it runs.
        paths = [path for path in top.rglob("*") if path.is_file() and path.suffix != ".params"]
        files = {str(path.relative_to(top)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
        return Build(seconds, files), counts(output)

    def plain() -> Build:
        try:
            return build(plain_environment)[0]
        finally:
            shutil.rmtree(folder)

    plain_builds = plain(), plain()
    for label in ("cold", "warm"):
        with jobs.running(bench.folder / "volume", **image()) as pod:
            result, (hits, misses) = build(pod.job_environment)
        yield from compare_outputs("Abseil", plain_builds, label, result)
    yield Row("Abseil, warm hits", "hits", hits, hits + misses, "actions", Target("ratio", "at least", LEAST_HIT_RATE))


def time_warm_builds(
    bench: Bench, project: str, write: Callable[[Path], None], choose_arguments: Callable[[Pod], Sequence[str]]
) -> Iterator[Row]:
    jobs, nginx, shared = Jobs(bench), Nginx(bench), SharedCache(bench)
    checkout, volume = bench.folder / "checkout", bench.folder / "volume"
    write(checkout)

    @contextlib.contextmanager
    def job(name: str, volume: Path, port: int = 0) -> Iterator[Pod]:
        with jobs.running(volume, shared, name=name, port=port, job={"name_key": "ab"}, **image()) as pod:
            shutil.copytree(checkout, pod.workspace, dirs_exist_ok=True)
            yield pod

    with job("cold", volume) as pod:
        # PATH is part of an action's key, and here, unlike in a cluster, it differs between pods.
        build = ["build", "--incompatible_strict_action_env", *choose_arguments(pod)]
        started = time.perf_counter()
        output = step(pod, *bazel(pod.folder, *build, "--announce_rc"))
        results = Results(f"{project}, Bazel", time.perf_counter() - started, counts(output))

    # A build that names a cache gets no settings from Warmforge.
    path, on_its_own = (
        re.search(r"--remote_cache=http://[^/]+(\S+)", output)[1],
        [*build, "--remote_download_outputs=all"],
    )
    with job("copy", volume, nginx.origin_port) as pod:
        output = step(pod, *bazel(pod.folder, *on_its_own, f"--remote_cache={nginx.copying_url}{path}"))
        results.require_warm("the volume, through nginx", counts(output))

    with (
        job("volume-pod", volume) as on_volume,
        job("shared-pod", bench.folder / "empty") as on_empty,
        job("nginx-pod", bench.folder / "unused") as on_nginx,
    ):
        commands = {
            VOLUME: (on_volume, bazel(on_volume.folder, *build)),
            SHARED: (on_empty, bazel(on_empty.folder, *build)),
            NGINX: (on_nginx, bazel(on_nginx.folder, *on_its_own, f"--remote_cache={nginx.url}{path}")),
        }
        warm = dict(zip(commands, run_in_slices(list(commands.values())), strict=True))
        for source, timed in warm.items():
            results.require_warm(source, counts(timed.output()))
    yield from results.rows({source: timed.seconds for source, timed in warm.items()})


def image() -> dict[str, str]:
    prefix = tools.conda_env("toolchain")
    return {"PATH": f"/usr/bin:/bin:{prefix}/bin", "JAVA_HOME": f"{prefix}/lib/jvm"}


def bazel(folder: Path, *arguments: str) -> list[str]:
    """A new JVM and an empty output base for every build, as in a new pod."""
    return [
        "bazel",
        "--batch",
        f"--output_base={folder}/out",
        "--host_jvm_args=-XX:TieredStopAtLevel=1",
        *arguments,
    ]


def counts(output: str) -> Counts:
    summary = re.search(r"\d+ process(?:es)?: (.*)\.", output)[1]
    runners = {name: int(count) for count, name in (part.split(" ", 1) for part in summary.split(", "))}
    runners.pop("internal", None)
    return Counts(runners.pop("remote cache hit", 0), sum(runners.values()))
