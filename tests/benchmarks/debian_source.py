"""The source of a Debian package, from the mirror that this machine's apt uses."""

import platform
import tempfile
from pathlib import Path

from sandbox import debian
from sandbox.commands import SandboxError, run
from sandbox.store import cached

# Turns off this machine's apt hooks, which would change the system's own package lists and archives.
_APT_CONFIG = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::Etc::sourcelist "{home}/sources.list";
Dir::Etc::sourceparts "{home}/none";
Dir::State::lists "{home}/lists";
Dir::Cache "{home}/cache";
Debug::NoLocking "true";
"""


def upstream_source(package: str) -> Path:
    """The folder with the authors' release, without Debian's patches."""

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            for name in ("lists/partial", "cache/archives/partial", "none"):
                (home / name).mkdir(parents=True)
            (home / "apt.conf").write_text(_APT_CONFIG.format(home=home))
            (home / "sources.list").write_text(f"deb-src {_main_archive()} main universe\n")
            run("apt-get", "-c", home / "apt.conf", "update")
            run("apt-get", "-c", home / "apt.conf", "source", "--download-only", "--tar-only", package, cwd=home)
            run("tar", "-xf", next(home.glob("*.orig.tar.?z")), "-C", folder, "--strip-components=1", "--no-same-owner")

    return cached(f"source-{package}", debian.release(), fill)


def _main_archive() -> str:
    """The address and suite of Debian's main archive. Most machines have no deb-src line for it."""
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    listed = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)").stdout
    for line in listed.splitlines():
        if line.endswith(f" {suite}"):
            return line
    raise SandboxError(f"None of apt's sources is for the release {suite!r}, so source packages cannot be fetched.")
