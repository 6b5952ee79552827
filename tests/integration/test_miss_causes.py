"""What the real agent and `cache connect` say about misses, and about compiles that bypassed the cache."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration import agent_harness, tier_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST, entry_path, wait_for
from tests.integration.tier_harness import Proxy
from tests.support.notes import note
from warmforge.protocol import pod as layout

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared
NOTES = "/agent/compile"


PROJECT = {
    "Makefile": "all: a.o b.o c.o\n",
    "a.c": '#include "config.h"\n#include "a.h"\nint a = SIZE + A;\n',
    "b.c": '#include "config.h"\nint b = SIZE;\n',
    "c.c": "#ifndef KEY\n#define KEY 0\n#endif\nint c = KEY;\n",
    "a.h": "#define A 1\n",
    "config.h": "#define SIZE 1\n",
}


@pytest.mark.parametrize("compiler", ["gcc", "ccache gcc"])
def test_real_compiles_are_explained(new_pod, compiler):
    pod = new_pod()

    def job(script, files=None):
        """Each job has the same paths and volume, and an agent that knows nothing of the one before."""
        for used in (pod.folder / "state", pod.runner_dir / "_bazel"):
            shutil.rmtree(used, ignore_errors=True)
        for name, text in (files or {}).items():
            (pod.workspace / name).write_text(text)
        pod.begin_job(GITHUB_WORKSPACE=str(pod.workspace)).step("sh", "-ec", f"rm -f *.o; {script}", CC=compiler)
        log = pod.hook("COMPLETED")
        return pod.stop().build, log

    cold, log = job("make", PROJECT)
    assert (cold.compiles, cold.miss_cause.cause, cold.miss_cause.count, cold.bypassed) == (3, "new", 3, 0), log

    _, log = job("make a.o b.o; env -i PATH=/usr/bin make c.o; mkdir -p copies; cp a.o copies")
    assert "1 of 3 compiles (34%) bypassed the cache. The cause: a compiler that Warmforge did not reach" in log
    assert "ccache 2 hits, 0 misses and 1 bypassed (66.6%)" in log

    _, log = job("make", {"config.h": "#define SIZE 2\n", "a.h": "#define A 2\n"})
    assert "The cause of all 2 misses: a changed header (config.h)." in log

    _, log = job("make c.o CFLAGS=-DKEY=31337; make b.o CFLAGS=-fdump-tree-original")
    assert "The cause of the miss: changed flags (added " in log
    assert ("KEY=..." in log, "31337" in log) == (True, False)
    assert "1 of 2 compiles (50%) bypassed the cache. The cause: an option" in log


def test_a_wide_builds_notes_are_all_taken_and_survive_a_restart(new_pod):
    pod = new_pod().begin_job()
    notes = [note("hit", seconds=2)] * 500 + [note("miss", "header", "x\r::error::##[error]y.h")] * 12 + [bytes(9)]
    with ThreadPoolExecutor(256) as compiles:
        assert set(compiles.map(lambda each: pod.request("POST", NOTES, each), notes)) == {(200, b"")}
    assert pod.request("POST", NOTES, note("bypass", "disabled"))[0] == 200
    saved = pod.folder / "state/compiles.json"
    wait_for(lambda: saved.exists() and "disabled" in saved.read_text())
    pod.kill()

    assert pod.start().hook("COMPLETED").splitlines()[:3] == [
        "Warmforge: The cache saved 16m 40s of compile time, summed over all its hits.",
        "Warmforge: The cause of all 12 misses: a changed header (x ::error::??[error]y.h).",
        "Warmforge: 1 of 513 compiles (1%) bypassed the cache. The cause: CCACHE_DISABLE. Unset it to use the cache.",
    ]
    build = pod.stop().build
    assert (build.compiles, build.bypassed, build.saved_seconds, build.miss_cause.count) == (513, 1, 1000, 12)


def test_a_new_image_is_named_once_for_each_job_name_and_scope(new_pod, operator, shared):
    def cause(access, image, name="ab"):
        """Each pod has no volume, so all that it knows comes from the shared cache."""
        access = {**access, "toolchain": image * 64}
        operator.grant(access, name_key=name * 16, grant=shared.grant(access))
        pod = new_pod(**{layout.ENV_CACHE_BYTES: ""}).begin_job()
        pod.request("PUT", entry_path(1), b"object")
        pod.request("POST", NOTES, note("miss", "compiler", "/usr/bin/gcc"))
        log = pod.hook("COMPLETED")
        assert "Dropped" not in log
        pod.request("POST", "/agent/job-completed")  # the job's own record must not change the answer
        report = pod.stop()
        assert list(report.tools) == ["sccache"]
        assert ("another image" in log) == (report.build.miss_cause.cause == "image")
        return report.build.miss_cause.cause

    assert cause(MAIN, "1") == "compiler"
    assert cause(PULL_REQUEST, "2") == "image"
    assert cause(MAIN, "2") == "image"
    assert cause(MAIN, "2") == "compiler"
    assert cause(MAIN, "3", name="cd") == "compiler"


def test_a_contributor_is_told_the_same(shared, tmp_path):
    with contextlib.closing(Proxy(tmp_path / "home", f"{shared.url}/v1/acme/app")) as proxy:
        for each in (note("hit", seconds=90), note("miss", "new"), note("bypass", "wrapper", "/bin/w\x1b[2J")):
            assert proxy.request("POST", NOTES, each)[0] == 200
        assert proxy.request("POST", NOTES, note("miss"), {"Host": "rebound.example"})[0] == 403
        assert proxy.request("POST", "/agent/register")[0] == 404
    saved, missed, bypassed, hint = proxy.errors().splitlines()
    assert "saved 1m 30s of compile time" in saved
    assert ("the miss: a first compile" in missed, "build at CI's path" in hint) == (True, True)
    assert bypassed.startswith("1 of 3 compiles (34%) bypassed the cache. The cause: a wrapper")
    assert "(/bin/w [2J)" in bypassed
