"""The first process of a cluster's namespaces: starts each daemon, and ends the cluster if one of them dies."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from sandbox import oci
from sandbox.commands import SandboxError, run, tail, wait_for
from sandbox.node import credentials, isolation
from sandbox.node.api import Api
from sandbox.node.layout import (
    BUSYBOX_IMAGE,
    CONTAINERD_SOCKET,
    NODE_ADDRESS,
    NODE_NAME,
    POD_NETWORK,
    SERVICE_NETWORK,
    StateDir,
)
from sandbox.node.provisioner import Provisioner

# The daemons are Go programs that mostly wait. With one thread each and rarer garbage collection, they use less CPU.
_GO_SETTINGS = {"GOMAXPROCS": "1", "GOGC": "250"}

# Nothing in the sandbox uses what these controllers manage, and each keeps watches open.
_UNUSED_CONTROLLERS = (
    *(f"certificatesigningrequest-{part}" for part in ("approving", "cleaner", "signing")),
    *("cronjob", "horizontal-pod-autoscaler", "replicationcontroller", "statefulset"),
    *("endpointslice-mirroring", "legacy-serviceaccount-token-cleaner", "resourceclaim"),
    "validatingadmissionpolicy-status",
)

_CONTAINERD_CONFIG = """
version = 2
root = "{state}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  restrict_oom_score_adj = true  # root may lack CAP_SYS_RESOURCE
  disable_apparmor = true
  cni = {{ bin_dir = "{plugins}", conf_dir = "{state}/cni.d" }}
  registry = {{ config_path = "{state}/registries" }}
"""

_COREFILE = """
.:53 {{
  bind {address}
  kubernetes cluster.local {{
    kubeconfig {kubeconfig} {context}
  }}
}}
"""

_POD_NETWORK_CONFIG = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": isolation.BRIDGE,
            "isGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}

_KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The machine's disk may be nearly full, and a collected image could not be pulled again.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"},
}


class Node:
    def __init__(self, state: StateDir, packages: Path) -> None:
        self._state = state
        self._packages = packages
        self._credentials = credentials.write(state)
        self._api = Api(self._credentials)
        self._kubeconfig = f"--kubeconfig={state.kubeconfig}"
        self._daemons: list[tuple[str, subprocess.Popen[bytes]]] = []

    def start(self) -> None:
        self._start_api_server()
        self._start_containerd()
        self._await("the API server", lambda: self._api.read("/readyz"))
        self._start_controllers()
        self._start_node_services()
        Provisioner(self._api, self._state.path / "volumes").start()
        self._await("the node to take pods", self._takes_pods)
        self._state.ready_file.touch()

    def reap_forever(self) -> None:
        """Orphans, such as container shims, become children of this process."""
        while True:
            pid, _ = os.wait()
            for name, daemon in self._daemons:
                if daemon.pid == pid:
                    raise self._died(name)

    def _start(self, program: str, *args: str) -> None:
        with self._state.log(program).open("w") as log:
            daemon = subprocess.Popen([program, *args], stdout=log, stderr=log, env=os.environ | _GO_SETTINGS)
        self._daemons.append((program, daemon))

    def _died(self, program: str) -> SandboxError:
        return SandboxError(f"{program} stopped:\n{tail(self._state.log(program).read_text(), 15)}")

    def _await(self, what: str, probe: Callable[[], object]) -> None:
        def probe_while_alive() -> object:
            for name, daemon in self._daemons:
                if daemon.poll() is not None:
                    raise self._died(name)
            return probe()

        wait_for(what, probe_while_alive, timeout=180)

    def _write(self, name: str, text: str) -> Path:
        path = self._state.path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def _start_api_server(self) -> None:
        self._start("etcd", f"--data-dir={self._state.path}/etcd", "--unsafe-no-fsync")  # the data is never reused
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_ADDRESS}",
            f"--tls-cert-file={self._credentials.certificate}",
            f"--tls-private-key-file={self._credentials.key}",
            f"--token-auth-file={self._credentials.tokens}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--enable-priority-and-fairness=false",  # it costs CPU on every request, and exempts the admin anyway
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._credentials.certificate}",
            f"--service-account-signing-key-file={self._credentials.key}",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_controllers(self) -> None:
        common = (self._kubeconfig, "--leader-elect=false", "--secure-port=0")
        self._start("kube-scheduler", *common)
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers=*,{','.join(f'-{name}-controller' for name in _UNUSED_CONTROLLERS)}",
            f"--root-ca-file={self._credentials.authority}",
            f"--service-account-private-key-file={self._credentials.key}",
            "--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins",
        )

    def _start_containerd(self) -> None:
        self._write("cni.d/pods.conflist", json.dumps(_POD_NETWORK_CONFIG))
        plugins = self._packages / "usr/lib/cni"
        config = _CONTAINERD_CONFIG.format(state=self._state.path, pause=BUSYBOX_IMAGE, plugins=plugins)
        self._start("containerd", f"--config={self._write('containerd.toml', config)}")
        self._await("containerd", lambda: Path(CONTAINERD_SOCKET).exists())
        oci.pipe_archive([self._busybox_image()], ["ctr", "--namespace=k8s.io", "images", "import", "-"])

    def _busybox_image(self) -> oci.Image:
        """Holds each pod's namespaces open, and serves tests as a small image."""
        root = self._state.path / "busybox"
        (root / "bin").mkdir(parents=True)
        shutil.copy(self._packages / "usr/bin/busybox", root / "bin")
        for applet in set(run(root / "bin/busybox", "--list").stdout.split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        layer = oci.pack_layer(root, self._state.path / "busybox.tar")
        # A first process ignores SIGTERM unless it has a handler, which would delay every pod's deletion.
        pause = ["/bin/sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]
        return oci.Image(BUSYBOX_IMAGE, [layer], {"Env": ["PATH=/bin"], "Cmd": pause})

    def _start_node_services(self) -> None:
        common = (self._kubeconfig, f"--hostname-override={NODE_NAME}")
        config = self._write("kubelet.json", json.dumps(_KUBELET_CONFIG))
        self._start("kubelet", *common, f"--config={config}", f"--node-ip={NODE_ADDRESS}")
        self._start(
            "kube-proxy",
            *common,
            f"--cluster-cidr={POD_NETWORK}",
            f"--bind-address={NODE_ADDRESS}",
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
        )
        corefile = _COREFILE.format(
            address=NODE_ADDRESS, kubeconfig=self._state.kubeconfig, context=credentials.CONTEXT
        )
        self._start("coredns", "-conf", str(self._write("Corefile", corefile)))

    def _takes_pods(self) -> bool:
        node = json.loads(self._api.read(f"/api/v1/nodes/{NODE_NAME}") or "{}")
        ready = any(
            (condition["type"], condition["status"]) == ("Ready", "True")
            for condition in node.get("status", {}).get("conditions", [])
        )
        needed = ("serviceaccounts/default", "configmaps/kube-root-ca.crt")
        return (
            ready
            and not node["spec"].get("taints")
            and all(self._api.read(f"/api/v1/namespaces/default/{name}") for name in needed)
        )


def _choose_iptables(state: StateDir, packages: Path) -> None:
    """Create the `iptables` links that installing the package would have made, for this kernel's backend."""
    folder = state.path / "bin"
    folder.mkdir()
    has_nftables = run(packages / "usr/sbin/iptables-nft", "--list", check=False).returncode == 0
    program = packages / f"usr/sbin/xtables-{'nft' if has_nftables else 'legacy'}-multi"
    for family in ("iptables", "ip6tables"):
        for verb in ("", "-save", "-restore"):
            (folder / f"{family}{verb}").symlink_to(program)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def main(state: StateDir, packages: Path) -> None:
    os.umask(0o022)
    try:
        isolation.isolate(state)
        _choose_iptables(state, packages)
        node = Node(state, packages)
        node.start()
        node.reap_forever()
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(StateDir(Path(sys.argv[1])), Path(sys.argv[2]))
