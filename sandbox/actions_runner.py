"""GitHub's own runner, from conda-forge, laid out like /home/runner in the official image."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from sandbox import tools
from sandbox.commands import run
from sandbox.store import cached

VERSION = tools.CONDA_SETS["runner"][0].partition("==")[2]

# Set by the official image's Dockerfile, and so lost when only the folder is copied.
IMAGE_ENVIRONMENT = {
    "RUNNER_MANUALLY_TRAP_SIG": "1",
    "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "1",
    "ImageOS": "ubuntu22",
}

_LARGE_FILE_BYTES = 16_384


def install(home: Path) -> None:
    """Lay the runner out in `home`, which may then be moved. Its programs are hard links, so never write to one."""
    shutil.copytree(_layout(), home, copy_function=_link_or_copy, dirs_exist_ok=True)


def _layout() -> Path:
    package, node = tools.conda_env("runner"), tools.conda_env("nodejs")

    def fill(home: Path) -> None:
        shutil.copytree(
            package / "lib/actions-runner", home, ignore=shutil.ignore_patterns("externals"), dirs_exist_ok=True
        )
        (home / "safe_sleep.sh").chmod(0o755)
        # Unlike the official build, conda-forge's needs libraries. It looks for them in ../lib.
        external = home / "externals/node20"
        for folder in ("bin", "lib"):
            (external / folder).mkdir(parents=True)
        shutil.copy(node / "bin/node", external / "bin")
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", node / "bin/node").stdout):
            if Path(path).resolve().is_relative_to(node):
                shutil.copy(path, external / "lib" / name)

    return cached("runner-layout", [package, node], fill)


def _link_or_copy(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    if os.path.getsize(source) >= _LARGE_FILE_BYTES:
        with suppress(OSError):  # another file system
            os.link(source, target)
            return
    shutil.copy2(source, target)
