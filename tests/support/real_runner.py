"""GitHub's runner as a process on this machine, outside any pod."""

import contextlib
import os
import signal
import subprocess

from sandbox import actions_runner
from sandbox.github import tls

install = actions_runner.install


def environment():
    """What a runner on this machine needs, besides a PATH, to reach the stand-in GitHub."""
    return {"SSL_CERT_FILE": str(tls.authority_file()), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}


@contextlib.contextmanager
def started(home, jit_config, **variables):
    """Lays the runner out in `home` and starts run.sh, as the official image would. Its output is in runner.log."""
    install(home)
    given = {"PATH": "/usr/bin:/bin", "HOME": str(home), "RUNNER_ALLOW_RUNASROOT": "1", "RUNNER_MANUALLY_TRAP_SIG": "1"}
    given |= environment() | {"ACTIONS_RUNNER_INPUT_JITCONFIG": jit_config} | variables
    with (home / "runner.log").open("w") as log:
        process = subprocess.Popen([home / "run.sh"], env=given, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.kill(process.pid, signal.SIGTERM)
        process.wait(60)
