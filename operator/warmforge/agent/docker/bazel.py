"""Points Bazel in a job's containers at the cache.

As in the pod (scripts/bazel.sh), an rc file imports a named pipe, and bazel/answer.sh writes the options into the pipe.
Here the rc file is the container's /etc/bazel.bazelrc, and the proxy runs the script with `docker exec`.
"""

import asyncio
import contextlib
import os
import re
import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

from warmforge.agent.docker.daemon import DockerDaemon
from warmforge.agent.docker.variables import Json
from warmforge.protocol import pod
from warmforge.tasks import start_task

_BAZELRC = "/etc/bazel.bazelrc"  # the one place that every version reads, whoever the user is
_BAZEL_MARK = "# Added by Warmforge"
_PIPES = Path(pod.DIRECTORIES_DIR, "bazel")  # a folder for each container; every container mounts this volume
_POLL_SECONDS = 0.05
_SWEEP_SECONDS = 60
_ANSWER_SECONDS = 600


def configure(daemon: DockerDaemon, container: Json, folder: Path) -> None:
    """Adds our lines to the rc file of a container that is about to start. `folder` has the entrypoint's files."""
    if container["HostConfig"]["ReadonlyRootfs"]:
        return
    if any(mount["Destination"] in ("/etc", _BAZELRC) for mount in container["Mounts"]):
        return  # the job has mounted its own rc file
    if (existing := daemon.read_file(container["Id"], _BAZELRC)) is not None:
        pipe = _PIPES / container["Id"] / "rc"
        pipe.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(pipe, 0o644)
        text = bazelrc(existing.decode(), (folder / "container.bazelrc").read_text(), pipe)
        daemon.write_file(container["Id"], _BAZELRC, text.encode())


def bazelrc(existing: str, offered: str, pipe: Path) -> str:
    own = existing.partition(f"\n{_BAZEL_MARK}\n")[0]  # a committed container brings an earlier job's lines
    lines = [] if re.search(r"^\w.*--repository_cache[= ]", own, re.M) else offered.splitlines()
    return "\n".join([own, _BAZEL_MARK, *lines, f"try-import {pipe}", ""])


async def answer_builds(daemon: DockerDaemon) -> None:
    """Answers each Bazel that opens a pipe. Polls, because a blocking open would take a thread for each container."""
    swept = time.monotonic()
    while True:
        _answer_readers(daemon)
        if time.monotonic() - swept > _SWEEP_SECONDS:
            swept = time.monotonic()
            with contextlib.suppress(Exception):
                await asyncio.to_thread(_remove_unused, daemon)
        await asyncio.sleep(_POLL_SECONDS)


def _answer_readers(daemon: DockerDaemon) -> None:
    with contextlib.suppress(OSError):
        for pipe in _PIPES.glob("*/rc"):
            with contextlib.suppress(OSError):  # the open fails unless the pipe has a reader
                start_task(_answer(daemon, *_take(pipe)))


def _take(pipe: Path) -> tuple[int, Path]:
    """Opens the pipe for writing, renames it, and puts a new pipe in its place for the next reader."""
    writer = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    taken = pipe.with_name(f"pipe{time.monotonic_ns()}")
    try:
        taken.hardlink_to(pipe)
        os.mkfifo(fresh := taken.with_suffix(".next"), 0o644)
        fresh.replace(pipe)
    except OSError:
        os.close(writer)
        raise
    return writer, taken


async def _answer(daemon: DockerDaemon, writer: int, pipe: Path) -> None:
    try:
        os.write(writer, await asyncio.to_thread(_run_script, daemon, pipe))
    except Exception as error:
        print(f"Bazel gets no settings in container {pipe.parent.name}: {error!r}", file=sys.stderr)
    finally:
        os.close(writer)
    await asyncio.sleep(1)
    _release(pipe)


def _release(pipe: Path) -> None:
    """Removes the pipe, after unblocking any reader that looked it up before the rename and opened it afterwards."""
    with contextlib.suppress(OSError):
        os.close(os.open(pipe, os.O_RDWR | os.O_NOFOLLOW))
        pipe.unlink()


def _run_script(daemon: DockerDaemon, pipe: Path) -> bytes:
    container = daemon.inspect("containers", pipe.parent.name)
    if container is None:
        return b""
    created = f"{datetime.fromisoformat(container['Created']).timestamp():.6f}"
    script = [f"{pod.TOOLS_DIR}/bazel/answer.sh", str(pipe), str(pipe.parent), created, container["Image"]]
    # The script must run as Bazel's user to read Bazel's entry in /proc. That user is unknown, so each is tried.
    users = _run(daemon, container, "0", ["-c", "stat -c %u:%g /proc/[0-9]* | sort -u"]) or b""
    answers = (_run(daemon, container, user, script) for user in users.decode().split())
    return next((answer for answer in answers if answer is not None), b"")


def _run(daemon: DockerDaemon, container: Json, user: str, arguments: list[str]) -> bytes | None:
    settings = {"Cmd": ["bash", *arguments], "User": user, "WorkingDir": "/", "Env": ["BASH_ENV="]}
    return daemon.run(container["Id"], settings, _ANSWER_SECONDS)


def _remove_unused(daemon: DockerDaemon) -> None:
    for folder in _PIPES.iterdir():
        if daemon.inspect("containers", folder.name) is None:
            shutil.rmtree(folder)
