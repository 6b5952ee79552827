"""A kind, k3d or minikube cluster that the user already runs."""

import ipaddress
import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sandbox import tools
from sandbox.cluster import GPU
from sandbox.commands import SandboxError, run, wait_for

# Names under which container engines and their virtual machines pass connections on to this machine's loopback.
_HOST_NAMES = ("host.docker.internal", "host.containers.internal", "host.minikube.internal", "host.lima.internal")

_PROBE = """
import contextlib, json, socket, sys
for index, address in enumerate(json.loads(sys.argv[1])):
    with contextlib.suppress(OSError), socket.create_connection(address, timeout=3):
        print(index)
        break
"""


class LocalCluster:
    def __init__(self, context: str) -> None:
        """Refuses a context that might name a shared cluster, before any request is sent."""
        self._context = context
        self._loader = _loader(context)
        known = run(_program("kubectl"), "config", "get-contexts", "-o", "name").stdout.split()
        if context not in known:
            raise SandboxError(f"Your kubeconfig has no context {context!r}. It has: {', '.join(known) or 'none'}.")
        server = self.kubectl("config", "view", "--minify", "-o", "jsonpath={.clusters[0].cluster.server}").stdout
        if not _is_local(urlsplit(server).hostname or "", in_virtual_machine=context == "minikube"):
            raise SandboxError(f"Context {context!r} points at {server}, which is not this machine. Name a local one.")

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return run(_program("kubectl"), f"--context={self._context}", *args, input=input, check=check)

    def helm(self, *args: str | Path, input: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        return run(_program("helm"), f"--kube-context={self._context}", *args, input=input, check=check)

    def load_archive(self, archive: Path) -> None:
        run(*self._loader, archive)

    def nodes(self) -> list[dict[str, Any]]:
        nodes: list[dict[str, Any]] = json.loads(self.kubectl("get", "nodes", "-o", "json").stdout)["items"]
        return nodes

    @contextmanager
    def counted_gpu(self) -> Iterator[None]:
        """Make a node report one GPU until the block ends, unless some node already has a GPU."""
        usable = [node for node in self.nodes() if not node["spec"].get("taints")]
        if not usable:
            raise SandboxError(f"No node of {self._context} takes pods. Wait until `kubectl get nodes` says Ready.")
        if any(int(node["status"]["allocatable"].get(GPU, 0)) for node in usable):
            yield
            return

        def set_count(count: str | None) -> None:
            patch = json.dumps({"status": {"capacity": {GPU: count}, "allocatable": {GPU: count}}})
            name = usable[0]["metadata"]["name"]
            self.kubectl("patch", "node", name, "--subresource=status", "--type=merge", "-p", patch)

        set_count("1")
        try:
            yield
        finally:
            set_count(None)

    def route_to_us(self, namespace: str, python_image: str) -> tuple[str, str]:
        """Ask a pod how it reaches this process. Returns the address to listen on, and the host that pods must use."""
        towards_node = self._address_towards_node()
        routes = [*(("127.0.0.1", name) for name in _HOST_NAMES), *((own, own) for own in towards_node)]
        with ExitStack() as stack:
            listeners = [stack.enter_context(socket.create_server((listen_on, 0))) for listen_on, _ in routes]
            targets = [(host, each.getsockname()[1]) for (_, host), each in zip(routes, listeners, strict=True)]
            options = (f"--image={python_image}", "--image-pull-policy=Never", "--restart=Never", "--command")
            self.kubectl("run", "probe", "-n", namespace, *options, "--", "python3", "-c", _PROBE, json.dumps(targets))
            phase = ("get", "pod", "probe", "-n", namespace, "-o", "jsonpath={.status.phase}")
            wait_for("the probe pod to end", lambda: self.kubectl(*phase).stdout in ("Succeeded", "Failed"), interval=1)
        answer = self.kubectl("logs", "probe", "-n", namespace).stdout.strip()
        self.kubectl("delete", "pod", "probe", "-n", namespace)
        if not answer.isdigit():
            raise SandboxError(
                f"Pods cannot reach this machine as any of {', '.join(host for _, host in routes)}. "
                f"Let your firewall accept connections from the cluster's network.\n{answer}"
            )
        return routes[int(answer)]

    def _address_towards_node(self) -> list[str]:
        """On Linux, our own address on the container engine's bridge."""
        for address in self.nodes()[0]["status"]["addresses"]:
            if address["type"] == "InternalIP":
                with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as unsent:
                    unsent.connect((address["address"], 9))  # only looks the route up
                    return [unsent.getsockname()[0]]
        return []


def _loader(context: str) -> tuple[str, ...]:
    """The command that loads an image archive into the cluster."""
    tool, _, name = context.partition("-")
    if tool == "kind" and name:
        return "kind", "load", "image-archive", f"--name={name}"
    if tool == "k3d" and name:
        return "k3d", "image", "import", f"--cluster={name}"
    if context == "minikube":
        return "minikube", "image", "load"
    raise SandboxError(
        f"Context {context!r} does not look like a local cluster, and the demo installs CRDs and edits a node. "
        "Name one of the form kind-NAME, k3d-NAME or minikube."
    )


def _is_local(host: str, in_virtual_machine: bool) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host in _HOST_NAMES
    return address.is_loopback or address.is_unspecified or (in_virtual_machine and address.is_private)


def _program(name: str) -> str | Path:
    return shutil.which(name) or tools.conda_env("clients") / "bin" / name
