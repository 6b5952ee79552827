"""Image layers made from the machine's apt sources."""

import os
import re
import shutil
import ssl
import sys
from ast import literal_eval
from collections.abc import Callable, Sequence
from pathlib import Path

from sandbox import debian, oci
from sandbox.commands import SandboxError, run
from sandbox.github import tls
from sandbox.store import cached, content_hash, digest

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USERS = "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
GROUPS = "root:x:0:\nnogroup:x:65534:\n"

_SYSTEM_PACKAGES = (
    *("base-files", "bash", "coreutils", "dash", "diffutils", "findutils", "grep", "gzip", "libc-bin", "libstdc++6"),
    *("mawk", "netbase", "python3", "sed", "tar"),
)
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy", "timeout")
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def layer(name: str, key: object, fill: Callable[[Path], None], owner: int = 0, top: str = ".") -> oci.Layer:
    """Pack the folder `top` of the tree that `fill` writes. Changing this package's code makes it anew."""

    def build(folder: Path) -> None:
        (folder / "root").mkdir()
        fill(folder / "root")
        run("chmod", "-R", "a+rX", folder / "root")  # whatever the caller's umask
        oci.pack_layer(folder / "root", folder / "layer.tar", [top], owner)
        shutil.rmtree(folder / "root")

    recipe = content_hash(Path(__file__).parent, ["layers.py", "jobs.py"])
    return oci.Layer.at(cached(f"layer-{name}", [key, debian.release(), recipe], build) / "layer.tar")


def image(repository: str, layers: Sequence[oci.Layer], **config: object) -> oci.Image:
    """Tagged by content, so that a node never runs a stale one."""
    return oci.Image(f"localhost/{repository}:{digest([each.sha256 for each in layers], config)}", layers, config)


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def add_packages(packages: Sequence[str], root: Path, without: str = "") -> None:
    """Unpack what `packages` add to the system layer, but for those whose whole name matches the pattern `without`."""
    below = debian.resolve(_SYSTEM_PACKAGES, for_machine=False)
    added = debian.resolve([*_SYSTEM_PACKAGES, *packages], for_machine=False) - below
    debian.unpack([name for name in added if not re.fullmatch(without, name)], root)


def system() -> oci.Layer:
    """A shell, the usual small tools and Python. What their install scripts would do is done here, in far less time."""

    def fill(root: Path) -> None:
        debian.unpack(debian.resolve(_SYSTEM_PACKAGES, for_machine=False), root)
        write(root / "etc/passwd", USERS)
        write(root / "etc/group", GROUPS)
        for folder in ("usr/local/bin", "usr/local/lib", "opt"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for link, target in {"awk": "mawk", "which": "which.debianutils"}.items():
            if (root / "usr/bin" / target).exists():
                (root / "usr/bin" / link).symlink_to(target)
        for marker in root.glob("usr/lib/python3*/EXTERNALLY-MANAGED"):  # official Python images have none
            marker.unlink()
        env = {"PATH": PATH}
        run("chroot", root, "ldconfig", env=env)
        run("chroot", root, "sh", "-c", "python3 -m compileall -q /usr/lib/python3.*", env=env)

    return layer("system", None, fill)


def git() -> oci.Layer:
    return layer("git", None, lambda root: add_packages(["git"], root, without=".*perl.*|git-man"))


def roots() -> oci.Layer:
    """CA roots, where Debian keeps them. The only one is the stand-in GitHub's."""
    authority = tls.authority_file().read_text()

    def fill(root: Path) -> None:
        write(root / _CA_BUNDLE.lstrip("/"), authority)
        (root / "usr/lib/ssl").mkdir(parents=True)
        (root / "usr/lib/ssl/cert.pem").symlink_to(_CA_BUNDLE)
        (root / "usr/lib/ssl/certs").symlink_to(Path(_CA_BUNDLE).parent)

    return layer("roots", authority, fill)


def pip() -> oci.Layer:
    """pip, with this machine's certificates and index, so that it works behind the same mirrors and proxies."""
    settings, certificates = _machine_pip_settings(), _machine_certificates()

    def fill(root: Path) -> None:
        add_packages(["python3-pip"], root)
        write(root / _CA_BUNDLE.lstrip("/"), certificates)
        lines = [f"{name} = {value}" for name, value in {**settings, "cert": _CA_BUNDLE}.items()]
        write(root / "etc/pip.conf", "\n".join(["[global]", *lines, ""]))

    return layer("pip", [settings, certificates], fill)


def _machine_pip_settings() -> dict[str, str]:
    settings = {}
    lines = run(sys.executable, "-m", "pip", "config", "list").stdout.splitlines()
    for line in sorted(lines, key=lambda line: line.startswith(":env:")):  # the environment wins
        key, _, value = line.partition("=")
        name = key.rpartition(".")[2]
        reachable = [word for word in literal_eval(value).split() if not word.startswith(("file:", "/"))]
        if name in _PIP_SETTINGS and reachable:
            settings[name] = " ".join(reachable)
    return settings


def _machine_certificates() -> str:
    named = (os.environ.get("PIP_CERT"), os.environ.get("REQUESTS_CA_BUNDLE"), ssl.get_default_verify_paths().cafile)
    for path in (*named, _CA_BUNDLE):
        if path and Path(path).is_file():
            return Path(path).read_text()
    raise SandboxError("This machine has no CA bundle. Install ca-certificates, or name a bundle in PIP_CERT.")
