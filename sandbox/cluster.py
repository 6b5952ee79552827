"""Starting the sandbox's cluster and working with it."""

import fcntl
import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO

from sandbox import REPOSITORY, debian, netns, oci, privileges, tools
from sandbox.commands import SandboxError, run, tail, wait_for
from sandbox.node.layout import BUSYBOX_IMAGE, CONTAINERD_SOCKET, NODE_ADDRESS, NODE_NAME, StateDir
from sandbox.node.supervisor import remove_remains
from sandbox.store import cache_home, locked

ATTACH_VARIABLE = "WARMFORGE_SANDBOX"
GPU = "nvidia.com/gpu"


class Cluster:
    """A running cluster. Its methods work from any network; any other client must run within `inside()`."""

    host_address = NODE_ADDRESS  # where pods reach a server that was opened inside
    node_name = NODE_NAME
    busybox_image = BUSYBOX_IMAGE

    def __init__(self, state: StateDir, network: int, is_ours: bool) -> None:
        self.is_ours = is_ours  # False for a cluster that was attached to, which outlives the caller
        self.directory = state.path
        self.kubeconfig = state.kubeconfig
        self._network = network
        self._programs = tools.conda_env("kubernetes") / "bin"
        socket = f"/proc/{state.pid_file.read_text()}/root{CONTAINERD_SOCKET}"
        self._ctr = [str(tools.debian_root("node") / "usr/bin/ctr"), f"--address={socket}", "--namespace=k8s.io"]

    @property
    def env(self) -> dict[str, str]:
        """The whole environment for a subprocess that uses this cluster."""
        return {
            **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
            "PATH": f"{self._programs}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
        }

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        with self.inside():
            return run("kubectl", *args, input=input, env=self.env, check=check)

    def helm(self, *args: str | Path, input: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        with self.inside():
            return run("helm", *args, input=input, env=self.env, check=check)

    def set_gpus(self, count: int) -> None:
        """Set how many GPUs the node reports to the scheduler and the kubelet. There are no real devices."""
        if count < 0:
            raise SandboxError(f"A node cannot have {count} GPUs. Give 0 or more.")
        patch = {"status": {"capacity": {GPU: str(count)}, "allocatable": {GPU: str(count)}}}
        self.kubectl("patch", "node", NODE_NAME, "--subresource=status", "--type=merge", "-p", json.dumps(patch))

    def load_image(self, *images: oci.Image) -> None:
        oci.pipe_archive(images, [*self._ctr, "images", "import", "-"])

    def load_archive(self, archive: Path) -> None:
        """Load an image archive in the format of `docker save`."""
        run(*self._ctr, "images", "import", archive)

    @contextmanager
    def pulling_from(self, address: str, *hosts: str) -> Iterator[None]:
        """Has the node pull the images of these hosts, such as docker.io, from the sandbox's registry at `address`."""
        files = [self.directory / "registries" / host / "hosts.toml" for host in hosts]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            # containerd ignores a file that has no host table.
            file.write_text(f'server = "http://{address}"\n[host."http://{address}"]\n')
        try:
            yield
        finally:
            for file in files:
                file.unlink()

    def image_names(self) -> set[str]:
        return set(run(*self._ctr, "images", "list", "--quiet").stdout.split())

    def inside(self) -> AbstractContextManager[None]:
        """Put the calling thread on the cluster's network, which has a loopback of its own and no route out."""
        return netns.joined(self._network)

    def outside(self) -> AbstractContextManager[None]:
        """Put the calling thread on the machine's network, for downloads."""
        return netns.machine_network()

    def join(self) -> None:
        """Like `inside`, until `netns.join_machine`."""
        netns.join(self._network)


@contextmanager
def running() -> Iterator[Cluster]:
    """Start a cluster, or attach to the one that $WARMFORGE_SANDBOX names, and put the calling thread inside."""
    privileges.require_linux()
    if os.geteuid() != 0:
        raise SandboxError("A cluster needs root. Call `sandbox.privileges.become_root()` first, or use sudo.")
    with ExitStack() as stack:
        existing = os.environ.get(ATTACH_VARIABLE)
        state = _attached(Path(existing)) if existing else stack.enter_context(_started())
        network = os.open(f"/proc/{state.pid_file.read_text()}/ns/net", os.O_RDONLY)
        stack.callback(os.close, network)
        cluster = Cluster(state, network, is_ours=not existing)
        stack.enter_context(cluster.inside())
        yield cluster


def _attached(path: Path) -> StateDir:
    state = StateDir(path.resolve())
    if not (state.ready_file.exists() and _has_owner(state) and _is_alive(state)):
        raise SandboxError(
            f"No cluster is running in {path}. Start one with `python -m sandbox up`, or unset {ATTACH_VARIABLE}."
        )
    return state


@contextmanager
def _started() -> Iterator[StateDir]:
    with ThreadPoolExecutor() as pool:
        fetches = pool.submit(tools.conda_env, "kubernetes"), pool.submit(tools.debian_root, "node")
    kubernetes, packages = (fetch.result() for fetch in fetches)
    env = {name: value for name, value in debian.environment(packages).items() if not name.lower().endswith("_proxy")}
    env["PATH"] = f"{kubernetes}/bin:{env['PATH']}"

    state, lock = _new_state_dir()
    with lock, state.log("init").open("w") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-m", "sandbox.node.supervisor", state.path, packages],
            cwd=REPOSITORY,
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,  # out of reach of Ctrl-C, so that it always gets to clean up
        )

        def ready() -> bool:
            if supervisor.poll() is not None or not _is_alive(state):
                raise SandboxError(f"The cluster did not start:\n{tail(state.log('init').read_text())}")
            return state.ready_file.exists()

        try:
            wait_for("the cluster to start", ready, timeout=400, interval=0.1)
            yield state
        finally:
            supervisor.communicate()
            remove_remains(state)  # in case the supervisor was killed


def _new_state_dir() -> tuple[StateDir, IO[str]]:
    """Make and lock a new cluster's folder. Also removes the folders of clusters that died without cleaning up."""
    clusters = cache_home() / "clusters"
    with locked("clusters"):
        clusters.mkdir(exist_ok=True)
        for old in map(StateDir, clusters.iterdir()):
            if not _has_owner(old):
                remove_remains(old)
        state = StateDir(clusters / secrets.token_hex(4))
        state.path.mkdir(mode=0o700)
        lock = state.lock_file.open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
    return state, lock


def _has_owner(state: StateDir) -> bool:
    try:
        with state.lock_file.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _is_alive(state: StateDir) -> bool:
    """Whether the cluster's first process still runs. Also true while the cluster has not yet recorded its PID."""
    pid = state.pid_file.read_text() if state.pid_file.exists() else ""
    return not pid or Path(f"/proc/{pid}/ns/net").exists()
