"""Bazel blobs from the shared cache, through the agent: a real program's bytes, against random ones of that size.

Random bytes do not shrink, so they are sent as they are.
"""

import contextlib
import copy
import hashlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sandbox.commands import run as run_program
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.memory import connect
from tests.benchmarks.rows import Rounds, Row
from tests.benchmarks.servers import SharedCache, delayed
from tests.integration.agent_harness import Pod
from warmforge.protocol.pod import ENV_CACHE_BYTES

SIZES = (300_000, 10_000_000)
PROGRAM, RANDOM = "a program", "random bytes"


def run(bench: Bench) -> Iterator[Row]:
    jobs, shared = Jobs(bench, {ENV_CACHE_BYTES: ""}), SharedCache(bench)
    program = Path(run_program("g++", "-print-prog-name=cc1plus").stdout.strip()).read_bytes()
    total = bench.size(len(program) // SIZES[-1], 1) * SIZES[-1]
    distant = copy.copy(shared)
    distant.url = delayed(bench, shared.url, 0.002, 50_000_000)

    def store(content: bytes, size: int) -> dict[str, bytes]:
        blobs = (content[start : start + size] for start in range(0, total - size + 1, size))
        entries = {f"/bazel/cas/{hashlib.sha256(blob).hexdigest()}": blob for blob in blobs}
        for path, blob in entries.items():
            shared.ask("PUT", path, blob)
        return entries

    sets = {size: {PROGRAM: store(program, size), RANDOM: store(os.urandom(total), size)} for size in SIZES}
    for link, server in (("loopback", shared), ("50 MB/s and 2 ms", distant)):
        for size, contents in sets.items():
            with contextlib.ExitStack() as pods:
                contenders = {}
                for index, (name, entries) in enumerate(contents.items()):  # each agent learns from its own blobs
                    pod = pods.enter_context(jobs.running(bench.folder / "unused", server, name=f"pod-{index}"))
                    contenders[name] = partial(megabytes_per_second, pod, entries)
                rounds = Rounds(bench.size(5, 1), contenders)
            yield rounds.row(f"Blobs of {size / 1e6:g} MB over {link}", "MB/s", PROGRAM, RANDOM, None)


def megabytes_per_second(pod: Pod, entries: dict[str, bytes]) -> float:
    with connect(pod) as connection:
        started = time.perf_counter()
        for path, content in entries.items():
            connection.request("GET", path)
            require(connection.getresponse().read() == content, f"A blob did not come back.\n{pod.log()}")
        return sum(map(len, entries.values())) / 1e6 / (time.perf_counter() - started)
