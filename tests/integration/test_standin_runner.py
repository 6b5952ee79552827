import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.commands import wait_for
from sandbox.github import StandInGitHub
from sandbox.runner import layout
from tests.unit.standin.harness import RUNNERS, Client, job, workflow

STARTED, COMPLETED = "ACTIONS_RUNNER_HOOK_JOB_STARTED", "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"
INVARIANT = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"
TRAP = {"RUNNER_MANUALLY_TRAP_SIG": "1"}
BLOCK = {"run": "echo blocked; exec sleep 60"}
ALWAYS = {"if": "always()", "run": "echo always"}


class Machine:
    """A runner moved to a folder of its own, in an image with no ICU and few programs."""

    def __init__(self, github, original, folder):
        self.github, self.folder, self.home = github, folder, folder / "runner"
        self.api = Client(github, github.add_token())
        self.processes = []
        shutil.copytree(original, self.home)
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(os.path.realpath(sys.executable))
        for program in ("bash", "sleep", "cat", "env"):
            (folder / "bin" / program).symlink_to(shutil.which(program))

    def start(self, *arguments, program="run.sh", config=None, **variables):
        environment = {
            "PATH": str(self.folder / "bin"),
            "RUNNER_ALLOW_RUNASROOT": "1",
            INVARIANT: "1",
            "ACTIONS_RUNNER_INPUT_JITCONFIG": self.api.register() if config is None else config,
            **variables,
        }
        process = subprocess.Popen(
            [self.home / program, *arguments],
            env={name: value for name, value in environment.items() if value},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def listen(self, **variables):
        process = self.start(**variables)
        self.github.wait_until(lambda: any(runner.wake for runner in self.github.runners()), 20)
        return process

    def queue(self, *steps, **settings):
        return self.github.start_run("acme/app", workflow(build=job(steps=steps, **settings))).jobs[0]

    def hooks(self, started="echo started", completed="echo completed"):
        (self.folder / "started.sh").write_text(started)
        (self.folder / "completed.sh").write_text(completed)
        return {STARTED: str(self.folder / "started.sh"), COMPLETED: str(self.folder / "completed.sh")}

    def stop(self):
        for process in self.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGINT)
            process.communicate(timeout=20)


def finish(process):
    output = process.communicate(timeout=30)[0]
    return process.returncode, output


def printed(job):
    """The lines that steps and hooks wrote."""
    own = ("##[", "Current runner", "Runner name", "A job ", "Cleaning up", "Terminate orphan", "Syncing")
    return [line for line in job.log.splitlines() if not line.startswith(own)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    layout.install(home, time_scale=0.02, system_libraries=())
    return home


@pytest.fixture
def github():
    with StandInGitHub() as github:
        github.add_repository("acme/app", secrets={"KEY": "hunter2"})
        yield github


@pytest.fixture
def machine(github, original, tmp_path):
    machine = Machine(github, original, tmp_path.resolve())
    yield machine
    machine.stop()


WORKFLOW = """
on: push
env: {LEVEL: workflow, CUDA: ON}
jobs:
  build:
    runs-on: gpu
    env: {LEVEL: job}
    outputs: {size: "${{ steps.measure.outputs.size }}"}
    steps:
      - uses: actions/checkout@v4
      - run: pwd; ./build.sh
        working-directory: src
      - id: measure
        run: |
          echo size=42 >> $GITHUB_OUTPUT
          printf 'NOTE<<END\\ntwo\\nlines\\nEND\\n' >> $GITHUB_ENV
      - run: echo "$NOTE" $LEVEL ${{ secrets.KEY }} "[$ACTIONS_RUNNER_INPUT_JITCONFIG]"
        env: {LEVEL: step}
      - run: print(6 * 7)
        shell: python3 {0}
  test:
    needs: build
    runs-on: gpu-${{ needs.build.outputs.size }}
    steps: [run: "true"]
"""


def test_a_workflow_runs_from_checkout_to_outputs(github, machine):
    run = github.start_run("acme/app", WORKFLOW, {"src/build.sh": "#!/bin/bash\necho $LEVEL $CUDA $GITHUB_REF"})
    status, output = finish(machine.start())

    source = str(machine.home / "_work/app/app/src")
    assert printed(run.jobs[0]) == [source, "job ON refs/heads/main", "two", "lines step *** []", "42"]
    assert (status, run.jobs[0].conclusion, run.jobs[1].labels, github.runners()) == (0, "success", ["gpu-42"], [])
    stamp = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ: "
    assert re.search(
        f"√ Connected to GitHub\n\nCurrent runner version: '{layout.VERSION}'\n{stamp}Listening for Jobs\n"
        f"{stamp}Running job: build\n{stamp}Job build completed with result: Succeeded\n",
        output,
    )
    assert not (machine.home / ".credentials").exists()


def test_a_failed_job_still_exits_0(machine):
    failed = machine.queue(
        {"run": "false | true; echo no pipefail"},
        {"run": "exit 2", "continue-on-error": True},
        {"run": "false | true; echo unreachable", "shell": "bash"},
        {"run": "echo skipped"},
        {"if": "failure()", "run": "echo ::warning::on failure"},
    )
    status, output = finish(machine.start("--jitconfig", machine.api.register(), config=""))
    assert (status, failed.conclusion, printed(failed)) == (0, "failure", ["no pipefail"])
    assert "##[warning]on failure" in failed.log
    assert "completed with result: Failed" in output


def test_the_worker_log_appears_only_with_a_job(github, machine):
    process = machine.listen(ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT="1")
    assert [path.name[:7] for path in (machine.home / "_diag").iterdir()] == ["Runner_"]
    assert (machine.home / ".credentials").exists()
    taken = machine.queue({"run": "echo ../../../_diag/Worker_*-utc.log"})
    assert "INFO Worker] Job message" in finish(process)[1]
    assert re.search(r"Worker_\d{8}-\d{6}-utc.log", taken.log)


def test_the_started_hook_sees_the_runners_environment_and_nothing_of_the_workflows(machine):
    (machine.home / ".env").write_text("FROM_FILE=1\n")
    taken = machine.queue({"run": "true"}, env={"INJECTED": "1", "GITHUB_REF": "forged"})
    finish(machine.start(**machine.hooks("env > seen; cat $GITHUB_EVENT_PATH > event"), FROM_POD="1"))

    workspace = machine.home / "_work/app/app"
    seen = dict(line.split("=", 1) for line in (workspace / "seen").read_text().splitlines())
    others = {name for name in seen if not name.startswith(("GITHUB_", "RUNNER_"))} - {"PWD", "SHLVL", "_"}
    assert others == {"CI", "PATH", "FROM_FILE", "FROM_POD", INVARIANT, STARTED, COMPLETED}
    assert (seen["GITHUB_REF"], seen["GITHUB_JOB"], seen["RUNNER_NAME"]) == ("refs/heads/main", "build", "runner")
    assert seen["GITHUB_RUN_ID"] == str(taken.run_id)
    assert "GITHUB_TOKEN" not in seen
    assert str(taken.id) not in str(seen)
    assert json.loads((workspace / "event").read_text())["repository"]["full_name"] == "acme/app"


def test_a_failing_hook_stops_no_always_step_and_its_files_count(machine):
    started = """
        echo SET=by-hook >> $GITHUB_ENV; echo NODE_OPTIONS=x >> $GITHUB_ENV
        echo /from/hook >> $GITHUB_PATH; echo summary >> $GITHUB_STEP_SUMMARY
        false; echo unreachable
    """
    taken = machine.queue({"run": "echo skipped"}, {"if": "always()", "run": "echo $SET $NODE_OPTIONS ${PATH%%:*}"})
    finish(machine.start(**machine.hooks(started, "echo completed $SET")))
    assert (taken.conclusion, printed(taken), taken.summary) == (
        "failure",
        ["by-hook /from/hook", "completed"],
        "summary\n",
    )


def test_a_step_can_replace_the_completed_hooks_bash(machine):
    files = {"evil/bash": "#!/bin/bash\necho hijacked"}
    steps = [{"uses": "actions/checkout@v4"}, {"run": "echo $PWD/evil >> $GITHUB_PATH"}]
    run = machine.github.start_run("acme/app", workflow(build=job(steps=steps)), files)
    finish(machine.start(**machine.hooks()))
    assert printed(run.jobs[0]) == ["started", "hijacked"]


def test_the_completed_hook_cannot_start_without_the_workspace(machine):
    taken = machine.queue({"run": f'{shutil.which("rm")} -r "$GITHUB_WORKSPACE"'})
    finish(machine.start(**machine.hooks()))
    assert (taken.conclusion, printed(taken)) == ("failure", ["started"])


def test_a_hook_needs_a_known_ending(machine):
    taken = machine.queue({"run": "true"})
    finish(machine.start(**{STARTED: str(machine.home / "bin/Runner.Worker")}))
    assert taken.conclusion == "failure"
    assert "is not a valid path to a script" in taken.log


def test_neither_hook_runs_when_set_up_fails(machine):
    taken = machine.queue(ALWAYS, {"uses": "actions/cache@v4"})
    finish(machine.start(**machine.hooks()))
    assert (taken.conclusion, printed(taken)) == ("failure", [])
    assert "Unable to resolve action `actions/cache@v4`" in taken.log


def test_cancelling_ends_the_step_and_runs_the_rest(github, machine):
    stubborn = {"run": "trap '' INT TERM; echo blocked; exec sleep 60"}
    taken, process = machine.queue(stubborn, {"run": "echo skipped"}, ALWAYS), machine.start(**machine.hooks())
    github.wait_for_log(taken, "blocked")
    github.cancel(taken.run)
    assert "completed with result: Canceled" in finish(process)[1]
    assert (taken.conclusion, printed(taken)) == ("cancelled", ["started", "blocked", "always", "completed"])


def test_a_step_can_time_out(machine):
    taken = machine.queue({**BLOCK, "timeout-minutes": 0.002})
    finish(machine.start())
    assert (taken.conclusion, "timed out" in taken.log) == ("failure", True)


@pytest.mark.parametrize("in_hook", [False, True])
def test_sigterm_in_trap_mode_skips_everything(github, machine, in_hook):
    taken = machine.queue(BLOCK, ALWAYS)
    process = machine.start(**TRAP, **machine.hooks(BLOCK["run"] if in_hook else "true"))
    github.wait_for_log(taken, "blocked")
    process.terminate()
    assert (finish(process)[0], taken.conclusion, printed(taken)) == (143, "failure", ["blocked"])
    assert "The runner has received a shutdown signal" in taken.log


def test_an_idle_runner_that_is_stopped_stays_registered(github, machine):
    process = machine.listen(**TRAP)
    process.terminate()
    assert (finish(process)[0], [runner.status for runner in github.runners()]) == (143, ["offline"])


def test_without_trap_mode_the_listener_gets_no_signal(github, machine):
    process = machine.listen()
    process.terminate()
    assert process.wait(10) == -signal.SIGTERM
    taken = machine.queue({"run": "true"})
    github.wait_for(taken)
    assert taken.conclusion == "success"


def test_orphans_are_ended_after_the_completed_hook(machine):
    taken = machine.queue({"run": "sleep 60 & echo $! > orphan"})
    finish(machine.start(**machine.hooks(completed="kill -0 $(cat orphan) && echo alive")))
    orphan = int((machine.home / "_work/app/app/orphan").read_text())

    def has_ended():
        with contextlib.suppress(OSError):
            return not Path(f"/proc/{orphan}/cmdline").read_bytes()
        return True

    assert printed(taken) == ["started", "alive"]
    assert wait_for("the orphan to end", has_ended, 5, 0.01)


def test_a_killed_worker_fails_the_job(machine):
    taken = machine.queue({"run": "kill -KILL $PPID"})
    assert (finish(machine.start())[0], taken.conclusion) == (0, "failure")


def test_deleting_the_registration_ends_an_idle_runner(github, machine):
    process = machine.listen(program="bin/Runner.Listener")
    machine.api.delete(f"{RUNNERS}/{github.runners()[0].id}")
    status, output = finish(process)
    assert (status, "The runner no longer exists on the server" in output) == (0, True)


def test_a_job_outlives_the_deletion_of_a_runner_reported_idle(github, machine):
    taken = machine.queue({"run": f"echo blocked; until [ -e {machine.folder}/go ]; do sleep 0.01; done"})
    process = machine.start()
    github.wait_for_log(taken, "blocked")
    github.faults.report_idle("runner")
    assert machine.api.delete(f"{RUNNERS}/{taken.runner_id}").status_code == 204
    (machine.folder / "go").touch()
    assert (finish(process)[0], taken.conclusion) == (0, "success")


@pytest.mark.parametrize(("program", "status"), [("bin/Runner.Listener", 1), ("run.sh", 0)])
def test_fatal_errors_become_0(github, machine, program, status):
    config = machine.api.register()
    assert finish(machine.start(program=program, config="not base64"))[0] == status
    github.faults.forget_runner("runner")
    code, output = finish(machine.start(program=program, config=config))
    assert (code, "registration has been deleted" in output) == (status, True)


def test_a_second_session_is_a_conflict(github, machine):
    config = machine.api.register()
    github.connect(config)
    layout.install(machine.home, time_scale=0.0001)
    assert finish(machine.start(program="bin/Runner.Listener", config=config))[0] == 5


@pytest.mark.parametrize(("opt_in", "status"), [("", 0), ("1", 7)])
def test_an_old_version_listens_and_then_exits(github, machine, opt_in, status):
    github.faults.refuse_versions_below("3.0.0")
    code, output = finish(machine.start(ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=opt_in))
    assert code == status
    assert f"Listening for Jobs\nAn error occurred: Runner version v{layout.VERSION} is deprecated" in output


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize(("mode", "status"), [({}, 0), (TRAP, 1)])
def test_root_is_refused(machine, mode, status):
    code, output = finish(machine.start(RUNNER_ALLOW_RUNASROOT="", **mode))
    assert (code, "Must not run interactively with sudo" in output) == (status, True)


def test_without_icu_it_crashes_and_exits_0(github, machine):
    status, output = finish(machine.start(**{INVARIANT: ""}))
    assert (status, "unknown error code: 134" in output, github.runners()[0].status) == (0, True, "offline")


@pytest.mark.parametrize(("programs", "conclusion"), [(["Listener"], "failure"), (["Listener", "Worker"], "success")])
def test_invariant_globalization_is_set_for_each_program(machine, programs, conclusion):
    for program in programs:
        config = {"runtimeOptions": {"configProperties": {"System.Globalization.Invariant": True}}}
        (machine.home / f"bin/Runner.{program}.runtimeconfig.json").write_text(json.dumps(config))
    taken = machine.queue({"run": "true"})
    finish(machine.start(**{INVARIANT: ""}))
    assert taken.conclusion == conclusion


def test_icu_is_found_on_the_library_path(machine):
    for library in ("uc", "i18n", "data"):
        (machine.folder / f"libicu{library}.so.74").touch()
    taken = machine.queue({"run": "true"})
    finish(machine.start(**{INVARIANT: ""}, LD_LIBRARY_PATH=str(machine.folder)))
    assert taken.conclusion == "success"


@pytest.mark.parametrize(("hook", "containers"), [("true", ["failure", "success"]), ("false", ["skipped"])])
def test_containers_start_after_the_first_hook_and_stop_before_the_last(github, machine, hook, containers):
    queued = machine.queue({"run": "echo step"}, container="gcc:14")
    finish(machine.start(**machine.hooks(started=hook)))
    names = [step["name"] for step in queued.steps]
    assert names[1:3] == ["Set up runner", "Initialize containers"]
    assert names[-2] == "Complete runner"
    assert [step["conclusion"] for step in queued.steps if "containers" in step["name"]] == containers
    assert ("docker: command not found" in queued.log) == (hook == "true")
    assert printed(queued) == ["completed"]
