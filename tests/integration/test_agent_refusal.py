"""No step of a refused job runs. GitHub's runner runs the real entrypoint and hooks."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import BASH, MAIN, wait_for
from tests.support import real_runner
from tests.unit.standin.harness import Client, job, workflow
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import JOB_PATH, REGISTER_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod
REQUIRED = {layout.ENV_REQUIRE_VERDICT: "1", "WARMFORGE_AGENT_HOOK_WAIT_SECONDS": "1"}
PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"
CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


@contextlib.contextmanager
def running(github, operator, pod, step=None, trigger=None, **image_environment):
    """Gives the pod a job whose only step would run after a failure too. On leaving, shuts the runner down."""
    real_runner.install(pod.runner_dir)
    operator.answers[REGISTER_PATH] = (200, {"jit_config": Client(github, github.add_token()).register()})
    step = {"if": "always()", "run": f"touch {pod.folder}/ran"} | (step or {})
    taken = github.start_run("acme/app", workflow(build=job(steps=[step])), **trigger or {}).jobs[0]
    if not pod.agent:
        pod.start()
    runner = pod.entrypoint(PATH=PATH, **real_runner.environment(), **image_environment)
    try:
        yield taken
    finally:
        runner.terminate()
        runner.wait(60)


def processes(program):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if str(program).encode() in command.read_bytes():
                found.append(int(command.parent.name))
    return found


def hook_processes(pod):
    return processes(pod.tools_dir / "job-started.sh")


def test_a_refused_job_runs_no_step_when_it_is_cancelled(new_pod, operator, github):
    """A cancelled runner waits five minutes for its hook, also when it is shut down. So the kubelet has to kill it."""
    operator.grant(MAIN, refused=True, explanation="Not here.")
    pod = new_pod()
    with running(github, operator, pod) as taken:
        wait_for(lambda: "Not here." in taken.log)
        [hook], [log] = hook_processes(pod), pod.runner_dir.glob("_diag/Worker_*.log")
        github.cancel(taken.run)
        wait_for(lambda: "Result: true" in log.read_text().partition("Cancellation/Shutdown message received")[2])
        assert hook_processes(pod) == [hook]
        for process in [*processes(pod.runner_dir / "bin"), hook]:
            os.kill(process, signal.SIGKILL)
    assert not (pod.folder / "ran").exists()


def test_a_refused_job_runs_no_step_whatever_signal_comes(new_pod, operator, github):
    operator.grant(MAIN, refused=True, explanation="Forks may not run here.")
    pod = new_pod()
    with running(github, operator, pod) as taken:
        wait_for(lambda: "Warmforge: Forks may not run here." in taken.log)
        [hook] = hook_processes(pod)
        for number in CATCHABLE:
            os.kill(hook, number)
        pod.request("PUT", agent_harness.entry_path(1), b"object")
        assert pod.request("GET", agent_harness.entry_path(1))[0] == 404
        pod.kill()
        operator.grant(MAIN)
        assert pod.start().request("POST", "/agent/job-started", b"")[0] == 403
        assert hook_processes(pod) == [hook]
    assert not (pod.folder / "ran").exists()
    assert "received a shutdown signal" in taken.log


@pytest.mark.parametrize(
    "env_file",
    [
        b"ACTIONS_RUNNER_HOOK_JOB_STARTED=/bin/true\n",
        f"A=1\rACTIONS_RUNNER_HOOK_JOB_STARTED=\r\nPATH={PATH}".encode("utf-16"),
        b"BASH_ENV=../../../quit.sh\nSHELLOPTS=noexec\n",
    ],
    ids=["another hook", "no hook, in UTF-16", "a bash that runs nothing"],
)
def test_no_env_file_of_the_runner_image_turns_the_hook_off(new_pod, operator, github, env_file):
    operator.grant(MAIN, refused=True, explanation="Not here.")
    pod = new_pod(**REQUIRED)
    (pod.runner_dir / ".env").write_bytes(env_file)
    (pod.runner_dir / "quit.sh").write_text("exit 0")
    with running(github, operator, pod, {"shell": f"{BASH} -p {{0}}"}) as taken:
        wait_for(lambda: "Not here." in taken.log or taken.conclusion)
    assert not (pod.folder / "ran").exists()
    assert operator.calls[JOB_PATH][0]["repository"] == "acme/app"


def test_an_allowed_job_gets_the_hooks_and_variables_of_the_env_file(new_pod, operator, github):
    pod = new_pod()
    (pod.folder / "own.sh").write_text('echo "own hook: $FROM_FILE $FROM_BASH_ENV"')
    (pod.folder / "profile.sh").write_text("FROM_BASH_ENV=too")
    lines = [f"ACTIONS_RUNNER_HOOK_JOB_{stage}={pod.folder}/own.sh" for stage in ("STARTED", "COMPLETED")]
    lines += ["FROM_FILE=a=$b", f"PATH=/opt/own:{PATH}", f"BASH_ENV={pod.folder}/profile.sh"]
    (pod.runner_dir / ".env").write_text("\n".join(lines), "utf-8-sig")
    with running(github, operator, pod, {"run": "echo $PATH"}) as taken:
        wait_for(lambda: taken.conclusion)
    assert (taken.conclusion, taken.log.count("own hook: a=$b too")) == ("success", 2)
    assert f":/opt/own:{PATH}" in taken.log
    assert "The operator has decided." in taken.log


def test_an_image_without_bash_on_its_path_never_registers(new_pod, operator):
    pod = new_pod().start()
    (pod.runner_dir / ".env").write_text("PATH=/nowhere")
    assert pod.entrypoint().wait(30) == 78
    assert "bash is not on PATH" in (pod.folder / "runner.message").read_text()
    assert not operator.calls


@pytest.mark.parametrize("allowed", [True, False])
def test_a_step_asks_for_itself_if_the_hook_cannot_start(new_pod, operator, github, allowed):
    operator.grant(MAIN, refused=not allowed)
    pod = new_pod(**REQUIRED).start()
    (pod.tools_dir / "job-started.sh").unlink()
    with running(github, operator, pod) as taken:
        wait_for(lambda: taken.conclusion)
    assert (pod.folder / "ran").exists() == allowed
    assert [report["repository"] for report in operator.calls[JOB_PATH]] == [""]  # which no job is trusted for


def test_a_refused_job_is_ended_if_its_hook_is_killed(new_pod, operator, github):
    operator.grant(MAIN, refused=True, explanation="Not here.")
    pod = new_pod(**REQUIRED)
    with running(github, operator, pod, {"shell": f"{BASH} {{0}}", "run": "sleep 600"}) as taken:
        wait_for(lambda: "Not here." in taken.log)
        for hook in hook_processes(pod):
            os.kill(hook, signal.SIGKILL)
        assert wait_for(lambda: taken.conclusion) == "failure"
    assert pod.stop().hook_failed


@pytest.mark.parametrize("fork", ["mallory/app", None])
def test_the_report_says_whether_the_event_names_a_fork(new_pod, operator, github, fork):
    trigger = {"event": "pull_request_review", "pull_request": 7, "fork": fork}
    with running(github, operator, new_pod(), trigger=trigger):
        assert wait_for(lambda: operator.calls[JOB_PATH])[0]["from_fork"] is bool(fork)


@pytest.mark.parametrize("allowed", [True, False])
def test_a_required_verdict_is_awaited_past_the_deadline_and_a_restart(new_pod, operator, github, allowed):
    operator.answers[JOB_PATH] = (503, {"message": "not now"})
    pod = new_pod(**REQUIRED)
    with running(github, operator, pod) as taken:
        wait_for(lambda: operator.calls[JOB_PATH])
        pod.kill()
        wait_for(lambda: "Still waiting" in taken.log)
        assert not (pod.folder / "ran").exists()
        if allowed:
            operator.grant(MAIN)
        else:
            operator.answers[JOB_PATH] = (410, {"message": "the pool is gone"})
        pod.start()
        wait_for(lambda: taken.conclusion if allowed else "may not run" in taken.log)
        assert bool(hook_processes(pod)) != allowed
    assert (pod.folder / "ran").exists() == allowed
    assert {report["repository"] for report in operator.calls[JOB_PATH]} == {"acme/app"}


def test_the_next_hook_of_an_allowed_job_gets_its_signals_back(new_pod):
    pod = new_pod(**REQUIRED).start()
    (pod.folder / "own.sh").write_text("kill -TERM $$; echo survived")
    hook = pod.register(ACTIONS_RUNNER_HOOK_JOB_STARTED=str(pod.folder / "own.sh"))["ACTIONS_RUNNER_HOOK_JOB_STARTED"]
    done = subprocess.run([BASH, "-e", hook], env=pod.job_environment, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
