"""GitHub's runner at the size of the official image, and how long copying it takes."""

import os
import shutil
import subprocess
import time
from dataclasses import replace

from sandbox import actions_runner, tools
from sandbox.images import jobs, layers
from tests.benchmarks.rows import Rounds, Target
from warmforge.manifests import runner_copy

# As in Node 20's release for Linux. conda-forge's Node has few of its headers, and there is no build for Alpine.
_HEADERS, _HEADER_BYTES = 2400, 22_000
_ALPINE_NODE_BYTES = 100 << 20


def fill(home):
    """The sandbox's runner, with what the official one has besides: a second Node, npm, headers and Alpine's Nodes."""
    actions_runner.install(home)
    externals = home / "externals"
    shutil.copytree(tools.conda_env("nodejs") / "lib/node_modules", externals / "node20/lib/node_modules")
    (externals / "node20/include").mkdir()
    for number in range(_HEADERS):
        (externals / f"node20/include/{number}.h").write_bytes(os.urandom(_HEADER_BYTES))
    shutil.copytree(externals / "node20", externals / "node24")
    for name in ("node20_alpine", "node24_alpine"):
        (externals / name / "bin").mkdir(parents=True)
        (externals / name / "bin/node").write_bytes(os.urandom(_ALPINE_NODE_BYTES))


def full_size_image():
    small = jobs.runner_image()

    def add_home(root):
        fill(root / "home/runner")
        (root / "home/runner").chmod(0o777)

    key = [small.name, _HEADERS, _HEADER_BYTES, _ALPINE_NODE_BYTES]
    home = layers.layer("full-runner-home", key, add_home, owner=1001, top="home/runner")
    return replace(small, name=f"localhost/full-runner:{home.sha256[:12]}", layers=[*small.layers[:-1], home])


def copying(bench):
    home, target = bench.folder / "home", bench.folder / "copy"
    fill(home)
    sizes = {}

    def timed(name, script):
        def copy():
            target.mkdir()
            began = time.perf_counter()
            subprocess.run(["/bin/sh", "-c", script], check=True)
            took = time.perf_counter() - began
            files = [path.stat().st_size for path in target.rglob("*") if path.is_file()]
            sizes[name] = f"{sum(files) >> 20} MiB in {len(files):,} files"
            shutil.rmtree(target)
            return took

        return copy

    scripts = {
        "plain pool": runner_copy.script(False, str(home), str(target)),
        "container pool": runner_copy.script(True, str(home), str(target)),
        "all of it": f"cp -R {home}/. {target}/ && chmod -R a+rwX {target}/*",
    }
    rounds = Rounds(bench.size(5, 1), {name: timed(name, script) for name, script in scripts.items()})
    for name in ("plain pool", "container pool"):
        row = rounds.row(f"Copying the runner, {name}", "s", name, "all of it", Target("ratio", "at most", 1))
        yield replace(row, note=f"{sizes[name]}, of {sizes['all of it']}")
