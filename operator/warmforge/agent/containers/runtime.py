"""Copies this Python and bash, with their libraries and their loader, so that both run in an image with any libc."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

_LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
import warmforge.agent.containers.hook, warmforge.agent.containers.server
for module in list(sys.modules.values()):
    if getattr(module, "__file__", None):
        print(module.__spec__.name, module.__file__, getattr(module, "__cached__", None) or "", sep="\\t")
"""


def install_runtime(folder: Path) -> None:
    """Writes the commands `python CODE` and `bash`. Only the modules that the hook and the server import come along."""
    shutil.rmtree(folder, ignore_errors=True)  # an earlier agent may have been killed here
    programs = {"python": Path(sys.executable).resolve(), "bash": Path(shutil.which("bash") or "/bin/bash")}
    extensions = _copy_modules(folder / "modules")
    loader = ""
    for library in _libraries([*programs.values(), *extensions]):
        _copy(library, folder / "lib" / library.name)
        loader = library.name if library.name.startswith("ld-") else loader
    # The process's name, which a step's `killall python` must not match.
    (folder / "lib/warmforge-exec").symlink_to(loader)
    for name, program in programs.items():
        _copy(program, folder / f"{name}.bin")
        command = [f"{folder}/lib/warmforge-exec", "--library-path", f"{folder}/lib", f"{folder}/{name}.bin"]
        options = ["-I", "-S", "-B", "-X", "utf8", "-c"] if name == "python" else []
        (folder / name).write_text(f'#!/bin/sh\nunset LD_PRELOAD\nexec {shlex.join(command + options)} "$@"\n')
    (folder / "python.bin._pth").write_text("modules\n")  # Python then looks nowhere else
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)  # the job may run as any user


def _copy_modules(folder: Path) -> list[Path]:
    """Returns those that are shared libraries."""
    package_parent = str(Path(__file__).parents[3])
    extensions = []
    for line in _output(sys.executable, "-I", "-S", "-c", _LIST_MODULES, package_parent).splitlines():
        name, file, cached = line.split("\t")
        source = Path(file)
        packages = name.split(".") if source.stem == "__init__" else name.split(".")[:-1]
        _copy(source, folder.joinpath(*packages, source.name))
        if os.path.isfile(cached):
            _copy(Path(cached), folder.joinpath(*packages, "__pycache__", Path(cached).name))
        if source.suffix == ".so":
            extensions.append(source)
    return extensions


def _libraries(programs: list[Path]) -> set[Path]:
    return {Path(path) for path in re.findall(r"^\t(?:\S+ => )?(/.*) \(0x", _output("ldd", *programs), re.MULTILINE)}


def _output(*command: str | Path) -> str:
    environment = {"PATH": os.defpath, **os.environ}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    status = source.stat()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode is valid only for its source's time
