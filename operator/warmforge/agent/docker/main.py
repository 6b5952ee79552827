"""The `warmforge-docker-proxy` command."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import sys
from functools import partial
from pathlib import Path

from warmforge.agent.docker.bazel import answer_builds
from warmforge.agent.docker.daemon import DockerDaemon
from warmforge.agent.docker.editor import RequestEditor
from warmforge.agent.docker.oom import report_first_kill
from warmforge.agent.docker.pulls.classic_builds import ClassicBuilds
from warmforge.agent.docker.pulls.listener import PullProxy
from warmforge.agent.docker.relay import Prepare, relay
from warmforge.protocol import pod
from warmforge.tasks import serve_unix, start_task


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # process 1 ignores any signal that it does not handle
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each client takes two descriptors
    asyncio.run(_serve(Path(pod.DOCKER_DIR)))


async def _serve(folder: Path) -> None:
    daemon = DockerDaemon(pod.DAEMON_SOCKET, folder)
    editor = RequestEditor(daemon, folder, has_gpus=bool(os.environ.get(pod.ENV_JOB_GPUS)))
    os.umask(0)  # for any user of a container that mounts the socket
    prepare = _keep_layers(daemon, folder)
    (folder / "docker.sock").unlink(missing_ok=True)  # from before a restart
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(folder / "docker.sock"))
    server = await serve_unix(partial(relay, pod.DAEMON_SOCKET, editor, prepare=prepare), listener)
    witnesses = (folder / pod.OUT_OF_MEMORY, Path("/dev/termination-log"))  # for the job's log, and for the operator
    # A failure of these tasks must not end the proxy: a `docker exec` that is cut off exits 0, and the step would pass.
    for duty in (report_first_kill(pod.DAEMON_SOCKET, witnesses), answer_builds(daemon)):
        start_task(duty)
    await server.serve_forever()


def _keep_layers(daemon: DockerDaemon, folder: Path) -> Prepare | None:
    """Tells scripts/docker-daemon.sh, which waits for it, the port to pull through. Without one, pulls are plain."""
    port, prepare, keeps_builds = "", None, bool(os.environ.get(pod.ENV_KEEP_BUILDS))
    try:
        proxy = PullProxy(Path(pod.LAYERS_DIR), folder, daemon.info, keeps_builds=keeps_builds)
        (folder / "authority").mkdir(exist_ok=True)
        (folder / "authority/warmforge.crt").write_bytes(proxy.authority.certificate)
        start_task(proxy.serve(socket.create_server(("127.0.0.1", pod.PULL_PORT), backlog=socket.SOMAXCONN)))
        port = str(pod.PULL_PORT)
        if keeps_builds:
            prepare = ClassicBuilds(pod.DAEMON_SOCKET, proxy.blobs, proxy.totals, folder / "unsaved-builds").before
    except Exception as error:
        print(f"Image layers are not kept: {error!r}", file=sys.stderr)
    with contextlib.suppress(OSError):
        (folder / "pull-port").write_text(f"{port}\n")
    return prepare
