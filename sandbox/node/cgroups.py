"""One control group per hierarchy holds all of a cluster, so that removing it leaves nothing behind."""

import ctypes
import os
from pathlib import Path

from sandbox.commands import run, wait_for

_ROOT = Path("/sys/fs/cgroup")
_CLONE_NEWCGROUP = 0x02000000


def _unified() -> bool:
    return (_ROOT / "cgroup.controllers").exists()


def _hierarchies() -> list[tuple[str, str, str]]:
    """The mount point, type and options of each cgroup hierarchy."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return [(at, kind, options) for _, at, kind, options, *_ in mounts if kind.startswith("cgroup") and _under_root(at)]


def _under_root(path: str) -> bool:
    return Path(path).is_relative_to(_ROOT)


def plan(name: str) -> list[Path]:
    """Where the cluster's groups go."""
    if _unified():
        # Version 2 gives no controllers to the children of a group with processes, such as the caller's.
        return [_ROOT / name]
    own = [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    groups = []
    for at, kind, options in _hierarchies():
        wanted = {""} if kind == "cgroup2" else set(options.split(","))
        path = next(path for controllers, path in own if set(controllers.split(",")) <= wanted)
        parent = Path(at + path)  # below the caller, so that its limits apply to pods too
        # A container is shown its own group at the top of each hierarchy.
        groups.append((parent if parent.is_dir() else Path(at)) / name)
    return groups


def confine(groups: list[Path]) -> None:
    """Move this process into `groups` and make them the top of /sys/fs/cgroup. Needs a private mount namespace."""
    for group in groups:
        _create(group)
        (group / "cgroup.procs").write_text("0")
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWCGROUP):
        raise OSError(ctypes.get_errno(), "cannot make a cgroup namespace")

    unified, hierarchies = _unified(), _hierarchies()
    aliases = {path: os.readlink(path) for path in _ROOT.iterdir() if path.is_symlink()}
    run("umount", "--recursive", _ROOT)
    if not unified:
        run("mount", "-t", "tmpfs", "tmpfs", _ROOT)
    for at, kind, options in hierarchies:
        Path(at).mkdir(exist_ok=True)
        run("mount", "-t", kind, "-o", options, kind, at)
    for alias, target in aliases.items():
        alias.symlink_to(target)

    if unified:
        (_ROOT / "daemons").mkdir()
        (_ROOT / "daemons/cgroup.procs").write_text("0")
        controllers = (_ROOT / "cgroup.controllers").read_text().split()
        (_ROOT / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _create(group: Path) -> None:
    group.mkdir()
    # By default, a whole cluster would get no more of a busy machine's CPU than each thread outside it.
    for name, weight in (("cpu.shares", 8192), ("cpu.weight", 800)):
        if (group / name).exists():
            (group / name).write_text(str(weight))
    for name in ("cpuset.cpus", "cpuset.mems"):  # version 1 starts these empty, and then admits no process
        if not _unified() and (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def remove(groups: list[Path]) -> None:
    def removed() -> bool:
        try:
            for group in groups:
                for folder, _, _ in os.walk(group, topdown=False):
                    os.rmdir(folder)
        except OSError:  # busy until its last process has gone
            return False
        return True

    wait_for(f"the processes in {groups[0]} to end" if groups else "nothing", removed, timeout=60, interval=0.05)
