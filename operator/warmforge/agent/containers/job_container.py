"""The job's container as the exec server knows it: its user, limits and environment, and the caches in it."""

import contextlib
import os
import resource
from collections.abc import Sequence

from warmforge.agent.containers import environment
from warmforge.agent.containers.channel import Message
from warmforge.agent.containers.environment import Environment, to_bytes
from warmforge.agent.containers.processes import ProcessTable, StepProcess, limit_number
from warmforge.agent.containers.users import resolve_user
from warmforge.protocol.container_options import UnsupportedOption

_CHANGES = "environment-changes"  # written by container-caches.sh
_KERNELS = "_kernels"  # the folder of kernels.sh


class JobContainer:
    def __init__(self, settings: Message, image: Environment, processes: ProcessTable, tools_dir: str) -> None:
        """`settings` come from the hook. Raises `UnsupportedOption` if this container cannot have them."""
        self._processes, self._tools_dir = processes, tools_dir
        self._user = resolve_user(settings["user"])
        self._limits = settings["ulimits"]
        self._environment = environment.with_variables(image, settings["environment"])
        for name, (soft, hard) in self._limits.items():
            _check_limit(name, soft, hard)
        for folder in settings["folders"]:
            _make_folder(folder)

    def set_up_caches(self, phase: str, output: Sequence[int]) -> None:
        """If this fails, the job runs without caches."""
        with contextlib.suppress(OSError):
            os.unlink(_CHANGES)
        self.run_cache_script(phase, output)
        with contextlib.suppress(OSError, ValueError), open(_CHANGES, "rb") as file:
            before, after = map(environment.parse_environment, file.read().split(b"\0\0"))
            self._environment = environment.with_changes(self._environment, before, after)

    def run_cache_script(self, phase: str, output: Sequence[int]) -> None:
        for bash in ("bash", f"{self._tools_dir}/runtime/bash"):
            command = [to_bytes(word) for word in (bash, "-p", f"{self._tools_dir}/container-caches.sh", phase)]
            with contextlib.suppress(OSError):
                self._processes.start(command, self._environment, b"/", output, self._user, {}).wait()
                return

    def start_step(self, step: Message, output: Sequence[int]) -> StepProcess:
        _restore_bazel_import()
        is_action = os.path.basename(step["command"][0]) == "node"
        container = _with_our_git(self._environment) if is_action else self._environment
        variables = environment.for_step(container, step["environment"], step["prepend_path"])
        variables |= {} if is_action else self._kernel_variables(variables)
        command = [to_bytes(word) for word in step["command"]]
        return self._processes.start(command, variables, to_bytes(step["folder"]), output, self._user, self._limits)

    def _kernel_variables(self, variables: Environment) -> Environment:
        if not os.path.exists(f"{_KERNELS}/pid"):
            return {}
        tools = self._tools_dir
        words = (f"{tools}/runtime/bash", "-p", f"{tools}/kernel-step.sh", os.path.abspath(_KERNELS))
        reading, writing = os.pipe()
        with open(reading, "rb") as answer:
            with open(writing, "wb"), contextlib.suppress(OSError, ValueError):
                self._processes.start([*map(to_bytes, words)], variables, b"/", (writing, 2), self._user, {})
            return environment.parse_environment(answer.read().replace(b"\t", b"\0"))


def is_alpine() -> bool:
    """The runner then takes a Node that was built for musl."""
    for name in os.listdir("/etc") if os.path.isdir("/etc") else ():
        if name.endswith("release"):
            with contextlib.suppress(OSError), open(f"/etc/{name}", "rb") as file:
                if any(line.startswith(b"ID") and b"alpine" in line.lower() for line in file):
                    return True
    return False


def count_memory_kills() -> int:
    """How many processes the kernel has ended in this container for lack of memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with contextlib.suppress(OSError), open(path) as file:
            return sum(int(line.split()[1]) for line in file if line.startswith("oom_kill "))
    return 0


def _check_limit(name: str, soft: int, hard: int) -> None:
    most = resource.getrlimit(limit_number(name))[1]
    soft, hard, most = (1 << 64 if value == resource.RLIM_INFINITY else value for value in (soft, hard, most))
    if soft > hard:
        raise UnsupportedOption(f"--ulimit {name}", "the soft limit is above the hard one. Lower it")
    if hard > most:
        why = f"an unprivileged container cannot raise it above the node's {most}. Remove it, or ask for less"
        raise UnsupportedOption(f"--ulimit {name}", why)


def _make_folder(folder: str) -> None:
    try:
        os.makedirs(to_bytes(folder), exist_ok=True)
    except OSError as error:
        why = f"user {os.getuid()} cannot create that folder ({error.strerror}). Use a path below /tmp or /github/home"
        raise UnsupportedOption(f"--volume {folder}", why) from None


def _with_our_git(container: Environment) -> Environment:
    """See scripts/git/setup.sh. An action must not find a git where the image has none, and a step may install one."""
    path = container[b"PATH"]
    if os.path.exists(b"_git/git") and any(os.access(folder + b"/git", os.X_OK) for folder in path.split(b":")):
        return container | {b"PATH": os.path.abspath(b"_git") + b":" + path}
    return container


def _restore_bazel_import() -> None:
    """Appends our lines to ~/.bazelrc again if a step overwrote it, as step.sh does in other pools."""
    with contextlib.suppress(OSError), open("_bazel/import", "rb") as ours:
        lines, path = ours.read(), os.readlink("_bazel/bazelrc")
        if os.path.isfile(path) and not os.path.islink(path):  # a link may lead into the checkout
            with open(path, "r+b") as rc:
                if lines.rstrip().rpartition(b"\n")[2] not in rc.read():
                    rc.write(lines)
