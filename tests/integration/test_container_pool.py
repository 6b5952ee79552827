"""The container hook and the exec server. What is expected is what the runner and Docker do together."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from sandbox import tools
from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN, Operator, entry_path, wait_for
from tests.integration.container_harness import DIGEST, ContainerPod, allow_image
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import CONTAINER_PATH, JOB_PATH, REGISTER_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod

IMAGE = {"FROM": "image", "ONLY.IN-IMAGE": "a\udcffb", "CLEARED": "image", "NVIDIA_VISIBLE_DEVICES": "GPU-1"}
PIP = {layout.ENV_CACHE_DIRECTORIES: '["~/.cache/pip"]'}


@contextlib.contextmanager
def pods(operator):
    """In a folder that every user can enter."""
    allow_image(operator)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        os.chmod(folder, 0o755)

        def create(**environment):
            pod = ContainerPod(Path(tempfile.mktemp(dir=folder)), operator, Path(folder, "volume"), **environment)
            cleanup.callback(pod.kill)
            return pod

        yield create


@pytest.fixture
def container_pod(operator):
    with pods(operator) as create:
        yield create


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.closing(Operator(tmp_path_factory.mktemp("operator"))) as double, pods(double) as create:
        offer = {layout.ENV_CONTAINER_OFFER: '{"gpus": 2}', "NVIDIA_VISIBLE_DEVICES": "void", "OF_RUNNER": "runner"}
        pod = create().begin_job(IMAGE | {layout.ENV_CPUS: "1"}, NOT_PASSED="runner", **offer)
        options = '-e FROM=option -e "SPACED=a  b" -e OF_RUNNER -e NVIDIA_VISIBLE_DEVICES --gpus 1 --ulimit nofile=512'
        done = pod.prepare(options, {"FROM": "container", "CLEARED": ""})
        assert done.returncode == 0, done
        yield pod


def environment(pod, **step):
    return dict(pair.split("=", 1) for pair in pod.run("/usr/bin/env", "-0", **step).stdout.split("\0")[:-1])


def failures(operator):
    return [call["failure"] for call in operator.calls[CONTAINER_PATH] if call["failure"]]


def test_variables_come_from_the_image_the_options_the_container_and_the_step(running):
    odd = {"INPUT_MY-NAME": "a\n'b' \"$(c)\" \\ ü\x01", "EMPTY": "", "LARGE": "x" * 100_000}
    seen = environment(running, env=odd)
    expected = {"FROM": "container", "ONLY.IN-IMAGE": "a\udcffb", "SPACED": "a  b", "OF_RUNNER": "runner"}
    expected |= {"NVIDIA_VISIBLE_DEVICES": "GPU-1", "CUDA_VISIBLE_DEVICES": "0", "HOME": str(running.home)}
    assert (expected | odd | {"CI": "true", "GITHUB_ACTIONS": "true"}).items() <= seen.items()
    assert not seen.keys() & {"CLEARED", "NOT_PASSED", "PWD", "SHLVL", "_", "LC_CTYPE", "GITHUB_REPOSITORY"}
    assert environment(running, env={"FROM": "step"})["FROM"] == "step"


def test_added_paths_go_before_the_containers_and_replace_a_steps(running):
    path = f"{running.tools_dir}/bin:/usr/bin:/bin"
    assert environment(running)["PATH"].endswith(path)
    assert environment(running, env={"PATH": "/own"})["PATH"] == "/own"
    added = environment(running, env={"PATH": "/own"}, prepend=["/new", "/old"])["PATH"]
    assert added == f"/new:/old:{environment(running)['PATH']}"


def test_arguments_folder_limits_and_input(running):
    assert running.run("printf", "[%s]", "a  b", 'c"d', "", "$e\\").stdout == '[a  b][c"d][][$e\\]'
    assert running.sh("pwd; nproc; ulimit -n; umask; cat", folder="/usr") == "/usr\n1\n512\n0022\n"
    _, blocked, _, ignored = running.run("grep", "^Sig[BI]", "/proc/self/status").stdout.split()
    of_glibc = 0b11 << 31  # signals 32 and 33, which no program can reset, and which are ignored under make
    assert (int(blocked, 16), int(ignored, 16) & ~of_glibc) == (0, 0)


@pytest.mark.parametrize(
    ("script", "code"), [("exit 0", 0), ("exit 255", 255), ("kill -SEGV $$", 139), ("kill 1; kill -9 -1; exit 3", 3)]
)
def test_exit_codes_and_both_streams_arrive(running, script, code):
    done = running.run("sh", "-c", f"printf 'out\\377'; printf err >/dev/stderr; exec 2>&-; {script}")
    assert (done.returncode, done.stdout, done.stderr) == (code, "out\udcff", "err")


def test_a_step_that_cannot_start_says_why(running):
    missing, elsewhere = running.run("no-such-shell"), running.run("sh", folder="/no/such")
    assert (missing.returncode, running.run("/etc/passwd").returncode) == (127, 126)
    assert "cannot run no-such-shell: No such file" in missing.stdout
    assert "cannot start in the folder /no/such" in elsewhere.stdout


def test_a_gigabyte_of_output_arrives_whole(running):
    hook = running.start_step("head -c 1G /dev/zero; exit 7", stderr=None)
    with hook.stdout:
        count = subprocess.run(["wc", "-c"], stdin=hook.stdout, capture_output=True, text=True).stdout
    assert (int(count), hook.wait()) == (1 << 30, 7)


def test_a_background_process_outlives_its_step_and_may_still_print(running):
    running.sh("mkfifo go done; (read line <go; seq 100000; echo alive >done) &")
    assert running.sh("echo >go; cat done; rm go done") == "alive\n"


def test_a_cancelled_step_is_interrupted_and_may_clean_up(running):
    hook = running.start_step("trap 'echo cleaned; exit 9' INT; sh -c 'echo ready; exec sleep 600' || true")
    assert hook.stdout.readline() == b"ready\n"
    hook.send_signal(signal.SIGINT)
    assert (hook.communicate(timeout=60)[0], hook.returncode) == (b"cleaned\n", 9)


def test_a_step_ends_when_the_runner_kills_the_hook(running):
    hook = running.start_step("trap '' INT TERM; echo $$; exec sleep 600")
    pid = int(hook.stdout.readline())
    hook.kill()
    hook.communicate()
    wait_for(lambda: running.run("test", "-e", f"/proc/{pid}").returncode == 1)


def test_a_removed_workspace_is_there_for_hooks_and_gone_for_steps(running):
    running.sh(f"rm -r {running.workspace}")
    assert running.workspace.is_dir()
    running.sh(f"test ! -e {running.workspace}; mkdir {running.workspace}", folder="/")


def test_our_line_returns_to_an_overwritten_bazelrc(running):
    running.sh("echo build --own >~/.bazelrc")
    assert running.sh("grep -c -e --own -e try-import ~/.bazelrc") == "2\n"


def test_a_killed_container_loses_no_output_and_later_steps_run_in_the_next(container_pod, operator):
    pod = container_pod().begin_job()
    pod.prepare(env={"KEPT": "yes"})
    hook = pod.start_step("printf 'last words'; touch printed; sleep 600")
    wait_for((pod.workspace / "printed").exists)
    pod.stop_container()
    assert hook.communicate(timeout=60)[0].startswith(b"last words\n::error::Warmforge: The job's container was killed")
    assert hook.returncode == 137
    assert [failure["reason"] for failure in failures(operator)] == ["OutOfMemory"]

    later = pod.start_step(f"echo $KEPT; test ! -e {pod.container_dir}/_bazel/rc")
    pod.start_container()
    said, printed = later.communicate(timeout=60)[0].decode().splitlines()
    assert (later.returncode, printed) == (0, "yes")
    assert "was restarted" in said

    os.kill(pod.server_pid, signal.SIGTERM)
    assert pod.container.wait(30) == 0
    assert pod.container_hook("cleanup_job", {}).returncode == 0


def test_an_image_with_no_libc_no_bash_and_its_own_user_runs_steps_and_keeps_downloads(container_pod, tmp_path):
    (tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy(tools.debian_root("node") / "usr/bin/busybox", tmp_path / "root/bin")
    outputs = []
    for script in ("echo kept >~/.cache/pip/http-v2/file", "cat ~/.cache/pip/http-v2/file"):
        pod = container_pod(**PIP)
        enter = f"""cd {tmp_path}/root; chmod 755 .; mkdir -p etc proc dev .{pod.folder}; echo ID=alpine >etc/os-release
            chroot . /bin/busybox --install -s /bin
            for each in /proc /dev {pod.folder}; do mount --rbind $each .$each; done
            exec chroot --userspec=1234:1234 . "$@" """
        prepared = pod.begin_job(through=("sh", "-ec", enter, "sh")).prepare()
        assert pod.response["isAlpine"]
        assert "image has no git" in prepared.stdout
        assert prepared.stderr == ""
        outputs.append(pod.sh(f"id -u >/dev/stdout; mkdir -p ~/.cache/pip/http-v2; umask 077; {script}"))
        pod.container_hook("cleanup_job", {})
        pod.hook("COMPLETED")
        pod.stop()
    assert outputs == ["1234\n", "1234\nkept\n"]


def test_the_user_option_and_the_runners_two_folders(container_pod):
    pod = container_pod().begin_job()
    source, target = pod.runner_dir / "_work/_github_workflow", pod.container_dir / "github/workflow"
    source.mkdir()
    (source / "event.json").write_text("{}")
    mounts = [{"sourceVolumePath": str(source), "targetVolumePath": "/github/workflow"}]
    pod.prepare(f"--user nobody -v cache:{pod.folder}/new", systemMountVolumes=mounts)
    assert not pod.response["isAlpine"]
    (source / "later").write_text("!")
    assert pod.sh(f"id -un; id -G; test -d {pod.folder}/new; cat {target}/*") == "nobody\n65534\n{}!"


@pytest.mark.parametrize(
    ("job", "said", "asks_for_image"),
    [
        ({"services": [{"image": "redis"}]}, "`services:`", False),
        ({"options": "--privileged"}, "`--privileged`", False),
        ({"userMountVolumes": [{"sourceVolumePath": "/a%0A", "targetVolumePath": "/b"}]}, "/a%250A:/b", False),
        ({"options": "--user stranger"}, "no such user", True),
    ],
)
def test_what_cannot_be_done_fails_and_is_reported(container_pod, operator, job, said, asks_for_image):
    pod = container_pod().begin_job()
    done = pod.prepare(**job)
    error = done.stdout.splitlines()[-1]
    assert (done.returncode, error.startswith("::error::Warmforge: "), said in error) == (1, True, True)
    assert [failure["reason"] for failure in failures(operator)] == ["ContainerUnsupported"]
    assert any(call["image"] for call in operator.calls[CONTAINER_PATH]) == asks_for_image
    assert "did not start" in pod.run("true").stdout
    assert pod.container_hook("cleanup_job", {}).returncode == 0


def test_the_operators_refusal_reaches_the_log_and_the_job_gets_no_cache(container_pod, operator):
    failure = {"reason": "ImageNotAllowed", "message": "Add it to\ncontainerJobs.images."}
    operator.answers[CONTAINER_PATH] = (200, {"failure": failure})
    pod = container_pod().begin_job()
    done = pod.prepare()
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "::error::Warmforge: Add it to containerJobs.images.")
    pod.request("PUT", entry_path(1), b"object")
    assert pod.request("GET", entry_path(1))[0] == 404


def test_one_image_is_asked_for_after_the_report_and_its_digest_keys_the_cache(container_pod, operator):
    operator.grant({**MAIN, "toolchain": "0" * 64})
    pod = container_pod().start().start_container()
    pod.register()
    assert pod.request("POST", "/agent/container", b"image=early\0")[0] == 403
    pod.hook("STARTED")
    assert DIGEST in pod.prepare().stdout
    assert "Docker action" in pod.container_hook("run_container_step", {"image": "alpine"}).stdout

    pod.agent.kill()
    pod.agent.wait()
    pod.start()
    assert DIGEST.encode() in pod.request("POST", "/agent/container", b"image=other\0")[1]
    pod.request("POST", "/agent/job-started", b"GITHUB_REPOSITORY=acme/other\0")
    assert [call["image"] for call in operator.calls[CONTAINER_PATH]] == ["build:1", ""]
    assert [call["repository"] for call in operator.calls[JOB_PATH]] == ["acme/app"]
    assert json.loads((pod.folder / "state/container.json").read_text())["access"]["toolchain"] == DIGEST


def test_the_sidecar_checks_the_gpus_and_a_job_without_a_container_is_reported(container_pod, operator, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA L4, 580.1, 0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    pod = container_pod()
    pod.set_runner(
        'test "$ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER" = true && mkdir _diag && '
        "echo 'Jobs without a job container are forbidden on this runner' >_diag/Worker_1.log"
    )
    entrypoint = pod.start().entrypoint()
    pod.start_container({"PATH": str(tmp_path), layout.ENV_GPU_CHECK: "1"})
    assert entrypoint.wait(60) == 0
    assert operator.calls[REGISTER_PATH][0]["gpus"] == {"exit_code": 0, "output": "NVIDIA L4, 580.1, 0"}
    assert [failure["reason"] for failure in failures(operator)] == ["ContainerRequired"]


def test_a_plain_pool_fails_a_container_job_unless_it_brings_its_own_means(new_pod, operator, tmp_path):
    allow_image(operator)
    (tmp_path / "docker").write_text('#!/bin/sh\nexit "${DOCKER_EXITS:-1}"\n')
    (tmp_path / "docker").chmod(0o755)

    def hook_of(**image):
        pod = new_pod().start()
        pod.container_prefix = ("setpriv", "--bounding-set=-sys_admin")
        return pod, pod.register(PATH=f"{tmp_path}:/usr/bin:/bin", **image).get("ACTIONS_RUNNER_CONTAINER_HOOKS")

    assert hook_of(ACTIONS_RUNNER_CONTAINER_HOOKS="/own.js")[1] == "/own.js"
    assert hook_of(DOCKER_HOST="unix:///not-yet.sock")[1] is None
    assert hook_of(DOCKER_EXITS="0")[1] is None
    pod, hook = hook_of()
    done = subprocess.run(["bash", "-e", hook], input='{"command": "prepare_job"}', capture_output=True, text=True)
    assert (done.returncode, "`containerJobs`" in done.stdout) == (1, True)
    assert [failure["reason"] for failure in failures(operator)] == ["ContainerUnsupported"]
    assert pod.request("POST", "/agent/container", b"image=any\0")[0] == 403
