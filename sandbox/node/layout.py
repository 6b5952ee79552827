"""Addresses, names and files that the inside and the outside of a cluster agree on."""

from dataclasses import dataclass
from pathlib import Path

NODE_NAME = "node-1"
NODE_ADDRESS = "10.250.0.1"
POD_NETWORK = "10.250.0.0/24"
SERVICE_NETWORK = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
API_URL = f"https://{NODE_ADDRESS}:6443"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
BUSYBOX_IMAGE = "localhost/busybox:sandbox"
STORAGE_CLASS = "local"


@dataclass(frozen=True)
class StateDir:
    path: Path

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def pid_file(self) -> Path:
        """Names a process in the cluster's network and mount namespaces."""
        return self.path / "pid"

    @property
    def ready_file(self) -> Path:
        return self.path / "ready"

    @property
    def lock_file(self) -> Path:
        """Locked while the cluster's owner or supervisor lives. Either of them removes the cluster at the end."""
        return self.path / "lock"

    @property
    def cgroups_file(self) -> Path:
        return self.path / "cgroups"

    def log(self, program: str) -> Path:
        return self.path / f"{program}.log"
