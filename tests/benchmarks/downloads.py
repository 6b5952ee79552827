"""Saving and restoring a download cache through the hooks, against tar on the same files, and leaving it unused."""

import contextlib
import itertools
import json
import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from sandbox.commands import run
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.memory import peak_megabytes
from tests.benchmarks.rows import Rounds, Row, Target, number
from tests.benchmarks.servers import SharedCache
from tests.integration.agent_harness import MAIN, Pod
from warmforge.api.pool import Cache
from warmforge.protocol import pod as layout
from warmforge.protocol.scopes import TRUSTED, pull_request_scope

_SETTINGS = {layout.ENV_CACHE_DIRECTORIES: json.dumps(["~/data"])}
_HALF_ITS_LIMIT = Target("figure", "at most", 256)
_ONCE = Target("ratio", "at most", 1.05)


def archives(bench: Bench) -> Iterator[Row]:
    return compare(bench, bench.size(100, 3), 20_000_000)


def small_files(bench: Bench) -> Iterator[Row]:
    return compare(bench, bench.size(100_000, 300), 2000)


def compare(bench: Bench, count: int, size: int) -> Iterator[Row]:
    rounds = []
    for index in range(bench.size(3, 1)):
        (folder := bench.folder / str(index)).mkdir()
        with contextlib.ExitStack() as cleanup:
            rounds.append(list(save_and_restore(Bench(folder, cleanup, bench.is_small), count, size)))
        shutil.rmtree(folder)
    for rows in zip(*rounds, strict=True):
        figures = [row.figure for row in rows]
        figure, baseline = statistics.median(figures), statistics.median(row.baseline for row in rows)
        yield replace(
            rows[0], figure=figure, baseline=baseline, note=f"{number(min(figures))} to {number(max(figures))}"
        )


def save_and_restore(bench: Bench, count: int, size: int) -> Iterator[Row]:
    jobs, shared = Jobs(bench, _SETTINGS), SharedCache(bench)
    files, archive, unpacked = f"{count:,} files of {size:,} bytes", bench.folder / "data.tar", bench.folder / "tar"
    peaks = []

    with jobs.ready(bench.folder / "volume", shared) as pod:
        pod.hook("STARTED")
        idle = peak_megabytes(pod)
        write_files(pod.home / "data", count, size)
        packing, _ = timed(partial(run, "tar", "-C", pod.home / "data", "-cf", archive, "."))
        saving, said = timed(partial(pod.hook, "COMPLETED"))
        require(f"saved {count} files" in said, f"Not all files were saved:\n{said}")
        peaks.append(peak_megabytes(pod))
    yield Row(f"Saving {files}", "s", saving, packing, "tar")

    unpacked.mkdir()
    unpacking, _ = timed(partial(run, "tar", "-C", unpacked, "-xf", archive))
    archive.unlink()
    for source, volume in (("the volume", "volume"), ("the shared cache", "empty")):
        with jobs.ready(bench.folder / volume, shared, name=f"pod-{volume}") as pod:
            before = written_megabytes(pod)
            restoring, said = timed(partial(pod.hook, "STARTED"))
            written = written_megabytes(pod) - before
            differences = run("diff", "-rq", f"{pod.home}/data/", unpacked, check=False).stdout
            require(not differences, f"Not all files came back:\n{said}{differences[:500]}")
            peaks.append(peak_megabytes(pod))
        shutil.rmtree(bench.folder / volume)
        yield Row(f"Restoring {files} from {source}", "s", restoring, unpacking, "tar")
    yield Row("Written by the restore from the shared cache", "MB", written, count * size / 1e6, "the files", _ONCE)
    yield Row(f"Agent's peak memory, {files}", "MB", max(peaks), idle, "before it", _HALF_ITS_LIMIT)


def unused(bench: Bench) -> Iterator[Row]:
    """Times the first run of a pull request's job that downloads nothing, on an empty volume."""
    large, small = bench.size(250, 3), bench.size(10_000, 300)
    paths = {layout.ENV_CACHE_DIRECTORIES: json.dumps([*Cache().directories, "~/data"])}
    (folder := bench.folder / "empty").mkdir()
    full, empty = SharedCache(bench, "10Gi"), SharedCache(replace(bench, folder=folder))
    with Jobs(bench, paths | {layout.ENV_CACHE_BYTES: ""}).ready(folder, full, job={"name_key": "b1"}) as pod:
        pod.hook("STARTED")
        write_files(pod.home / ".cache/pip/http-v2", large, 20_000_000)
        write_files(pod.home / "data", small, 2000)
        said = pod.hook("COMPLETED")
        require(f"saved {large + small} files" in said, f"Not all files were saved:\n{said}")
    jobs, numbers = Jobs(bench, paths), itertools.count(1)

    def start(shared: SharedCache) -> float:
        scope = pull_request_scope(next(numbers))
        access = {**MAIN, "read": [scope, TRUSTED], "write": scope}
        grant = {"url": shared.url, "token": shared.grant(access), "certificate": shared.certificate}
        with jobs.ready(bench.folder / scope, job={"access": access, "grant": grant, "name_key": "11"}) as pod:
            seconds, said = timed(partial(pod.hook, "STARTED"))
            require("trouble" not in str(said), f"The shared cache was not asked:\n{said}")
        return seconds

    rounds = Rounds(bench.size(7, 1), {"stored": partial(start, full), "an empty cache": partial(start, empty)})
    target = Target("figure", "at most", round(rounds.median("an empty cache") + 0.5, 3))
    name = f"Start of a job that uses none of {large * 0.02:g} GB of downloads"
    yield rounds.row(name, "s", "stored", "an empty cache", target)


def written_megabytes(pod: Pod) -> float:
    counts = dict(line.split(": ") for line in Path(f"/proc/{pod.agent.pid}/io").read_text().splitlines())
    return int(counts["wchar"]) / 1e6


def write_files(folder: Path, count: int, size: int) -> None:
    chance = random.Random(1)
    for index in range(count):
        (folder / str(index // 100)).mkdir(parents=True, exist_ok=True)
        (folder / str(index // 100) / str(index)).write_bytes(chance.randbytes(size))


def timed(work: Callable[[], object]) -> tuple[float, object]:
    run("sync")  # or the timed work would also flush earlier writes
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result
