"""Writes the stand-in runner into a folder, laid out like /home/runner in the official image."""

import compileall
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from py_compile import PycInvalidationMode

VERSION = "2.336.0"

# Set by the official image's Dockerfile, and so lost when only the folder is copied.
IMAGE_ENVIRONMENT = {
    "RUNNER_MANUALLY_TRAP_SIG": "1",
    "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "1",
    "ImageOS": "ubuntu24",
}

SYSTEM_LIBRARIES = (
    "/lib",
    "/lib64",
    "/lib/*-linux-gnu",
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/*-linux-gnu",
    "/usr/local/lib",
)

_SOURCE = Path(__file__).parent
_LAUNCHER = '#!/bin/bash\nexec python3 -I -S "${BASH_SOURCE[0]}.py" "$@"\n'
_ENTRY_POINT = """import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path.insert(0, folder)
from program.{module} import main

sys.exit(main(os.path.dirname(folder), sys.argv[1:]))
"""
_ABSENT_TOOL = (
    '#!/bin/bash\n[[ $1 != --version ]] || exit 0\necho "The stand-in runner ships no Node.js." >&2\nexit 127\n'
)
_RUNTIME_CONFIG = {
    "runtimeOptions": {
        "tfm": "net8.0",
        "includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": "8.0.0"}],
        "configProperties": {"System.Globalization.PredefinedCulturesOnly": False},
    }
}


def install(
    home: Path,
    *,
    version: str = VERSION,
    time_scale: float = 1.0,
    system_libraries: Sequence[str] = SYSTEM_LIBRARIES,
) -> None:
    """Write the runner into `home`. The result may be moved, and needs only bash and python3.

    `time_scale` multiplies the runner's own waits. `system_libraries` are the folders searched for ICU.
    """
    binaries = home / "bin"
    shutil.copytree(
        _SOURCE / "program", binaries / "program", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    # Copies into an image lose their modification times, which would void ordinary bytecode.
    compileall.compile_dir(binaries / "program", quiet=1, invalidation_mode=PycInvalidationMode.CHECKED_HASH)

    for script in ("run.sh", "run-helper.sh.template"):
        _write(home / script, (_SOURCE / "scripts" / script).read_text(), 0o755)
    for name, module in (("Runner.Listener", "listener"), ("Runner.Worker", "worker")):
        _write(binaries / name, _LAUNCHER, 0o755)
        _write(binaries / f"{name}.py", _ENTRY_POINT.format(module=module))
        _write(binaries / f"{name}.runtimeconfig.json", json.dumps(_RUNTIME_CONFIG, indent=2) + "\n")
    build = {"version": version, "time_scale": time_scale, "system_libraries": list(system_libraries)}
    _write(binaries / "build.json", json.dumps(build))

    for node in ("node20", "node24"):
        _write(home / "externals" / node / "bin" / "node", _ABSENT_TOOL, 0o755)
    for hooks in ("k8s", "k8s-novolume"):
        _write(home / hooks / "index.js", 'throw new Error("The stand-in runner ships no container hooks.");\n')


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
