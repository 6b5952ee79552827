"""Notices each process that loads a framework, from the libraries that it has mapped."""

import contextlib
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

# For each framework: its package, and the start of the path of a library in it.
_LIBRARIES = {
    "torch": ("torch", "lib/libtorch_python.so"),
    "triton": ("triton", "_C/libtriton.so"),
    "jax": ("jaxlib", ""),
}
_STATUS = re.compile(rb"\n(?:Name|PPid|VmLib):\t *([^\n]*)")
_CLOCK_TICK_NS = 20_000_000  # a file's time may lag the clock by this much


class FrameworkUse(NamedTuple):
    """A process has loaded a framework, or a step is about to."""

    framework: str
    package: str  # the package's folder; empty if the process is another user's, and cannot be inspected
    environment: Mapping[str, str]
    since: int  # in nanoseconds; the process had written no cache entry by then
    is_of_job: bool = True
    has_company: bool = False  # a process that loaded the framework earlier is still running
    program: str = ""
    arguments: tuple[str, ...] = ()
    folder: str = ""


class _Process(NamedTuple):
    library_size: bytes
    packages: Mapping[str, str]


class ProcessScanner:
    def __init__(self) -> None:
        self.workspace = ""
        self._known: dict[str, _Process] = {}
        self._last_scan = time.time_ns()

    def scan(self) -> list[FrameworkUse]:
        """The uses that have begun since the last scan."""
        since, self._last_scan = self._last_scan - _CLOCK_TICK_NS, time.time_ns()
        before, now, parents = self._known, {}, {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if len(status := _STATUS.findall(b"\n" + _read(pid, "status"))) == 3:  # a zombie has no libraries
                    name, parent, size = status
                    known, parents[pid] = before.get(pid), parent.decode()
                    now[pid] = known if known and known.library_size == size else _Process(size, _packages(pid, name))
        self._known = now
        earlier = {pid: process.packages for pid, process in before.items() if process.packages and pid in now}
        uses = []
        for pid, process in now.items():
            for framework, package in process.packages.items():
                if earlier.get(pid, {}).get(framework) != package:
                    company = any(framework in packages for packages in earlier.values())
                    use = FrameworkUse(framework, package, {}, since, has_company=company)
                    if described := self._describe(use, pid, parents, earlier.get(parents[pid], {})):
                        uses.append(described)
        return uses

    def _describe(
        self, use: FrameworkUse, pid: str, parents: Mapping[str, str], of_parent: Mapping[str, str]
    ) -> FrameworkUse | None:
        """None for a process that only works for another: a fork, or one of Inductor's compile workers."""
        try:
            command = _read(pid, "cmdline")
            if of_parent.get(use.framework) == use.package and command == _read(parents[pid], "cmdline"):
                return None
            if b"/torch/_inductor/compile_worker/" in command:
                return None
            return use._replace(
                environment=read_environment(pid),
                is_of_job=self._is_of_job(pid, parents),
                program=os.readlink(f"/proc/{pid}/exe"),
                arguments=tuple(os.fsdecode(command).split("\0")),
                folder=os.readlink(f"/proc/{pid}/cwd"),
            )
        except OSError:
            return use._replace(package="")

    def _is_of_job(self, pid: str, parents: Mapping[str, str]) -> bool:
        """Asks the ancestors too, because tools such as tox clear the environment."""
        for _ in range(len(parents)):
            with contextlib.suppress(OSError):
                if read_environment(pid).get("GITHUB_WORKSPACE") == self.workspace:
                    return True
            if not (pid := parents.get(pid, "")):
                break
        return False


def read_environment(pid: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in os.fsdecode(_read(pid, "environ")).split("\0"))
    return {name: value for name, equals, value in pairs if equals}


def _packages(pid: str, name: bytes) -> dict[str, str]:
    try:
        maps = _read(pid, "maps")
    except PermissionError:
        return dict.fromkeys(_LIBRARIES, "") if name.startswith((b"python", b"pytest", b"torchrun")) else {}
    packages = {}
    for framework, (package, library) in _LIBRARIES.items():
        if (place := maps.find(f"/{package}/{library}".encode())) >= 0:
            line = maps[maps.rfind(b"\n", 0, place) + 1 : maps.find(b"\n", place)]
            path = os.fsdecode(line[line.index(b"/") :])
            packages[framework] = f"{path.rpartition(f'/{package}/{library}')[0]}/{package}"
    return packages


def _read(pid: str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()
