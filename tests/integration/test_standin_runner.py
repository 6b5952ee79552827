"""GitHub's runner against the stand-in GitHub."""

import json

import pytest

from sandbox import actions_runner
from sandbox.github import StandInGitHub
from tests.support import real_runner
from tests.unit.standin.harness import Client, job, workflow

GREETING = {
    "action.yml": "{name: greet, inputs: {who: {}}, runs: {using: node20, main: main.js}}",
    "main.js": "console.log(`hello ${process.env.INPUT_WHO}`)",
}
COMPOSITE = {
    "inner/action.yml": "{name: outer, runs: {using: composite, steps: [{uses: acme/greet@v1, with: {who: inner}}]}}"
}
HOOK = """
const request = JSON.parse(require("fs").readFileSync(0));
console.log(`hook ${JSON.stringify({ command: request.command, args: request.args })}`);
const response = { state: {}, isAlpine: false, context: { container: {} } };
require("fs").writeFileSync(request.responseFile, JSON.stringify(response));
"""


@pytest.fixture
def github():
    with StandInGitHub() as github:
        github.add_repository("acme/app", private=True, secrets={"KEY": "hunter22"}, variables={"COLOUR": "red"})
        yield github


@pytest.fixture
def start(github, tmp_path):
    api = Client(github, github.add_token())
    return lambda name="runner", **variables: real_runner.started(tmp_path / name, api.register(), **variables)


def test_a_job_gets_its_commit_contexts_and_actions_and_reports_its_results(github, start):
    github.publish_action("acme/greet@v1", GREETING)
    github.publish_action("acme/outer@main", COMPOSITE)
    script = """
        test "$(git rev-parse HEAD)" = "$GITHUB_SHA" && git fsck --strict && bin/tool
        echo "{it's} ${{ vars.COLOUR }} ${{ matrix.size }} $LEVEL ${{ secrets.KEY }} ${{ github.event.number }}"
        echo answer=42 >>"$GITHUB_OUTPUT"; echo done >>"$GITHUB_STEP_SUMMARY" # only in the script
    """
    steps = [
        {"uses": "actions/checkout@v5"},
        {"id": "main", "name": "Main", "run": script},
        {"uses": "acme/outer/inner@main"},
        {"name": "Never", "if": "github.event_name == 'push'", "run": "exit 1"},
        {"uses": "actions/upload-artifact@v4", "with": {"name": "tools", "path": "bin"}},
        {"uses": "actions/download-artifact@v5", "with": {"name": "tools", "path": "back"}},
        {"run": "cmp bin/tool back/tool && test ! -x back/tool"},
    ]
    settings = {"strategy": {"matrix": {"size": [3]}}, "outputs": {"answer": "${{ steps.main.outputs.answer }}"}}
    text = workflow(build=job(steps=steps, env={"LEVEL": 2}, **settings))
    files = {"bin/tool": "#!/bin/sh\necho from the tool", "bin.txt": "sorts before the folder"}
    [built] = github.start_run("acme/app", text, files, pull_request=7).jobs
    with start() as runner:
        assert runner.wait(90) == 0

    assert built.conclusion == "success", built.log
    for line in (f"Current runner version: '{actions_runner.VERSION}'", "from the tool", "{it's} red 3 2 *** 7"):
        assert line in built.log.splitlines()
    assert "hello inner" in built.log
    assert "only in the script" in built.output.raw()
    assert "only in the script" not in built.log
    assert (built.outputs, built.summary) == ({"answer": "42"}, "done\n")
    assert {"name": "Never", "conclusion": "skipped"} in built.steps
    assert github.runners() == []


def test_a_cancelled_job_is_interrupted_and_its_log_is_seen_while_it_runs(github, start):
    steps = [{"run": "echo waiting; exec sleep 600"}, {"if": "always()", "run": "echo tidied"}]
    run = github.start_run("acme/app", workflow(build=job(steps=steps)))
    with start() as runner:
        github.wait_for_log(run.jobs[0], "waiting")
        github.cancel(run)
        assert runner.wait(60) == 0
    assert run.jobs[0].conclusion == "cancelled"
    assert "tidied" in run.jobs[0].log


def test_a_container_hook_is_given_the_container_and_the_services(github, start, tmp_path):
    (tmp_path / "hook.js").write_text(HOOK)
    container = {"image": "cuda:${{ vars.COLOUR }}", "options": "--gpus all", "env": {"A": 1}}
    text = workflow(build=job(steps=[{"run": "true"}], container=container, services={"db": {"image": "redis"}}))
    [built] = github.start_run("acme/app", text).jobs
    with start(ACTIONS_RUNNER_CONTAINER_HOOKS=str(tmp_path / "hook.js")) as runner:
        assert runner.wait(60) == 0
    calls = [json.loads(line[5:]) for line in built.log.splitlines() if line.startswith("hook ")]
    assert [call["command"] for call in calls] == ["prepare_job", "run_script_step", "cleanup_job"], built.log
    given = calls[0]["args"]
    assert (given["container"]["image"], given["container"]["createOptions"]) == ("cuda:red", "--gpus all")
    assert [service["image"] for service in given["services"]] == ["redis"]


def test_the_started_hook_sees_nothing_of_the_workflow_and_its_failure_stops_no_always_step(github, start, tmp_path):
    """Warmforge trusts that hook's report, and blocks in it to refuse a job."""
    (tmp_path / "hook.sh").write_text('echo "hook: $GITHUB_REF $GITHUB_RUN_ID [$INJECTED]"; exit 1')
    steps = [{"run": "echo ordinary step"}, {"if": "always()", "run": "echo always step"}]
    text = workflow(build=job(steps=steps, env={"INJECTED": "1", "GITHUB_REF": "forged", "BASH_ENV": "/forged"}))
    [built] = github.start_run("acme/app", text).jobs
    with start(ACTIONS_RUNNER_HOOK_JOB_STARTED=str(tmp_path / "hook.sh")) as runner:
        assert runner.wait(60) == 0
    assert f"hook: refs/heads/main {built.run_id} []" in built.log
    assert (built.conclusion, "ordinary step" in built.log, "always step" in built.log) == ("failure", False, True)


@pytest.mark.parametrize("fault", ["forgotten", "too old"])
def test_an_idle_runner_exits_when_github_turns_it_away(github, start, fault, tmp_path):
    with start() as runner:
        [record] = github.wait_until(lambda: [one for one in github.runners() if one.wake])
        if fault == "forgotten":
            github.faults.forget_runner(record.name)
        else:
            github.faults.refuse_versions_below("9.0.0")
        runner.wait(30)
    assert ("deprecated" if fault == "too old" else "Not Found") in (tmp_path / "runner/runner.log").read_text()
