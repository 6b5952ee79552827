"""The images that jobs run in: one like the official runner image, and one with compilers."""

import shutil
from pathlib import Path

from sandbox import REPOSITORY, actions_runner, oci, tools
from sandbox.images import layers
from sandbox.store import content_hash

TOOLCHAIN_MOUNT = "/opt/toolchain"
CUDA_MOUNT = "/opt/cuda"

_RUNNER_UID = 1001
_CMAKE = "cmake==3.31.6"  # Debian's would bring ICU, whose absence is part of what the toolchain image tests

# conda's own launcher keeps outputs in the prefix, which pods share. Its unpacked install base has to be used in place,
# since the programs there find their libraries by relative path. Builds this small never repay the optimizing compiler.
_BAZEL = f"""#!/bin/sh
export JAVA_HOME={TOOLCHAIN_MOUNT}/lib/jvm
[ "$*" != --version ] || exec {TOOLCHAIN_MOUNT}/bin/bazel-real --version
exec {TOOLCHAIN_MOUNT}/bin/bazel-real --output_user_root="/tmp/bazel-$(id -u)" \\
  --install_base="$(echo {TOOLCHAIN_MOUNT}/share/bazel/install/*)" \\
  --host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-XX:+UseSerialGC "$@"
"""


def runner_image() -> oci.Image:
    def add_user(root: Path) -> None:
        layers.write(root / "etc/passwd", f"{layers.USERS}runner:x:{_RUNNER_UID}:{_RUNNER_UID}::/home/runner:/bin/sh\n")
        layers.write(root / "etc/group", f"{layers.GROUPS}runner:x:{_RUNNER_UID}:\ndocker:x:123:runner\n")

    def add_home(root: Path) -> None:
        (root / "home/runner").mkdir(parents=True)
        actions_runner.install(root / "home/runner")
        (root / "home/runner").chmod(0o777)

    source = [
        content_hash(REPOSITORY, ["sandbox/actions_runner.py"]),
        *(tools.CONDA_SETS[name] for name in ("runner", "nodejs")),
    ]
    home = layers.layer("runner-home", source, add_home, owner=_RUNNER_UID, top="home/runner")
    icu = layers.layer("icu", None, lambda root: layers.add_packages(["libicu-dev"], root, without=r"(?!libicu\d).*"))
    return layers.image(
        "actions-runner",
        [layers.system(), layers.roots(), layers.git(), icu, layers.layer("runner-user", None, add_user), home],
        User="runner",
        WorkingDir="/home/runner",
        Env=[f"PATH={layers.PATH}", *(f"{name}={value}" for name, value in actions_runner.IMAGE_ENVIRONMENT.items())],
    )


def toolchain_image() -> oci.Image:
    """Like a CUDA image, it runs as root and has neither sccache nor ICU."""

    def fill(root: Path) -> None:
        layers.add_packages(["g++", "googletest", "make", "ninja-build"], root)
        add_cmake(root)
        add_bazel(root)
        for link, target in {"cc": "gcc", "c++": "g++", "ccache": f"{TOOLCHAIN_MOUNT}/bin/ccache"}.items():
            (root / "usr/bin" / link).symlink_to(target)

    compilers = layers.layer("compilers", None, fill)
    return layers.image(
        "toolchain",
        [layers.system(), layers.roots(), layers.git(), compilers],
        Env=[f"PATH={CUDA_MOUNT}/bin:{layers.PATH}"],
    )


def add_cmake(root: Path) -> None:
    cmake = tools.unpacked_wheel(_CMAKE) / "cmake/data"
    shutil.copytree(cmake, root / "usr/local", ignore=shutil.ignore_patterns("cpack", "doc", "Help"))


def add_bazel(root: Path) -> None:
    """All but Bazel itself, which is mounted."""
    layers.write(root / "usr/local/bin/bazel", _BAZEL, 0o755)
    rc = tools.write_bazel_stubs(root / "opt/bazel", seen_at=Path("/opt/bazel"))
    layers.write(root / "etc/bazel.bazelrc", rc.read_text())
