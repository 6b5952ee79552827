"""Starts and stops a job's containers with the official runner's Docker commands, in its order."""

from __future__ import annotations

import hashlib
import os
import random
import re
import shutil
import subprocess
import time
from typing import Any

from .container import Container
from .filecommands import StepError
from .host import Host
from .joblog import JobLog
from .processes import Interruption, StepCancelled, StepProcess

_HEALTH = "--format={{if .Config.Healthcheck}}{{print .State.Health.Status}}{{end}}"
_ATTEMPTS = 3


class Docker:
    def __init__(
        self, host: Host, log: JobLog, stop: Interruption, containers: list[Container], workspace: str
    ) -> None:
        self._host, self._log, self._stop, self._containers = host, log, stop, containers
        self._workspace = workspace  # where every command starts
        self._network = ""
        with open(f"{host.home}/.runner", "rb") as settings:
            self._label = hashlib.sha256(settings.read()).hexdigest()[:6]

    @property
    def program(self) -> str:
        """Looked for on the runner's own PATH, which no hook or step can change."""
        if found := shutil.which("docker", path=self._host.environment.get("PATH", "")):
            return found
        raise StepError("docker: command not found")

    def start(self, contexts: dict[str, Any]) -> None:
        with open("/proc/1/cgroup") as groups:
            if ":/docker/" in groups.read().lower():
                raise StepError("Container feature is not supported when runner is already running inside container.")
        for side, name in (("Server", "daemon"), ("Client", "client")):
            version = self._read("version", "--format", f"'{{{{.{side}.APIVersion}}}}'")
            self._log.write(f"Docker {name} API version: {version}")
        ours = f"label={self._label}"
        for stale in self._read("ps", "--all", "--quiet", "--no-trunc", "--filter", ours).split():
            self._run("rm", "--force", stale)
        self._run("network", "prune", "--force", "--filter", ours)
        self._network = f"github_network_{os.urandom(16).hex()}"
        if status := self._run("network", "create", "--label", self._label, self._network):
            raise StepError(f"Docker network create failed with exit code {status}")
        contexts["job"].update(container={"network": self._network}, services={})
        for container in self._containers:
            self._pull(container, contexts["runner"]["temp"])
            self._start(container, contexts)
        unhealthy = [one for one in self._containers if one.alias and not self._becomes_healthy(one)]
        for container in unhealthy:
            self._log.error(f"Failed to initialize container {container.image}")
        if unhealthy:
            raise StepError("One or more containers failed to start.")

    def stop(self) -> None:
        for container in filter(lambda one: one.id, self._containers):
            if container.alias:
                self._run("logs", "--details", container.id)
            if status := self._run("rm", "--force", container.id):
                self._log.write(f"##[warning]Docker rm fail with exit code {status}")
        if self._network and (status := self._run("network", "rm", self._network)):
            self._log.write(f"##[warning]Docker network rm failed with exit code {status}")

    def require_node(self, container: Container) -> None:
        """A real action runs in the job's container, on the Node.js that the daemon finds in the runner's folder."""
        node = "/__e/node20/bin/node"
        if self._run("exec", container.id, "sh", "-c", f"test -x {node}"):
            raise StepError(f'OCI runtime exec failed: exec: "{node}": no such file or directory')

    def _pull(self, container: Container, temp: str) -> None:
        user, password = container.credentials.get("username"), container.credentials.get("password")
        folder = f"{temp}/.docker_{os.urandom(16).hex()}"
        config = ["--config", folder] if user and password else []
        try:
            if user and password:
                os.mkdir(folder)
                login = ["login", *filter(None, [container.registry]), "-u", user, "--password-stdin"]
                self._retry(f"Docker login for '{container.registry}'", *config, *login, input=password)
            self._retry("Docker pull", *config, "pull", container.image)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _start(self, container: Container, contexts: dict[str, Any]) -> None:
        if not container.alias:
            runner, externals = contexts["runner"], f"{self._host.home}/externals"
            work = os.path.dirname(runner["temp"])
            container.mount_runner_folders(work, externals, runner["tool_cache"], contexts["github"]["workspace"])
        container.id = self._read(*container.create_arguments(self._label, self._network))
        if status := self._run("start", container.id):
            raise StepError(f"Docker start fail with exit code {status}")
        filters = ("--filter", f"id={container.id}", "--filter", "status=running")
        if not self._read("ps", "--all", *filters, "--no-trunc", "--format", "{{.ID}} {{.Status}}"):
            self._run("logs", "--details", container.id)
            self._log.write(f"##[warning]Docker container {container.id} is not in running state.")
        if container.alias:
            ports = dict(re.findall(r"^(\d+)/\w+ -> .+:(\d+)$", self._read("port", container.id), re.MULTILINE))
            contexts["job"]["services"][container.alias] = {
                "id": container.id,
                "ports": ports,
                "network": self._network,
            }
        else:
            variables = self._read("inspect", "--format", "{{range .Config.Env}}{{println .}}{{end}}", container.id)
            container.path = next(iter(re.findall(r"^PATH=(.*)$", variables, re.MULTILINE)), "")
            contexts["job"]["container"]["id"] = container.id

    def _becomes_healthy(self, service: Container) -> bool:
        seconds = 2
        while (health := self._read("inspect", _HEALTH, service.id)) == "starting":
            self._log.write(f"{service.alias} service is starting, waiting {seconds} seconds before checking again.")
            self._pause(seconds)
            seconds = min(seconds * 2, 32)
        if health in ("", "healthy"):
            self._log.write(f"{service.alias} service is healthy.")
        return health in ("", "healthy")

    def _retry(self, what: str, *arguments: str, input: str | None = None) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            status = self._run(*arguments) if input is None else self._capture(arguments, input).returncode
            if not status:
                return
            if attempt < _ATTEMPTS:
                self._log.write(f"##[warning]{what} failed with exit code {status}, back off before retry.")
                self._pause(random.uniform(1, 10))
        raise StepError(f"{what} failed with exit code {status}")

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds * self._host.time_scale
        while time.monotonic() < deadline:
            if self._stop.ends_step():
                raise StepCancelled
            time.sleep(0.05)

    def _run(self, *arguments: str) -> int:
        self._announce(arguments)
        process = StepProcess([self.program, *arguments], self._workspace, self._host.environment, self._log.write)
        return process.wait(self._stop, None, self._host.time_scale)

    def _read(self, *arguments: str) -> str:
        done = self._capture(arguments, "")
        if done.returncode:
            raise StepError(f"Exit code {done.returncode} returned from process: file name '{self.program}'.")
        return done.stdout.strip()

    def _capture(self, arguments: tuple[str, ...], input: str) -> subprocess.CompletedProcess[str]:
        self._announce(arguments)
        command = [self.program, *arguments]
        done = subprocess.run(
            command, input=input, cwd=self._workspace, env=self._host.environment, capture_output=True, text=True
        )
        for line in done.stderr.splitlines():
            self._log.write(line)
        return done

    def _announce(self, arguments: tuple[str, ...]) -> None:
        self._log.write(f"##[command]{self.program} {' '.join(arguments)}")
