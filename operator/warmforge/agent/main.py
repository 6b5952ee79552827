"""The `warmforge-agent` command."""

import os
import signal
import sys

from warmforge.agent import install
from warmforge.agent.settings import AgentSettings

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def main() -> None:
    # Held back until the event loop can take them: process 1 would lose them, and keep the GPU for the grace period.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        settings = AgentSettings(os.environ)
    except KeyError as missing:
        sys.exit(f"{missing.args[0]} is not set. The agent runs in a runner pod, which the operator creates.")
    install.install_scripts(settings)

    # Imported late, so that the job's container can check its image meanwhile.
    from warmforge.agent import service

    service.run(settings, STOP_SIGNALS)
