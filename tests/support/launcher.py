"""Starts Warmforge's commands as real processes, without importing their code anew each time.

The suite starts about 800 agents and cache servers, and imports take half a second of CPU in each. So under pytest a
command is forked from a server process that has already imported the code. Mark a test `fresh_interpreter` to run the
installed script instead, for example when it measures the process's memory. Outside pytest the script always runs.
"""

import contextlib
import functools
import gc
import multiprocessing
import os
import pkgutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from sandbox import REPOSITORY, netns

forking = False  # tests/conftest.py sets this for each test


def start(command, *arguments, env=None, cwd=None, stdout=None, stderr=None):
    """Like `subprocess.Popen`, for a command such as `warmforge-agent`. Output is appended to the paths given."""
    argv = [str(Path(sys.executable).with_name(command)), *map(str, arguments)]
    with contextlib.ExitStack() as files:  # opened here so that they exist when this returns
        out, err = (path and files.enter_context(path.open("a")) for path in (stdout, stderr))
        if not forking:
            return subprocess.Popen(argv, env=env, cwd=cwd, stdout=out, stderr=err)
    network = f"/proc/{os.readlink('/proc/thread-self')}/ns/net"
    environment = dict(os.environ if env is None else env)
    return ForkedProcess(argv, _entry_point(command), environment, cwd, {1: stdout, 2: stderr}, network)


class ForkedProcess:
    """Has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, argv, *settings):
        self.args = argv
        self._process = _fork_server().Process(target=_run, args=(argv, *settings), daemon=True)
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()


@functools.cache
def _entry_point(command):
    return metadata.distribution("warmforge").entry_points[command].value


@functools.cache
def _fork_server():
    source = REPOSITORY / "operator"
    files = (path for package in ("agent", "cache", "cli") for path in (source / "warmforge" / package).rglob("*.py"))
    modules = [".".join(path.relative_to(source).with_suffix("").parts) for path in files if path.stem != "__init__"]
    context = multiprocessing.get_context("forkserver")
    # Each child imports the parent's main script, and so pytest.
    context.set_forkserver_preload([*sorted(modules), "pytest", __name__])
    return context


def _run(argv, entry_point, environment, cwd, outputs, network):
    gc.freeze()  # a collection would otherwise copy every page that is shared with the server
    with open(network) as namespace:
        netns.join(namespace.fileno())
    for descriptor, path in outputs.items():
        if path:
            with path.open("a") as file:
                os.dup2(file.fileno(), descriptor)
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    sys.exit(pkgutil.resolve_name(entry_point)())
