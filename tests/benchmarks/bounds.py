"""One repository's hits on the shared cache while other clients misuse it, against its hits just before and after."""

import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

from tests.benchmarks.bench import Bench, require
from tests.benchmarks.rows import Row, Target
from tests.benchmarks.servers import SharedCache
from tests.support import loads

HIT, CONTENT = f"/sccache/{'1' * 64}", bytes(2000)
OTHER = "acme/other"
_PAUSE_SECONDS = 0.007  # between timed hits; without it, most hits would fall between the bursts of a load

Load = Callable[[], AbstractContextManager[None]]


def run(bench: Bench) -> Iterator[Row]:
    shared, many, seconds = SharedCache(bench), bench.size(4200, 50), bench.size(4, 0.3)
    token, port, tls = shared.issue(OTHER, "--pull-request=7"), shared.port, shared.tls
    shared.ask("PUT", HIT, CONTENT)
    shared.ask("PUT", HIT, bytes(500_000), OTHER, token)

    def head(method: str, path: str, sender: str | None = token, size: int = 0) -> bytes:
        return loads.head(method, f"/v1/{OTHER}{path}", sender, size)

    def holding(sent: bytes) -> Load:
        return partial(loads.held_open, port, many, sent, tls)

    def asking_for(entries: dict[str, bytes]) -> Load:
        for path, content in entries.items():
            shared.ask("PUT", path, content, OTHER, token)
        return partial(loads.asking, port, 32, head("GET", loads.RESULT), tls)

    def row(name: str, load: Load) -> Row:
        before = hit_milliseconds(shared, seconds / 2)
        with in_another_process(load):
            during = statistics.median(hit_milliseconds(shared, seconds))
        usual = statistics.median(before + hit_milliseconds(shared, seconds / 2))
        return Row(f"Median hit amid {name}", "ms", during, usual, "usual", Target("ratio", "at most", 3))

    yield row(f"{many:,} idle connections", partial(loads.held_open, port, many))
    yield row(f"{many:,} unfinished uploads without a token", holding(head("PUT", HIT, None, 1000) + b"x"))
    yield row(f"{many:,} unfinished uploads of a pull request", holding(head("PUT", HIT, token, 1 << 20) + b"x"))
    yield row(f"{many:,} answers that nobody reads", holding(head("GET", HIT)))
    yield row("lookups of a result that names one folder 5,000 times", asking_for(loads.nested_result()))
    yield row("lookups of a result with 42 MB of folders", asking_for(loads.padded_result()))


@contextlib.contextmanager
def in_another_process(load: Load) -> Iterator[None]:
    """Runs the load in a child process, so that the load's threads do not slow the client that is timed."""
    context = multiprocessing.get_context("fork")
    started, stopping = context.Event(), context.Event()

    def apply() -> None:
        with load():
            started.set()
            stopping.wait()

    process = context.Process(target=apply)
    process.start()
    try:
        require(started.wait(120), "The load did not start.")
        yield
    finally:
        stopping.set()
        process.join(10)
        process.kill()


def hit_milliseconds(shared: SharedCache, seconds: float) -> list[float]:
    samples, end = [], time.monotonic() + seconds
    with contextlib.closing(shared.connect()) as connection:
        while time.monotonic() < end:
            began = time.perf_counter()
            connection.request("GET", shared.prefix + HIT, headers={"Authorization": f"Bearer {shared.token}"})
            content = connection.getresponse().read()
            samples.append((time.perf_counter() - began) * 1000)
            require(content == CONTENT, "A request was not a hit.")
            time.sleep(_PAUSE_SECONDS)
    return samples
