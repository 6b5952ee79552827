"""Runs a job without Warmforge and with it, and requires the same exit code, output and files.

A `Case` runs five times: without Warmforge, cold, warm, and then, after its change, without Warmforge and warm again.
Every run starts from a new checkout at the same path, as jobs in pods do, and all pods of a case share one volume.
"""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from sandbox import tools
from tests.integration.agent_harness import MAIN, Operator, Pod, wait_for
from tests.support.ports import free_port
from warmforge.api.pool import Cache
from warmforge.protocol import pod as layout

IMAGE_DIGEST = "a" * 64


def all_hit(hits, misses):
    return hits > 0 and misses == 0


def none_hit(hits, misses):
    return hits == 0


def some_miss(hits, misses):
    return misses > 0


def exactly(hits, misses):
    return lambda *counts: counts == (hits, misses)


@dataclass(frozen=True)
class Link:
    """In place of a file's text: a symbolic link."""

    target: str


@dataclass(frozen=True)
class Case:
    """A job, and one change to its checkout or its machine that a cache could overlook.

    `script` runs under `bash -e` in the checkout. All that it prints is compared, so send noise such as timings to
    `$LOG`, which is shown if the case fails. A name in `files` that starts with `$SYSTEM/` lies outside the checkout,
    and `$SYSTEM/bin` comes first on the image's `PATH`. `$SYSTEM` is also replaced in links and in `env`. A text that
    starts with `#!` is made executable.
    """

    script: str
    files: Mapping[str, str | Link] = field(default_factory=dict)
    change: Mapping[str, str | Link | None] = field(default_factory=dict)  # None removes a file
    env: Mapping[str, str] = field(default_factory=dict)  # the image's, or the pod's
    env_change: Mapping[str, str] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()  # patterns of files that must be equal byte for byte
    warm: Callable[[int, int], bool] = all_hit  # of the hits and misses that the job reports
    changed: Callable[[int, int], bool] = some_miss  # the same, after the change
    matters: bool = True  # whether the change alters the result without Warmforge
    exits: tuple[int, int] = (0, 0)  # without Warmforge, before and after the change; so a broken case cannot pass
    pool: Mapping[str, str] = field(default_factory=dict)  # the agent's environment, for settings other than defaults
    container_prefix: tuple[str, ...] = ()  # a command that the script and the pod's entrypoint run under

    def after_change(self):
        files = {name: text for name, text in {**self.files, **self.change}.items() if text is not None}
        return replace(self, files=files, env={**self.env, **self.env_change})


@dataclass(frozen=True)
class Result:
    exit_code: int
    output: str
    files: Mapping[str, str]
    log: str = field(default="", compare=False, repr=False)
    counts: tuple[int, int] = field(default=(0, 0), compare=False)

    def __str__(self):
        return f"exit code {self.exit_code}, (hits, misses) {self.counts}, {self.files}\n{self.output}\n{self.log}"


class Machine:
    """Runs jobs one after another in one folder."""

    name_key = ""  # stands for the job's name

    def __init__(self, folder: Path, operator: Operator):
        self.folder, self.operator = folder, operator
        self.system, self.pod_folder = folder / "system", folder / "pod"
        self.workspace = self.pod_folder / "runner/_work/app/app"
        # The checkout's folder is emptied and used again, because Bazel restarts a server whose folder was deleted.
        self._kept_workspace = folder / "kept"

    def check(self, case: Case):
        expected = self.plain(case)
        assert expected.exit_code == case.exits[0], f"The case is broken without Warmforge: {expected}"
        self._compare("cold", self.in_pod(case), expected)
        self._compare("warm", self.in_pod(case), expected, case.warm)
        if case.change or case.env_change:
            before, expected = expected, self.plain(changed := case.after_change())
            assert expected.exit_code == case.exits[1], f"The changed case is broken without Warmforge: {expected}"
            assert (before != expected) == case.matters, f"Before the change: {before}\nAfter it: {expected}"
            self._compare("changed", self.in_pod(changed), expected, case.changed)

    def plain(self, case: Case) -> Result:
        self._reset()
        self.workspace.mkdir(parents=True)
        (self.pod_folder / "home").mkdir()
        environment = self._install_image(case) | {"HOME": str(self.pod_folder / "home")}
        self._check_out(case)
        return self._run(case, environment)

    def in_pod(self, case: Case, access=MAIN) -> Result:
        """A job in a pool of four CPUs that has the default settings."""
        self._reset()
        self.operator.grant({**access, "toolchain": IMAGE_DIGEST}, name_key=self.name_key)
        pod = Pod(self.pod_folder, self.operator, self.folder / "volume", **self._pool_settings(case))
        pod.container_prefix = case.container_prefix
        with self._running(pod, {layout.ENV_CPUS: "4"} | self._install_image(case)):
            opening = pod.hook("STARTED")
            self._check_out(case)
            result = self._run(case, pod.job_environment)
            closing = pod.hook("COMPLETED")
            return replace(result, log=opening + result.log + closing, counts=self._counts(pod))

    @staticmethod
    def _pool_settings(case):
        directories = json.dumps(Cache().directories)
        return {layout.ENV_CACHE_DIRECTORIES: directories, "WARMFORGE_AGENT_SCCACHE": str(tools.sccache()), **case.pool}

    @staticmethod
    def _counts(pod):
        counts = pod.stop().tools.values()
        return sum(tool.hits for tool in counts), sum(tool.misses for tool in counts)

    @contextlib.contextmanager
    def _running(self, pod, image):
        """The job's container stays up, as it does while its runner has a job."""
        dump = pod.folder / "runner.env"
        pod.set_runner(f"env -0 >{dump}.new; mv {dump}.new {dump}; exec sleep 3600")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(pod.kill)
            container = pod.start().entrypoint(**image)
            cleanup.callback(container.wait)
            cleanup.callback(container.terminate)
            wait_for(lambda: dump.exists() or container.poll() is not None)
            pod.runner_environment()
            yield

    def _reset(self):
        if self.workspace.exists():
            self.workspace.rename(self._kept_workspace)
        for folder in (self.system, self.pod_folder):
            subprocess.run(["chmod", "-R", "u+w", folder], capture_output=True)  # Bazel's outputs are read-only
            shutil.rmtree(folder, ignore_errors=True)

    def _install_image(self, case):
        (self.system / "bin").mkdir(parents=True)
        self._write({name: text for name, text in case.files.items() if name.startswith("$SYSTEM/")})
        variables = {"PATH": "$SYSTEM/bin:/usr/bin:/bin", "SYSTEM": "$SYSTEM", **case.env}
        own = {"LOG": str(self.folder / "log"), "SCCACHE_SERVER_PORT": str(free_port())}
        return own | {name: self._expand(value) for name, value in variables.items()}

    def _check_out(self, case):
        if self._kept_workspace.exists():
            subprocess.run(["find", self._kept_workspace, "-mindepth", "1", "-delete"], check=True)
            self._kept_workspace.rename(self.workspace)
        self._write({name: text for name, text in case.files.items() if not name.startswith("$SYSTEM/")})

    def _expand(self, text):
        return text.replace("$SYSTEM", str(self.system))

    def _write(self, files):
        for name, text in files.items():
            path = self.workspace / self._expand(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(text, Link):
                path.symlink_to(self._expand(text.target))
            else:
                path.write_text(text)
                path.chmod(0o755 if text.startswith("#!") else 0o644)

    def _run(self, case, environment):
        log = self.folder / "log"
        log.write_text("")
        environment = {**environment, "GITHUB_WORKSPACE": str(self.workspace)}
        with tempfile.TemporaryFile("w+", errors="replace") as output:  # a server that the job starts may keep it open
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [*case.container_prefix, "bash", "-ec", case.script]
            with subprocess.Popen(
                command, env=environment, cwd=self.workspace, start_new_session=True, **streams
            ) as job:
                try:
                    job.wait(400)
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(job.pid, signal.SIGKILL)
            subprocess.run([tools.sccache(), "--stop-server"], env=environment, capture_output=True)
            output.seek(0)
            return Result(job.returncode, output.read(), self._digests(case.outputs), log.read_text(errors="replace"))

    def _digests(self, patterns):
        paths = sorted(path for pattern in patterns for path in self.workspace.glob(pattern) if path.is_file())
        return {str(path.relative_to(self.workspace)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}

    @staticmethod
    def _compare(name, result, expected, counts_are_right=None):
        assert result == expected, f"The {name} run differs.\nWith Warmforge: {result}\nWithout: {expected}"
        if counts_are_right:
            assert counts_are_right(*result.counts), f"The {name} run has the wrong hits: {result}"


def each(cases: Mapping[str, Case | Callable[[], Case]]):
    """A test for each case. One that needs a tool is given as a function, so that only running it fetches that."""

    @pytest.mark.parametrize("name", cases)
    def test(name, machine):
        case = cases[name]
        machine.check(case() if callable(case) else case)

    test.cases = cases
    return test
