"""The agent tries a forbidden port. A listening socket is a policy that is ignored, and a closed one is enforced."""

import json
import socket
import subprocess

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import BASH, PUSH, wait_for
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import HEARTBEAT_PATH, JOB_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod
AWAY = (503, {"message": "not now"})


@pytest.fixture
def forbidden():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def checking_pod(new_pod, forbidden):
    def start(patience):
        settings = {layout.ENV_FORBIDDEN_PORT: str(forbidden.getsockname()[1]), layout.ENV_FORKS_NEED_POLICY: "1"}
        waits = {"WARMFORGE_AGENT_POLICY_WAIT_SECONDS": str(patience), "WARMFORGE_AGENT_HOOK_WAIT_SECONDS": "1"}
        pod = new_pod(**settings, **waits).start()
        pod.register()
        return pod

    return start


@pytest.fixture
def start_hook():
    hooks = []

    def start(pod, head):
        own, other = {"id": 1, "full_name": "acme/app"}, {"id": 2, "full_name": "mallory/app"}
        pull_request = {"title": '"full_name": "x"', "head": {"repo": other if head == "fork" else own}}
        event = pod.folder / "event.json"
        event.write_text(json.dumps({"repository": own, "pull_request": pull_request}, indent=2))
        variables = pod.job_environment | PUSH | {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": str(event)}
        command = [BASH, "-e", pod.tools_dir / "job-started.sh"]
        hooks.append(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True))
        return hooks[-1]

    yield start
    for hook in hooks:
        hook.kill()
        hook.communicate()


def test_a_fork_on_an_open_network_never_starts_without_the_operator(checking_pod, start_hook, operator):
    operator.answers[JOB_PATH] = AWAY
    pod = checking_pod(patience=0)
    hook = start_hook(pod, "fork")
    assert "Still waiting" in hook.stdout.readline()
    assert wait_for(lambda: operator.calls[JOB_PATH])[0]["lacks_isolation"]
    wait_for(lambda: operator.calls[HEARTBEAT_PATH][-1]["network_open"])
    operator.answers[JOB_PATH] = (410, {"message": "the pool is gone"})
    assert any("may not run" in line for line in hook.stdout)


def test_a_policy_that_comes_late_lets_a_fork_run(checking_pod, start_hook, operator, forbidden):
    pod = checking_pod(patience=600)
    hook = start_hook(pod, "fork")
    forbidden.accept()[0].close()
    wait_for(lambda: "job started" in pod.log())
    forbidden.close()
    assert hook.wait(30) == 0
    assert [report["lacks_isolation"] for report in operator.calls[JOB_PATH]] == [False]
    wait_for(lambda: operator.calls[HEARTBEAT_PATH][-1]["network_open"] is False)


def test_no_other_job_waits_for_the_finding(checking_pod, start_hook, operator):
    assert start_hook(checking_pod(patience=600), "own").wait(30) == 0
    assert [report["lacks_isolation"] for report in operator.calls[JOB_PATH]] == [False]


def test_only_a_fork_waits_for_an_agent_that_is_away(checking_pod, start_hook):
    pods = {head: checking_pod(patience=600) for head in ("fork", "own")}
    for pod in pods.values():
        pod.kill()
    fork, own = (start_hook(pod, head) for head, pod in pods.items())
    assert own.wait(30) == 0
    assert "Still waiting" in fork.stdout.readline()


def test_an_operator_that_is_away_does_not_pass_for_a_policy(checking_pod, start_hook, operator, forbidden):
    pod = checking_pod(patience=600)
    operator.close()
    forbidden.close()
    assert "Still waiting" in start_hook(pod, "fork").stdout.readline()
    assert "policy is enforced" not in pod.log()
