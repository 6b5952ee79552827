"""The first step of a compiled model in a new pod, against the same with its cache folder already on the disk."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator

from sandbox import tools
from tests.benchmarks.bench import Bench, require
from tests.benchmarks.jobs import Jobs
from tests.benchmarks.rows import Rounds, Row, Target
from tests.benchmarks.servers import SharedCache
from tests.integration.agent_harness import MAIN

_TORCH = """
import torch
torch.manual_seed(0)
block = lambda: torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
model = torch.nn.Sequential(*(block() for _ in range({layers})))
loss = torch.compile(lambda x: model(x).softmax(-1).square().sum())(torch.randn(32, 64))
loss.backward()
print(loss.item())
"""
_JAX = """
import jax, numpy
def loss(weights, x):
    for w in weights:
        x = jax.nn.softmax(x @ w @ x.T) @ jax.nn.standardize(jax.nn.gelu(x @ w))
    return (x ** 2).sum()
chance = numpy.random.default_rng(0)
weights = [chance.normal(size=(64 + 8 * n, 72 + 8 * n)) for n in range({layers})]
step = jax.jit(jax.value_and_grad(lambda weights, x: sum(loss([w @ w.T], x[:, : len(w)]) for w in weights)))
print(step(weights, chance.normal(size=(32, 1024)))[0])
"""
_ONE_STREAM = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
_RESTORED = re.compile(r"Kernel caches: (\d+) restored \(([\d.]+) MB in ([\d.]+) s\)")


def run(bench: Bench) -> Iterator[Row]:
    jobs, shared = Jobs(bench), SharedCache(bench)
    yield from _compare(bench, jobs, shared, "jax", "A JAX function", _JAX.format(layers=bench.size(16, 8)))
    yield from _compare(bench, jobs, shared, "torch", "torch.compile", _TORCH.format(layers=bench.size(4, 1)))


def _compare(bench: Bench, jobs: Jobs, shared: SharedCache, name: str, title: str, source: str) -> Iterator[Row]:
    folder, temporary = bench.folder / name, bench.folder / "tmp"
    (folder / "checkout").mkdir(parents=True)
    (folder / "checkout/main.py").write_text(source)
    path = f"{tools.python_env(name)}/bin:/usr/bin:/bin"
    outputs, logs = set(), []

    def on_disk() -> float:
        own = {"PATH": path, "TMPDIR": str(folder), "JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
        started = time.perf_counter()
        done = subprocess.run(["python", "main.py"], env=own, cwd=folder / "checkout", check=True, **_ONE_STREAM)
        outputs.add(done.stdout)
        return time.perf_counter() - started

    def in_new_pod() -> float:
        volume = folder / "volume"
        for fresh in (temporary, volume):
            shutil.rmtree(fresh, ignore_errors=True)
        temporary.mkdir()
        with jobs.ready(
            volume, shared, job={"access": MAIN | {"toolchain": "a" * 64}}, PATH=path, TMPDIR=str(temporary)
        ) as pod:
            pod.hook("STARTED")
            shutil.copy(folder / "checkout/main.py", pod.workspace)
            started = time.perf_counter()
            outputs.add(pod.step("bash", "-c", "python main.py", GITHUB_WORKSPACE=str(pod.workspace)))
            seconds = time.perf_counter() - started
            logs.append(pod.hook("COMPLETED"))
        return seconds

    uncached, cold = on_disk(), in_new_pod()
    rounds = Rounds(bench.size(3, 1), {"a new pod": in_new_pod, "its folder on the disk": on_disk})
    require(len(outputs) == 1, f"The runs printed different results: {outputs}")
    require(all(re.search(r"kernels \d+ hits?, 0 misses", log) for log in logs[1:]), f"A warm job missed: {logs}")
    restores = sorted(_restore_of(log) for log in logs[1:])
    seconds, entries, megabytes = restores[len(restores) // 2]

    yield rounds.row(f"{title}, warm", "s", "a new pod", "its folder on the disk", Target("ratio", "at most", 1.25))
    yield Row(f"{title}, cold", "s", cold, uncached, "without Warmforge", note="one run each")
    note = f"{entries} entries, {megabytes} MB"
    yield Row(f"{title}, restoring", "s", seconds, rounds.median("a new pod"), "the warm step", note=note)


def _restore_of(log: str) -> tuple[float, str, str]:
    match = _RESTORED.search(log)
    assert match is not None
    return float(match[3]), match[1], match[2]
