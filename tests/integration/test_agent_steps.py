"""Whole jobs on GitHub's runner, with and without the entrypoint and its hooks."""

import os
import sys

import pytest

from tests.integration import agent_harness
from tests.support import real_runner
from tests.unit.standin.harness import Client, job, workflow
from warmforge.protocol.messages import HOLD_PATH, REGISTER_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod
REMOVE = {"run": 'rm -rf "$GITHUB_WORKSPACE"'}
ELSEWHERE = {"working-directory": "/"}
JOBS = {
    "the last step removes the workspace": ("success", [REMOVE]),
    "sh removes its parent": ("success", [{"run": 'exec rm -rf "$RUNNER_WORKSPACE"', "shell": "sh"}]),
    "Python moves it away": ("success", [{"run": "import os; os.rename(os.getcwd(), '../old')", "shell": "python"}]),
    "a step makes it anew": ("success", [{"run": f'{REMOVE["run"]}; sleep 0.1; mkdir "$GITHUB_WORKSPACE"; wait'}]),
    "a later step makes it anew": ("success", [REMOVE, {"run": 'mkdir "$GITHUB_WORKSPACE"', **ELSEWHERE}, REMOVE]),
    "a later step needs it": ("failure", [REMOVE, {"run": "echo seen: started"}]),
    "the workflow's shell options": ("failure", [{"run": "false | true", "env": {"SHELLOPTS": "pipefail"}}]),
    "the workflow's variables": ("success", [{"run": "echo seen: $SCCACHE_BASEDIRS $CCACHE_BASEDIR $(type -P bash)"}]),
}


@pytest.fixture
def image(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("python", "python3"):
        (tmp_path / "bin" / name).symlink_to(os.path.realpath(sys.executable))
    return {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", **real_runner.environment()}


@pytest.mark.parametrize("name", JOBS)
def test_the_hooks_do_not_change_how_a_job_ends(name, github, operator, new_pod, image, tmp_path):
    conclusion, steps = JOBS[name]
    api, pod = Client(github, github.add_token()), new_pod()
    real_runner.install(pod.runner_dir)
    text = workflow(build=job(steps=steps, env={"SCCACHE_BASEDIRS": "/own", "CCACHE_BASEDIR": "/own"}))

    (plain,) = github.start_run("acme/app", text).jobs
    with real_runner.started(tmp_path / "plain", api.register(), **image) as runner:
        assert runner.wait(60) == 0

    (ours,) = github.start_run("acme/app", text).jobs
    operator.answers[REGISTER_PATH] = (200, {"jit_config": api.register()})
    operator.answers[HOLD_PATH] = (200, {"seconds": 0})
    assert pod.start().entrypoint(**image).wait(60) == 0

    def result(job):
        return job.conclusion, [line for line in job.log.splitlines() if line.startswith("seen:")]

    assert plain.conclusion == conclusion, plain.log
    assert result(ours) == result(plain), ours.log
    assert "Warmforge: no cache lookups" in ours.log
