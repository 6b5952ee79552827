"""Real Bazel, sccache and ccache, set up by the entrypoint alone, and their own counts against the agent's."""

import json
import re
import subprocess

import pytest

from sandbox import tools
from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST
from tests.support.bazel import quick_start
from tests.support.ports import free_port
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import ToolCounts

operator, new_pod = agent_harness.operator, agent_harness.new_pod

SOURCES = {
    "a.c": "int a(void) { return 40; }\n",
    "large.c": "char large[1 << 20] = {1};\nint b(void) { return large[0] + 1; }\n",
    "main.c": "int a(void); int b(void);\nint main(void) { return a() + b() - 42; }\n",
}
CMAKE = """cmake_minimum_required(VERSION 3.17)
set(CMAKE_C_COMPILER_WORKS ON)
set(CMAKE_C_ABI_COMPILED ON)
project(app C)
{}
add_executable(app a.c large.c main.c)
"""
BUILD = """load(":tree.bzl", "tree")
cc_binary(name = "app", srcs = glob(["*.c"]))
tree(name = "tree")
"""
LEAF = "".join(f"{number}\n" for number in range(1, 2001)).encode()  # large enough for a file of its own
TREE_RULE = """def _tree(ctx):
    out = ctx.actions.declare_directory("tree")
    ctx.actions.run_shell(outputs = [out], command = "cd %s; mkdir sub; seq 2000 > sub/leaf" % out.path)
    return [DefaultInfo(files = depset([out]))]

tree = rule(_tree)
"""


@pytest.fixture
def job(new_pod, operator):
    """Starts a job with an sccache server of its own. Unlike pods, each has another path, hence cache.relocatable."""
    pods = []

    def begin(access=MAIN, tool="ccache", **image):
        operator.grant(access)
        pool = {layout.ENV_COMPILER_CACHE: tool, layout.ENV_RELOCATABLE: "1"}
        pod = new_pod(WARMFORGE_AGENT_SCCACHE=str(tools.sccache()), **pool)
        own = {"SCCACHE_SERVER_PORT": str(free_port()), "GITHUB_WORKSPACE": str(pod.workspace)}
        pods.append(pod.begin_job(**own, CCACHE_DIR=str(pod.home / "ccache"), **image))
        for name, text in SOURCES.items():
            (pod.workspace / name).write_text(text)
        return pod

    yield begin
    for pod in pods:
        subprocess.run(["sccache", "--stop-server"], env=pod.job_environment, capture_output=True)


@pytest.fixture
def path_with_ccache(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ccache").symlink_to(tools.conda_env("toolchain") / "bin/ccache")
    return f"{tmp_path}/bin:/usr/bin:/bin"


def cmake_build(pod, line="", **variables):
    (pod.workspace / "CMakeLists.txt").write_text(CMAKE.format(line))
    pod.step("cmake", "-S", ".", "-B", "build", **variables)
    pod.step("cmake", "--build", "build")
    pod.step("build/app")


def finish_with_sccache(pod):
    stats = json.loads(pod.step("sccache", "--show-stats", "--stats-format", "json"))["stats"]
    agent_harness.wait_for(lambda: sccache_writes(pod) == sum(stats["cache_misses"]["counts"].values()))
    counts = pod.stop().tools["sccache"]
    assert counts.hits == sum(stats["cache_hits"]["counts"].values())
    assert counts.misses == sum(stats["cache_misses"]["counts"].values())
    return counts


def sccache_writes(pod):
    return json.loads(pod.step("sccache", "--show-stats", "--stats-format", "json"))["stats"]["cache_writes"]


def finish_with_ccache(pod):
    stats = json.loads(pod.step("ccache", "--print-stats", "--format=json"))
    counts = pod.stop().tools["ccache"]
    assert counts.hits == stats["direct_cache_hit"] + stats["preprocessed_cache_hit"]
    assert counts.misses == stats["cache_miss"]
    assert stats["remote_storage_error"] == 0
    return counts


@pytest.mark.parametrize(("tool", "finish"), [("ccache", finish_with_ccache), ("sccache", finish_with_sccache)])
def test_an_unmodified_cmake_project_is_warm_in_the_next_pod_and_a_pull_request_changes_nothing(job, tool, finish):
    def build(access, edit=""):
        pod = job(access, tool, http_proxy="http://127.0.0.1:1")
        (pod.workspace / "a.c").write_text(SOURCES["a.c"] + edit)
        cmake_build(pod)
        return finish(pod)

    assert build(MAIN) == ToolCounts(hits=0, misses=3)
    assert build(PULL_REQUEST, "int added;") == ToolCounts(hits=2, misses=1)
    assert build(MAIN, "int added;") == ToolCounts(hits=2, misses=1)


@pytest.mark.parametrize("tool", ["ccache", "sccache"])
def test_cmake_builds_while_the_agent_is_down_and_a_compile_error_still_fails(job, tool):
    pod = job(tool=tool)
    pod.kill()
    cmake_build(pod)
    (pod.workspace / "a.c").write_text("not C")
    with pytest.raises(AssertionError, match=r"a\.c:1"):
        cmake_build(pod)


@pytest.mark.parametrize("program", ["programs/bin/ccache", "runtime/modules/warmforge/launcher/scan.pyc"])
def test_cmake_builds_if_one_of_our_programs_cannot_run(job, program):
    pod = job()
    (pod.tools_dir / program).write_bytes(b"\x7fELF for another machine")
    cmake_build(pod)


def test_ccache_is_warm_in_the_next_pod_however_the_project_calls_it(job, path_with_ccache):
    cold = job(PATH=path_with_ccache)
    cmake_build(cold, "set(CMAKE_C_COMPILER_LAUNCHER ccache)", CC="gcc")
    assert finish_with_ccache(cold) == ToolCounts(hits=0, misses=3)

    warm = job(PATH=path_with_ccache)
    cmake_build(warm, CC="ccache /usr/bin/gcc")
    assert finish_with_ccache(warm) == ToolCounts(hits=3, misses=0)

    both = job(PATH=path_with_ccache)
    cmake_build(both, "set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ccache)", CC="gcc")
    assert finish_with_ccache(both) == ToolCounts(hits=3, misses=0)


@pytest.mark.usefixtures("in_small_image")
def test_bazel_is_warm_in_the_next_pod_except_where_a_blob_is_gone(job, tmp_path):
    prefix = tools.conda_env("toolchain")
    offline = tools.write_bazel_stubs(tmp_path)

    def build():
        pod = job({**MAIN, "toolchain": "abc"}, PATH=f"/usr/bin:/bin:{prefix}/bin", JAVA_HOME=f"{prefix}/lib/jvm")
        files = {"WORKSPACE": "", "BUILD": BUILD, "tree.bzl": TREE_RULE, ".bazelrc": offline.read_text()}
        for name, text in files.items():
            (pod.workspace / name).write_text(text)
        startup = ["--batch", f"--output_base={pod.folder}/out", *quick_start()]
        # PATH is part of an action's key, and here, unlike in a pod, the tools' folder differs between jobs.
        output = pod.step("bazel", *startup, "build", "//...", "--incompatible_strict_action_env")
        pod.step("bazel-bin/app")
        assert (pod.workspace / "bazel-bin/tree/sub/leaf").read_bytes() == LEAF
        assert "Remote Cache" not in output
        counts = pod.stop().tools["bazel"]
        assert counts.hits == sum(map(int, re.findall(r"(\d+) remote cache hit", output)))
        return counts

    assert build() == ToolCounts(hits=0, misses=5)
    [leaf] = [path for path in (tmp_path / "volume/objects").glob("*/*") if path.read_bytes() == LEAF]
    leaf.unlink()
    assert build() == ToolCounts(hits=4, misses=1)
