"""Prepares fresh namespaces so that Kubernetes changes no file, firewall rule or kernel setting of the machine."""

from pathlib import Path

from sandbox.commands import run
from sandbox.node import cgroups
from sandbox.node.layout import NODE_ADDRESS, StateDir

BRIDGE = "cni0"

# The kubelet rewrites these machine-wide settings unless they already read as it wants.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def isolate(state: StateDir) -> None:
    cgroups.confine([Path(line) for line in state.cgroups_file.read_text().splitlines()])
    _make_network()
    _cover_system_folders(state)
    _cover_sysctls()


def _make_network() -> None:
    commands = (
        "link set lo up",
        f"link add {BRIDGE} address 02:00:00:00:00:01 type bridge",  # or its address would change as pods come and go
        f"addr add {NODE_ADDRESS}/24 dev {BRIDGE}",
        f"link set {BRIDGE} up",
        f"route add default dev {BRIDGE}",  # leads nowhere, but Services need a route
    )
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def _cover_system_folders(state: StateDir) -> None:
    run("mount", "--make-rshared", "/")
    for folder in ("/run", "/var/log"):
        run("mount", "-t", "tmpfs", "tmpfs", folder)
    # The kubelet and CNI have paths under /var/lib compiled in.
    for folder in ("/run/overlay/upper", "/run/overlay/work"):
        Path(folder).mkdir(parents=True)
    options = "lowerdir=/var/lib,upperdir=/run/overlay/upper,workdir=/run/overlay/work"
    run("mount", "-t", "overlay", "-o", options, "overlay", "/var/lib")
    for name in ("kubelet", "cni"):
        (state.path / name).mkdir()
        Path("/var/lib", name).mkdir(exist_ok=True)
        run("mount", "--bind", state.path / name, f"/var/lib/{name}")


def _cover_sysctls() -> None:
    for name, value in _KUBELET_SYSCTLS.items():
        real = Path("/proc/sys", name)
        if real.exists():
            cover = Path(f"/run/sysctl-{real.name}")
            cover.write_text(f"{value}\n")
            run("mount", "--bind", cover, real)
