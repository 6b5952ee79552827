"""A container pool's pod outside a cluster: the real agent, hook and exec server, and the runner's requests by hand."""

import json
import os
import signal
import subprocess
from pathlib import Path

from tests.integration.agent_harness import BASH, MAIN, PUSH, Pod
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import CONTAINER_PATH

DIGEST = "d" * 64
OWN_PROCESSES = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


def allow_image(operator, access=MAIN, digest=DIGEST, **answer):
    running = {"image": "docker.io/library/build:1", "digest": f"sha256:{digest}"}
    operator.answers[CONTAINER_PATH] = (200, running | {"access": {**access, "toolchain": digest}} | answer)


class ContainerPod(Pod):
    def __init__(self, folder, operator, volume, **environment):
        self.container_dir = folder / "container"
        own = {layout.ENV_CONTAINER_JOBS: "1", "WARMFORGE_AGENT_CONTAINER_DIR": str(self.container_dir)}
        super().__init__(folder, operator, volume, **own | environment)
        for shared in (self.container_dir, self.downloads_dir, self.workspace, self.home):
            shared.mkdir(exist_ok=True)
            shared.chmod(0o777)
        self.container = self.state = self.response = None

    def start_container(self, image=None, through=()):
        """As the kubelet does. `through` is a command that process 1 starts under."""
        self.stop_container()
        variables = (f"{name}={value}" for name, value in {"PATH": "/usr/bin:/bin", **(image or {})}.items())
        start = f"tools_dir={self.tools_dir}; . $tools_dir/job-container.sh"
        command = [*self.container_prefix, *OWN_PROCESSES, *through, "env", "-i", *variables, "/bin/sh", "-c", start]
        self.container = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        return self

    @property
    def server_pid(self):
        return int(Path(f"/proc/{self.container.pid}/task/{self.container.pid}/children").read_text())

    def stop_container(self):
        if self.container and self.container.poll() is None:
            os.kill(self.server_pid, signal.SIGKILL)
            self.container.wait()

    def kill(self):
        self.stop_container()
        super().kill()

    def begin_job(self, image=None, through=(), **runner_environment):
        self.start().start_container(image, through).register(**runner_environment)
        self.opening = self.hook("STARTED")
        return self

    def start_hook(self, command, arguments, **streams):
        request = {"command": command, "args": arguments, "state": self.state}
        request["responseFile"] = str(self.folder / "response.json")
        hook = subprocess.Popen(
            [BASH, "-e", self.job_environment["ACTIONS_RUNNER_CONTAINER_HOOKS"]],
            env={**self.job_environment, **PUSH, "GITHUB_WORKSPACE": str(self.workspace)},
            cwd=self.workspace,
            stdin=subprocess.PIPE,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )
        with hook.stdin:
            hook.stdin.write(json.dumps(request).encode())
        hook.stdin = None
        return hook

    def container_hook(self, command, arguments):
        hook = self.start_hook(command, arguments)
        output = hook.communicate(timeout=400)
        return subprocess.CompletedProcess(command, hook.returncode, *(os.fsdecode(each) for each in output))

    def prepare(self, options="", env=None, services=(), **container):
        variables = {**(env or {}), "HOME": str(self.home)}
        container = {"image": "build:1", "createOptions": options, "environmentVariables": variables} | container
        done = self.container_hook("prepare_job", {"container": container, "services": services})
        if done.returncode == 0:
            self.response = json.loads((self.folder / "response.json").read_text())
            self.state = self.response["state"]
        return done

    def step_arguments(self, program, *arguments, env=None, prepend=(), folder=None):
        return {
            "entryPoint": program,
            "entryPointArgs": subprocess.list2cmdline(arguments).split(" "),
            "environmentVariables": env or {},
            "prependPath": prepend,
            "workingDirectory": str(folder or self.workspace),
        }

    def run(self, *command, **step):
        return self.container_hook("run_script_step", self.step_arguments(*command, **step))

    def sh(self, script, **step):
        """Returns what a step printed that must pass."""
        done = self.run("sh", "-ec", script, **step)
        assert done.returncode == 0, done
        return done.stdout

    def start_step(self, script, **streams):
        return self.start_hook("run_script_step", self.step_arguments("sh", "-ec", script), **streams)
