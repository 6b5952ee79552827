"""The agent on a volume with 1,000,000 entries, against one with 100,000."""

import contextlib
import http.client
import os
import random
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import VOLUME_BYTES, Jobs
from tests.benchmarks.rows import Rounds, Row, Target
from tests.integration.agent_harness import MAIN, entry_path, wait_for
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.protocol.scopes import CacheAccess

ENTRY = bytes(100)
REQUESTS_PER_ROUND = 200


def run(bench: Bench) -> Iterator[Row]:
    jobs = Jobs(bench)
    counts = {f"{count:,} entries": count for count in bench.size((1_000_000, 100_000), (1000, 100))}
    many, few = counts
    volumes = {name: bench.folder / str(count) for name, count in counts.items()}
    for name, count in counts.items():
        fill(volumes[name], count)

    with contextlib.ExitStack() as pods:
        ports = {
            name: pods.enter_context(jobs.running(volumes[name], name=f"pod-{n}")).port for name, n in counts.items()
        }
        # Left to chance, the smaller store would be in the page cache and the larger one not.
        for source, on_disk in (("memory", False), ("disk", True)):
            contenders = {
                name: partial(hit_microseconds, ports[name], count, volumes[name] if on_disk else None)
                for name, count in counts.items()
            }
            latency = Rounds(bench.size(51, 3), contenders)
            yield latency.row(f"Hit latency from {source}, {many}", "µs", many, few, Target("ratio", "at most", 1.5))

    def start_seconds(name: str) -> float:
        drop_from_memory(volumes[name] / "index.sqlite")
        started = time.perf_counter()
        with jobs.running(volumes[name]) as pod:
            wait_for(lambda: pod.request("GET", entry_path(random.randrange(counts[name]))) == (200, ENTRY))
            return time.perf_counter() - started

    start = Rounds(bench.size(5, 1), {name: partial(start_seconds, name) for name in counts})
    yield start.row(f"Start to first hit, {many}", "s", many, few, Target("figure", "at most", 2))


def fill(volume: Path, count: int) -> None:
    """Writes entries directly to the store, which is several times faster than through HTTP."""
    access = CacheAccess(**MAIN)
    with contextlib.closing(DiskStore(volume, StoreLimits(VOLUME_BYTES))) as store:
        for number in range(count):
            upload = store.begin(access, entry_path(number).removeprefix("/"), len(ENTRY))
            upload.write(ENTRY)
            upload.commit()
            if store.is_behind:
                store.settle()
        store.settle()
        stored = store.usage().files
    require(stored == count, f"Only {stored:,} of {count:,} entries fit in {volume}. Set TMPDIR to a larger disk.")


def hit_microseconds(port: int, count: int, cold_volume: Path | None) -> float:
    numbers = random.sample(range(count), k=min(REQUESTS_PER_ROUND, count))
    median_microseconds(port, numbers)
    if cold_volume:
        drop_from_memory(cold_volume / "index.sqlite")  # entries this small are stored in the index
    return median_microseconds(port, numbers)


def median_microseconds(port: int, numbers: list[int]) -> float:
    samples = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for number in numbers:
            started = time.perf_counter()
            connection.request("GET", entry_path(number))
            content = connection.getresponse().read()
            samples.append(time.perf_counter() - started)
            require(content == ENTRY, f"Entry {number} was not a hit.")
    return statistics.median(samples) * 1e6


def drop_from_memory(path: Path) -> None:
    """A volume that was just attached has nothing in the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
