"""Runner.Worker: takes one job from the listener and runs set-up, hooks and steps in the official order."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from .expressions import ExpressionError, holds, render, render_variables
from .filecommands import StepError
from .host import Host
from .joblog import JobLog
from .processes import Interruption, StepCancelled, end_orphans
from .service import Service
from .steps import Steps

_EXIT_CODES = {"success": 100, "failure": 102, "cancelled": 103}
_SET_UP = "Set up job"


def main(home: str, arguments: list[str]) -> int:
    stop = Interruption()
    signal.signal(signal.SIGINT, lambda *_: stop.request("shutdown"))
    host = Host(home, "Runner.Worker", "Worker")
    if arguments != ["spawnclient"]:
        print("Runner.Worker is started by Runner.Listener.", file=sys.stderr)
        return 1
    job = json.loads(sys.stdin.readline())
    public = {**job, "contexts": {**job["contexts"], "secrets": "***"}}
    host.trace(f"Job message:\n {json.dumps(public, indent=2)}".replace(job["contexts"]["github"]["token"], "***"))

    def obey_listener() -> None:
        for line in sys.stdin:
            stop.request(json.loads(line))
        stop.request("shutdown")

    threading.Thread(target=obey_listener, daemon=True).start()
    # A normal exit would wait for the threads that are still reading pipes.
    os._exit(_EXIT_CODES[Worker(host, job, stop).run()])


class Worker:
    def __init__(self, host: Host, job: dict[str, Any], stop: Interruption) -> None:
        self._host, self._job, self._stop = host, job, stop
        self._service = Service(host.home, host.trace)
        self._log = JobLog(self._service, list(job["contexts"]["secrets"].values()))
        self._steps = Steps(host, self._service, self._log, job, stop)
        self._failed = False
        self._records: list[dict[str, str]] = []

    def run(self) -> str:
        self._log.write(f"Current runner version: '{self._host.version}'")
        self._log.write(f"Runner name: '{self._service.settings['AgentName']}'")
        outputs = {}
        if self._attempt(_SET_UP, self._steps.set_up) == "success":
            self._run_hook("started", "Set up runner")
            stop_containers = self._start_containers()
            for step in self._job["steps"]:
                self._run_step(step)
            if stop_containers:
                self._run_always("Stop containers", stop_containers)
            self._run_hook("completed", "Complete runner")
            outputs = render_variables(self._job["outputs"], self._steps.contexts)
        if self._stop.reason == "shutdown":
            self._log.error("The runner has received a shutdown signal.")
        self._log.write("Cleaning up orphan processes")
        for line in end_orphans(self._steps.tracking_id):
            self._log.write(line)
        self._records.append({"name": "Complete job", "conclusion": "success"})

        conclusion = self._status()
        self._log.close()
        summary = "".join(self._steps.summaries)
        report = {"conclusion": conclusion, "steps": self._records, "outputs": outputs, "summary": summary}
        self._service.call("POST", "/job/complete", report)
        self._host.trace(f"Job completed: {conclusion}")
        return conclusion

    def _status(self) -> str:
        if self._stop.reason == "cancel":
            return "cancelled"
        return "failure" if self._failed or self._stop.reason else "success"

    def _run_hook(self, stage: str, name: str) -> None:
        if script := self._host.environment.get(f"ACTIONS_RUNNER_HOOK_JOB_{stage.upper()}"):
            self._run_always(name, partial(self._steps.run_hook, stage, script))

    def _run_always(self, name: str, work: Callable[[], None]) -> None:
        if self._stop.reason == "shutdown":
            self._skip(name)
        else:
            self._stop.step_survives_cancel = True
            self._attempt(name, work)

    def _start_containers(self) -> Callable[[], None] | None:
        """Return what stops them, if starting was tried."""
        docker = self._steps.docker
        if not docker:
            return None
        if self._status() != "success":
            self._skip("Initialize containers")
            return None
        self._stop.step_survives_cancel = False
        self._attempt("Initialize containers", partial(docker.start, self._steps.contexts))
        return docker.stop

    def _run_step(self, step: dict[str, Any]) -> None:
        contexts = self._steps.contexts
        status = contexts["job"]["status"] = self._status()
        name = step.get("name") or "Run " + str(step.get("uses") or step["run"]).strip().partition("\n")[0]
        tolerant = False
        try:
            name = str(render(name, contexts))
            tolerant = bool(render(step.get("continue-on-error"), contexts))
            condition = partial(holds, step.get("if"), self._steps.contexts_for(step))
            wanted = self._stop.reason != "shutdown" and condition(
                success=status == "success", failure=status == "failure", cancelled=status == "cancelled"
            )
            self._stop.step_survives_cancel = condition(success=False, failure=False, cancelled=True)
        except ExpressionError as error:
            self._log.error(str(error))
            self._failed, wanted = True, False
        outcome = self._attempt(name, lambda: self._steps.run_step(step), tolerant) if wanted else self._skip(name)
        if "id" in step:
            outputs = self._steps.outputs if wanted else {}
            conclusion = self._records[-1]["conclusion"]
            contexts["steps"][step["id"]] = {"outputs": outputs, "outcome": outcome, "conclusion": conclusion}

    def _skip(self, name: str) -> str:
        self._records.append({"name": name, "conclusion": "skipped"})
        return "skipped"

    def _attempt(self, name: str, work: Callable[[], None], tolerant: bool = False) -> str:
        # The real log repeats each script. Here that would let a test find text that no step printed.
        self._log.write(f"##[step]{'Run' if name.startswith('Run ') else name}")
        source = "JobExtension" if name == _SET_UP else "StepsRunner"
        self._host.trace(f"Processing step: DisplayName='{name}'", source)
        try:
            work()
            outcome = "success"
        except (StepError, ExpressionError, OSError) as error:
            self._log.error(str(error))
            outcome = "failure"
        except StepCancelled:
            self._log.error("The operation was canceled.")
            outcome = "cancelled"
        self._host.trace(f"Step result: {outcome}", source)
        conclusion = "success" if tolerant and outcome == "failure" else outcome
        self._failed |= conclusion == "failure"
        self._records.append({"name": name, "conclusion": conclusion})
        return outcome
