"""Saving and restoring a download cache through the hooks, against tar on the same files."""

import json
import random
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sandbox.commands import run
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.memory import peak_megabytes
from tests.benchmarks.rows import Row, Target
from tests.benchmarks.servers import SharedCache
from warmforge.protocol import pod as layout

_SETTINGS = {layout.ENV_CACHE_DIRECTORIES: json.dumps(["~/data"])}
_HALF_ITS_LIMIT = Target("figure", "at most", 256)


def archives(bench: Bench) -> Iterator[Row]:
    return compare(bench, bench.size(100, 3), 20_000_000)


def small_files(bench: Bench) -> Iterator[Row]:
    return compare(bench, bench.size(100_000, 300), 2000)


def compare(bench: Bench, count: int, size: int) -> Iterator[Row]:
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
            restoring, said = timed(partial(pod.hook, "STARTED"))
            differences = run("diff", "-rq", f"{pod.home}/data/", unpacked, check=False).stdout
            require(not differences, f"Not all files came back:\n{said}{differences[:500]}")
            peaks.append(peak_megabytes(pod))
        shutil.rmtree(bench.folder / volume)
        yield Row(f"Restoring {files} from {source}", "s", restoring, unpacking, "tar")
    yield Row(f"Agent's peak memory, {files}", "MB", max(peaks), idle, "before it", _HALF_ITS_LIMIT)


def write_files(folder: Path, count: int, size: int) -> None:
    chance = random.Random(1)
    for number in range(count):
        (folder / str(number // 100)).mkdir(exist_ok=True)
        (folder / str(number // 100) / str(number)).write_bytes(chance.randbytes(size))


def timed(work: Callable[[], object]) -> tuple[float, object]:
    run("sync")  # or the timed work would also flush earlier writes
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result
