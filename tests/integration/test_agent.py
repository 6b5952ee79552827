"""The agent's process and scripts, from registration to the final report."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import BASH, JIT_CONFIG, Operator, certificate, entry_path, wait_for
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import HEARTBEAT_PATH, JOB_PATH, REGISTER_PATH, JobReport, ToolCounts

operator, new_pod = agent_harness.operator, agent_harness.new_pod
UNAVAILABLE = (503, {"message": "not now"})
IDLE = "while sleep 0.05; do :; done"


def caches(pod, number=1):
    assert pod.request("PUT", entry_path(number), b"object")[0] == 201
    return pod.request("GET", entry_path(number)) == (200, b"object")


@pytest.mark.fresh_interpreter
def test_a_job_from_registration_to_the_final_report(new_pod, operator):
    pod = new_pod(HTTPS_PROXY="http://127.0.0.1:1", https_proxy="http://127.0.0.1:1").start()
    assert not operator.calls
    environment = pod.register()
    assert environment["ACTIONS_RUNNER_INPUT_JITCONFIG"] == JIT_CONFIG
    assert environment["RUNNER_MANUALLY_TRAP_SIG"] == "1"
    assert environment["ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE"] == "1"
    assert ("RUNNER_ALLOW_RUNASROOT" in environment) == (os.geteuid() == 0)
    assert wait_for(lambda: operator.calls[HEARTBEAT_PATH]) == [
        {"has_job": False, "confirms_idle": False, "network_open": None, "connection": None}
    ]

    (pod.folder / "token").write_text("rotated-token\n")
    ref = "refs/heads/$(touch x)`touch x`'\"\\n%s=größe\r\nGITHUB_RUN_ID=2"
    assert pod.hook("STARTED", GITHUB_REF=ref, LC_ALL="C.UTF-8") == "Warmforge: The operator has decided.\n"
    [report] = operator.calls[JOB_PATH]
    assert (report["ref"], report["run_id"], report["repository"]) == (ref, 41, "acme/app")
    assert not list(pod.workspace.iterdir())
    assert (operator.tokens[0], operator.tokens[-1]) == ("Bearer first-token", "Bearer rotated-token")
    wait_for(lambda: operator.calls[HEARTBEAT_PATH][-1]["has_job"])  # the next regular one is an hour away

    assert pod.request("GET", entry_path(1))[0] == 404
    assert caches(pod)
    assert re.fullmatch(r"Warmforge: sccache 1 hit, 1 miss \(50%\); the job took \d+s\.\n", pod.hook("COMPLETED"))
    final = pod.stop()
    assert (final.had_job, final.tools, final.stored_bytes) == (True, {"sccache": ToolCounts(hits=1, misses=1)}, 4096)
    assert (final.job.repository, final.job.run_id, final.job.ref, final.job_seconds > 0) == ("acme/app", 41, "", True)
    assert JIT_CONFIG not in pod.log()


def test_a_restart_keeps_the_config_spent_and_the_first_report_and_the_counts(new_pod, operator):
    operator.answers[JOB_PATH] = UNAVAILABLE
    pod = new_pod(WARMFORGE_AGENT_HOOK_WAIT_SECONDS="2").begin_job()
    assert "without a cache" in pod.opening
    assert not caches(pod)
    wait_for(lambda: (pod.folder / "state/counts.json").exists())
    pod.kill()

    pod.start()
    assert pod.entrypoint().wait(30) == 1
    assert "already handed out" in (pod.folder / "runner.message").read_text()
    assert len(operator.calls[REGISTER_PATH]) == 1
    operator.grant(agent_harness.MAIN)
    wait_for(lambda: "has decided" in pod.hook("STARTED", GITHUB_REF="refs/heads/forged"))
    assert {report["ref"] for report in operator.calls[JOB_PATH]} == {"refs/heads/main"}
    assert caches(pod)
    pod.kill()

    operator.answers[JOB_PATH] = UNAVAILABLE
    assert "has decided" in pod.start().hook("STARTED")
    assert caches(pod, 2)
    assert pod.stop().tools["sccache"].misses >= 1


@pytest.mark.parametrize("first", [{"GITHUB_RUN_ID": "soon"}, {"GITHUB_REF": "x" * 20_000}], ids=["bad", "oversize"])
def test_an_unusable_report_still_counts_as_the_first(new_pod, operator, first):
    operator.grant(None)
    pod = new_pod().start()
    pod.register()
    pod.hook("STARTED", **first)
    pod.hook("STARTED")
    assert operator.calls[JOB_PATH] == [JobReport().model_dump()]
    assert not caches(pod)


def test_no_report_is_believed_once_the_hook_may_have_given_up(new_pod, operator):
    pod = new_pod(WARMFORGE_AGENT_HOOK_WAIT_SECONDS="1").start()
    pod.register()
    pod.kill()
    assert "without a cache" in pod.hook("STARTED")
    pod.start().hook("STARTED", GITHUB_REF="refs/heads/forged")
    assert wait_for(lambda: operator.calls[JOB_PATH]) == [JobReport().model_dump()]


def test_a_job_whose_set_up_failed_is_a_job_and_is_never_confirmed_idle(new_pod, operator):
    operator.answers[HEARTBEAT_PATH] = (200, {"next_seconds": 0.05, "deregistered": True})
    pod = new_pod(WARMFORGE_AGENT_LATE_JOB_SECONDS="3600").start()
    pod.register()
    beats = wait_for(lambda: operator.calls[HEARTBEAT_PATH])
    (pod.runner_dir / "_diag").mkdir()
    (pod.runner_dir / "_diag/Worker_20260101-000000-utc.log").touch()
    wait_for(lambda: len(beats) >= 3)
    shutil.rmtree(pod.runner_dir / "_diag")
    pod.kill()
    assert not caches(pod.start())
    assert pod.stop().had_job
    assert all(beat["has_job"] and not beat["confirms_idle"] for beat in beats[1:])
    assert not operator.calls[JOB_PATH]


def test_a_deregistered_runner_without_a_job_confirms_it(new_pod, operator):
    operator.answers[HEARTBEAT_PATH] = (200, {"next_seconds": 3600, "deregistered": True})
    pod = new_pod(WARMFORGE_AGENT_LATE_JOB_SECONDS="0.1").start()
    pod.register()
    wait_for(lambda: len(operator.calls[HEARTBEAT_PATH]) == 2)
    assert [beat["confirms_idle"] for beat in operator.calls[HEARTBEAT_PATH]] == [False, True]
    assert not pod.stop().had_job


@pytest.mark.fresh_interpreter
def test_registration_is_retried_until_it_is_refused_and_a_signal_ends_the_wait(new_pod, operator):
    operator.answers[REGISTER_PATH] = UNAVAILABLE
    pod = new_pod().start()
    waiting = pod.entrypoint()
    wait_for(lambda: len(operator.calls[REGISTER_PATH]) >= 2)
    waiting.terminate()
    assert waiting.wait(30) == 143

    operator.answers[REGISTER_PATH] = (410, {"message": "the pool is gone"})
    assert pod.entrypoint().wait(30) == 1
    assert "the pool is gone" in (pod.folder / "runner.message").read_text()


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_the_token_goes_only_to_the_operator(new_pod, tmp_path, fault):
    name = "someone-else" if fault == "name" else layout.OPERATOR_TLS_NAME
    with contextlib.closing(Operator(tmp_path, name)) as other:
        ca = other.ca if fault == "name" else certificate(name)[0]
        pod = new_pod(**{layout.ENV_OPERATOR_URL: other.url, layout.ENV_OPERATOR_CA: ca}).start()
        with pod.entrypoint() as waiting:
            wait_for(lambda: "CERTIFICATE_VERIFY_FAILED" in pod.log())
            waiting.kill()
        assert not other.tokens


def test_what_the_image_sets_wins_and_signals_reach_the_runner(new_pod):
    pod = new_pod().start()
    own_hook = pod.folder / "own.sh"
    own_hook.write_text("echo from the image")
    pod.set_runner(f"trap 'exit 7' TERM; env -0 > {pod.folder}/e; mv {pod.folder}/e {pod.folder}/runner.env\n{IDLE}")
    kept = {"CMAKE_CXX_COMPILER_LAUNCHER": "", "CCACHE_REMOTE_STORAGE": "redis://own", "SCCACHE_BASEDIRS": "/src"}
    runner = pod.entrypoint(
        **kept, HOME="/nonexistent/home", NO_PROXY=".corp", ACTIONS_RUNNER_HOOK_JOB_STARTED=str(own_hook)
    )
    wait_for((pod.folder / "runner.env").exists)
    runner.terminate()
    assert runner.wait(30) == 7

    environment = pod.runner_environment()
    assert pod.hook("STARTED") == "Warmforge: The operator has decided.\nfrom the image\n"
    assert kept.items() <= environment.items()
    assert "CCACHE_SECONDARY_STORAGE" not in environment
    assert environment["CMAKE_C_COMPILER_LAUNCHER"] == f"{pod.tools_dir}/compiler-launcher"
    assert (environment.get("no_proxy"), environment["NO_PROXY"]) == (None, ".corp")
    assert f"--remote_cache=http://127.0.0.1:{pod.port}/bazel" in pod.step(BASH, "-c", "cat ~/.bazelrc")


def test_a_pools_own_ccache_nodirect_is_kept_and_still_turns_direct_mode_off(new_pod):
    pod = new_pod().start()
    environment = pod.register(CCACHE_NODIRECT="")
    assert environment["CCACHE_NODIRECT"] == ""
    assert environment["CCACHE_PREFIX_CPP"] == f"{pod.tools_dir}/ccache-preprocessor"
    assert pod.step(BASH, "-c", "ccache --get-config direct_mode") == "false\n"


def test_sccache_reaches_the_agent_past_a_proxy(new_pod):
    environment = new_pod(WARMFORGE_COMPILER_CACHE="sccache").start().register(NO_PROXY=".corp")
    assert environment["no_proxy"] == environment["NO_PROXY"] == ".corp,127.0.0.1"


def test_an_unfit_image_is_explained_before_it_registers(new_pod, operator):
    pod = new_pod().start()
    assert pod.entrypoint(PATH=str(pod.home)).wait(30) == 78
    assert "Install the package tar" in (pod.folder / "runner.message").read_text()
    assert not operator.calls

    def problems(image):
        script = f"source {pod.tools_dir}/image.sh; {image}; image_problems"
        return subprocess.run([BASH, "-c", script], capture_output=True, text=True, check=True).stdout

    assert problems("true") == ""
    assert "no OpenSSL" in problems("list_libraries() { echo '/lib/libssl.so*[0-9]* /lib/libssl3.so'; }")
    assert "needs glibc" in problems("uses_musl() { true; }")


def test_a_job_runs_without_a_volume_that_another_pod_holds_and_gets_one_that_was_let_go(new_pod):
    holder = new_pod().begin_job()
    assert caches(holder)
    second, third = new_pod().begin_job(), new_pod().start()
    assert "The cache volume is in use by another process" in second.opening
    assert not caches(second)
    assert second.stop().stored_bytes is None

    wait_for(lambda: "in use" in third.log())
    holder.stop()
    third.register()
    assert "volume" not in third.hook("STARTED")
    assert third.request("GET", entry_path(1)) == (200, b"object")


def test_a_job_runs_without_any_volume(new_pod, tmp_path):
    pod = new_pod(**{layout.ENV_CACHE_BYTES: ""}).begin_job()
    assert "no cache volume" in pod.opening
    assert not caches(pod)
    assert not (tmp_path / "volume").exists()


def test_a_damaged_volume_starts_empty(new_pod, tmp_path):
    first = new_pod().begin_job()
    assert caches(first)
    first.stop()
    for path in (tmp_path / "volume").glob("index.sqlite*"):
        path.write_bytes(b"garbage" * 1000)
    second = new_pod().begin_job()
    assert "The cache volume was damaged" in second.opening
    assert second.request("GET", entry_path(1))[0] == 404
    assert caches(second)
