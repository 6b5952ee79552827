"""Bazel's settings in a job's containers."""

import re
from pathlib import Path

from warmforge.agent.docker.containers import Json
from warmforge.agent.docker.daemon import Daemon

_BAZELRC = "/etc/bazel.bazelrc"  # the one place that every version reads, whoever the user is
_BAZEL_MARK = "# Added by Warmforge"


def configure(daemon: Daemon, container: Json, folder: Path) -> None:
    """Just before the container starts. `folder` holds what the entrypoint wrote for containers."""
    if container["HostConfig"]["ReadonlyRootfs"]:
        return
    if any(mount["Destination"] in ("/etc", _BAZELRC) for mount in container["Mounts"]):
        return  # the job's own file
    if (existing := daemon.read_file(container["Id"], _BAZELRC)) is not None:
        text = bazelrc(existing.decode(), (folder / "container.bazelrc").read_text(), container["Image"])
        daemon.write_file(container["Id"], _BAZELRC, text.encode())


def bazelrc(existing: str, offered: str, image_id: str) -> str:
    own = existing.partition(f"\n{_BAZEL_MARK}\n")[0]  # a committed container brings an earlier job's lines
    named = {flag for flag in ("--remote_cache", "--repository_cache") if re.search(rf"^\w.*{flag}[= ]", own, re.M)}
    lines = [line for line in offered.splitlines() if line and not any(f"{flag}=" in line for flag in named)]
    if "--remote_cache" not in named:  # Bazel does not hash the compiler, and this goes into every action's key
        lines.append(f"build --remote_default_exec_properties=warmforge-image={image_id}")
    return "\n".join([own, _BAZEL_MARK, *lines, ""])
