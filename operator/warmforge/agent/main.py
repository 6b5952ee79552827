"""The `warmforge-agent` command."""

import os
import signal
import sys

from warmforge.agent import install
from warmforge.agent.settings import AgentSettings

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def main() -> None:
    # Blocked until the event loop has handlers. Process 1 drops a signal that it does not handle, and the pod would
    # then keep its GPU for the whole grace period.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        settings = AgentSettings(os.environ)
    except KeyError as missing:
        sys.exit(f"{missing.args[0]} is not set. The agent runs in a runner pod, which the operator creates.")
    install.install_scripts(settings)

    # Imported late, so that the job's container can check its image meanwhile.
    from warmforge.agent import service

    service.run(settings, STOP_SIGNALS)
