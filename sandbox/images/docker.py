"""The images of Docker pools: the daemon's, and those that jobs pull. Only the tests of such pools build them."""

import shutil
from collections.abc import Callable
from pathlib import Path

from sandbox import debian, oci, tools
from sandbox.cluster import Cluster
from sandbox.commands import run
from sandbox.images import jobs, layers
from sandbox.store import content_hash

# Debian's dependencies for these include Perl and the user database's tools, which only install scripts use.
_DAEMON_PACKAGES = (
    *("docker.io", "containerd", "runc", "tini", "iptables", "iproute2", "mount", "libmount1", "libblkid1"),
    *("libcap2", "libdevmapper1.02.1", "libgcrypt20", "libgpg-error0", "liblz4-1", "libseccomp2", "libsystemd0"),
    *("libudev1", "libip4tc2", "libip6tc2", "libmnl0", "libnetfilter-conntrack3", "libnfnetlink0", "libnftnl11"),
    *("libxtables12", "libbpf1", "libelf1", "libbsd0"),
)
_BUILD_PACKAGES = (
    *("bash", "ccache", "coreutils", "dash", "findutils", "gcc", "grep", "libc-bin", "libc6-dev", "make", "mawk"),
    *("gzip", "ninja-build", "sed", "tar"),
)

# Every pod pulls and unpacks the build image, so it loses what compiling C does not need: more than half.
_UNUSED = (
    *("usr/bin/*lto-dump*", "usr/bin/*gold", "usr/bin/*dwp", "usr/bin/*gp-*", "usr/bin/*gprof*", "usr/bin/dpkg*"),
    *("usr/lib/gcc/*/*/lto1", "usr/lib/gcc/*/*/lib?*san*", "usr/lib/gcc/*/*/include/*intrin.h", "usr/lib/*/gconv"),
    *("usr/lib/*/lib?*san.so*", "usr/lib/*/*gprofng*", "usr/lib/*/libc.a", "usr/lib/*/libm*.a", "usr/lib/*/libkrb5*"),
    *("usr/lib/*/libcrypto*", "usr/lib/*/libssl*", "usr/local/bin/ctest", "usr/local/bin/ccmake"),
)

# dockerd raises these machine-wide limits unless they already read as it wants.
_DOCKERD = """#!/bin/sh
echo 25000000 >/run/key-limit
for limit in /proc/sys/kernel/keys/root_max*; do [ ! -e "$limit" ] || mount --bind /run/key-limit "$limit"; done
exec /usr/sbin/dockerd "$@"
"""

# With a program of this name, dockerd accepts `--gpus` and runs it before such a container starts. NVIDIA's adds
# the devices, libraries and tools. This one adds the only part that the sandbox has.
_GPU_HOOK = """#!/usr/bin/python3 -IS
import json, shutil, sys
with open(json.load(sys.stdin)["bundle"] + "/config.json") as config:
    shutil.copy("/usr/bin/nvidia-smi", json.load(config)["root"]["path"] + "/usr/bin")
"""


def _layer(name: str, fill: Callable[[Path], None], key: object = None) -> oci.Layer:
    return layers.layer(name, [key, content_hash(Path(__file__).parent, ["docker.py"])], fill)


def load_daemon(cluster: Cluster) -> str:
    """Give the node an image with Debian's dockerd and client, and return its name."""
    image = daemon_image((cluster.directory / "bin/iptables").readlink().name)
    if image.name not in cluster.image_names():
        cluster.load_image(image)
    return image.name


def daemon_image(iptables: str) -> oci.Image:
    """`iptables` names the program of the kind that this kernel has."""

    def fill(root: Path) -> None:
        debian.unpack(_DAEMON_PACKAGES, root)
        for unused in ("ctr", "containerd-shim", "containerd-shim-runc-v1"):
            (root / "usr/bin" / unused).unlink(missing_ok=True)
        for name in ("iptables", "iptables-save", "iptables-restore", "ip6tables"):
            (root / "usr/sbin" / name).symlink_to(iptables)
        layers.write(root / "usr/local/bin/dockerd", _DOCKERD, 0o755)
        layers.write(root / "usr/bin/nvidia-container-runtime-hook", _GPU_HOOK, 0o755)

    return layers.image("docker", [layers.system(), _layer("docker", fill, iptables)], Env=[f"PATH={layers.PATH}"])


def small_image(*variables: str, command: str = "sh") -> oci.Image:
    """BusyBox and the C library, for containers that compile nothing."""

    def fill(root: Path) -> None:
        debian.unpack(["libc6"], root)
        shutil.rmtree(root / debian.LIBRARIES / "gconv", ignore_errors=True)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        shutil.copy(tools.debian_root("node") / "usr/bin/busybox", root / "bin")
        for applet in set(run(root / "bin/busybox", "--list").stdout.split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        layers.write(root / "etc/passwd", layers.USERS)

    return layers.image(
        "small", [_layer("busybox", fill)], Env=[f"PATH={layers.PATH}", *variables], Cmd=command.split()
    )


def build_image(*variables: str) -> oci.Image:
    """gcc for C, make, CMake, Ninja, ccache and the user `jenkins`. Bazel works once the toolchain set is mounted."""

    def fill(root: Path) -> None:
        debian.unpack(debian.resolve(_BUILD_PACKAGES, for_machine=False), root)
        jobs.add_cmake(root)
        jobs.add_bazel(root)
        for path in [path for pattern in _UNUSED for path in root.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for link, target in {"cc": "gcc", "awk": "mawk"}.items():
            (root / "usr/bin" / link).symlink_to(target)
        (root / debian.LIBRARIES / "libstdc++.so").symlink_to("libstdc++.so.6")  # Bazel links C with it too
        layers.write(root / "etc/passwd", f"{layers.USERS}jenkins:x:1000:1000::/var/lib/jenkins:/bin/bash\n")
        layers.write(root / "etc/group", f"{layers.GROUPS}jenkins:x:1000:\n")

    return layers.image("build", [_layer("c-compiler", fill)], Env=[f"PATH={layers.PATH}", *variables], Cmd=["bash"])
