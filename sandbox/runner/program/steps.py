"""Executes single steps (scripts, hooks and actions), and holds what one step leaves for the next."""

from __future__ import annotations

import json
import os
import platform
import shlex
import shutil
from typing import Any

from .actions import Actions, check_action
from .container import Container
from .docker import Docker
from .expressions import render, render_variables, to_text
from .filecommands import CommandFiles, StepError
from .host import Host
from .joblog import JobLog
from .processes import TRACKING_VARIABLE, Interruption, StepProcess
from .service import Service

_SHELLS = {
    "": "bash -e {0}",
    "bash": "bash --noprofile --norc -e -o pipefail {0}",
    "sh": "sh -e {0}",
    "python": "python {0}",
}
_NOT_EXPORTED = {"event", "token"}


class Steps:
    def __init__(self, host: Host, service: Service, log: JobLog, job: dict[str, Any], stop: Interruption) -> None:
        self._host, self._service, self._log, self._job, self._stop = host, service, log, job, stop
        self._path: list[str] = []
        self._defaults: dict[str, str] = {}
        self.tracking_id = f"github_{os.urandom(16).hex()}"
        self.summaries: list[str] = []
        self.outputs: dict[str, str] = {}  # of the latest step
        self.docker: Docker | None = None  # if the job has a container or a service
        self._container: Container | None = None

        work = os.path.join(host.home, service.settings["WorkFolder"])
        repository = job["contexts"]["github"]["repository"].partition("/")[2]
        self._workspace, self._temp = f"{work}/{repository}/{repository}", f"{work}/_temp"
        self._wiped_at_start = (self._temp, f"{work}/_actions")
        self.contexts: dict[str, Any] = {**job["contexts"], "env": {}, "steps": {}, "job": {"status": "success"}}
        self.contexts["github"].update(
            workspace=self._workspace, event_path=f"{self._temp}/_github_workflow/event.json"
        )
        self.contexts["runner"] = {
            "name": service.settings["AgentName"],
            "os": "Linux",
            "arch": "ARM64" if platform.machine() in ("aarch64", "arm64") else "X64",
            "temp": self._temp,
            "tool_cache": host.environment.get("RUNNER_TOOL_CACHE") or f"{work}/_tool",
            "workspace": f"{work}/{repository}",
            "environment": "self-hosted",
        }

    def set_up(self) -> None:
        for folder in self._wiped_at_start:
            shutil.rmtree(folder, ignore_errors=True)
        for folder in (self._workspace, self._temp, self.contexts["runner"]["tool_cache"]):
            os.makedirs(folder, exist_ok=True)
        for variables in self._job["env"]:
            self.contexts["env"].update(render_variables(variables, self.contexts))
        self._defaults = render_variables(self._job["defaults"], self.contexts)
        definitions = render({"": self._job["container"], **self._job["services"]}, self.contexts)
        defined = (Container(definition, alias, self._host.environment) for alias, definition in definitions.items())
        if containers := [container for container in defined if container.image]:
            self.docker = Docker(self._host, self._log, self._stop, containers, self._workspace)
            self._container = None if containers[0].alias else containers[0]
        for step in self._job["steps"]:
            if "uses" in step:
                check_action(step)

    def run_hook(self, stage: str, script: str) -> None:
        """A hook gets none of the workflow's `env` or `defaults`, but it does get the PATH that steps have made."""
        self._log.write(f"A job {stage} hook has been configured by the self-hosted runner administrator")
        if not os.path.isfile(script):
            raise StepError("File doesn't exist")
        interpreters = {
            ".sh": ["bash", "-e"],
            ".ps1": ["pwsh", "-file"],
            ".js": [f"{self._host.home}/externals/node20/bin/node"],
        }
        interpreter = interpreters.get(os.path.splitext(script)[1])
        if not interpreter:
            raise StepError(f"{script} is not a valid path to a script. Make sure it ends in '.sh', '.ps1' or '.js'.")
        self._execute([*interpreter, script], self._workspace, {}, None, None)

    def contexts_for(self, step: dict[str, Any]) -> dict[str, Any]:
        return {**self.contexts, "env": {**self.contexts["env"], **render_variables(step.get("env"), self.contexts)}}

    def run_step(self, step: dict[str, Any]) -> None:
        self.outputs = {}
        contexts = self.contexts_for(step)
        if "uses" in step:
            if self.docker and self._container:
                self.docker.require_node(self._container)
            inputs = render_variables(step.get("with"), contexts)
            Actions(self._service, self._log, self.contexts["github"]).run(step["uses"], inputs)
            return
        settings = {**self._defaults, **{key: value for key, value in step.items() if key not in ("env", "if")}}
        settings = render_variables(settings, contexts)
        shell = settings.get("shell") or ("sh" if self._container else "")
        shell = _SHELLS.get(shell, shell)
        if "{0}" not in shell:
            raise StepError("Invalid shell option. Shell must be a valid built-in or a format string containing '{0}'")
        script = f"{self._temp}/{os.urandom(16).hex()}{'.py' if shell.startswith('python') else '.sh'}"
        with open(script, "w", encoding="utf-8") as file:
            file.write(settings["run"])
        directory = os.path.join(self._workspace, settings.get("working-directory", ""))
        minutes = to_text(render(step.get("timeout-minutes"), contexts))
        command = [word.replace("{0}", script) for word in shlex.split(shell)]
        self._execute(command, directory, contexts["env"], float(minutes) if minutes else None, self._container)

    def _execute(
        self,
        command: list[str],
        directory: str,
        variables: dict[str, str],
        minutes: float | None,
        container: Container | None,
    ) -> None:
        github = self.contexts["github"]
        os.makedirs(os.path.dirname(github["event_path"]), exist_ok=True)
        with open(github["event_path"], "w") as file:
            json.dump(github["event"], file, indent=2)
        files = CommandFiles(self._temp)
        variables = self._with_contexts(variables, files)
        environment = {"CI": "true", **self._host.environment, TRACKING_VARIABLE: self.tracking_id}
        if self.docker and container:  # which sees nothing of the runner's own environment
            program = self.docker.program
            arguments = container.exec_arguments(command, directory, list(variables), self._path)
            environment |= {name: container.translate(value) for name, value in variables.items()}
            directory = os.path.dirname(self._temp)
        else:
            program, arguments = self._find(command[0]), command[1:]
            environment |= {**variables, "GITHUB_ACTIONS": "true"}
            if self._path:
                environment["PATH"] = os.pathsep.join([*self._path, environment.get("PATH", "")])

        process = StepProcess([program, *arguments], directory, environment, self._log.write_output)
        try:
            status = process.wait(self._stop, None if minutes is None else minutes * 60, self._host.time_scale)
        except TimeoutError:
            raise StepError(f"The action has timed out after {minutes:g} minutes.") from None
        finally:
            self._apply(files)
        if status:
            raise StepError(f"Process completed with exit code {status}.")

    def _find(self, name: str) -> str:
        if program := shutil.which(name, path=os.pathsep.join([*self._path, self._host.environment.get("PATH", "")])):
            return program
        raise StepError(f"{name}: command not found")

    def _with_contexts(self, variables: dict[str, str], files: CommandFiles) -> dict[str, str]:
        github = {**self.contexts["github"], **files.paths}
        return {
            **variables,
            **{f"GITHUB_{key.upper()}": to_text(github[key]) for key in github.keys() - _NOT_EXPORTED},
            **{f"RUNNER_{key.upper()}": value for key, value in self.contexts["runner"].items()},
        }

    def _apply(self, files: CommandFiles) -> None:
        for folder in filter(None, files.text("path").splitlines()):
            self._path = [folder, *(other for other in self._path if other != folder)]
        if summary := files.text("step_summary"):
            self.summaries.append(summary)
        for name, value in files.pairs("env").items():
            if name.upper() == "NODE_OPTIONS":
                self._log.error("Can't store NODE_OPTIONS output parameter using '$GITHUB_ENV' command.")
            else:
                self.contexts["env"][name] = value
        self.outputs = files.pairs("output")
