"""Starts programs as a shell would, without the time that importing `subprocess` takes."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

Environment = dict[str, str]

_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_THROUGH_SHELL = ["/bin/sh", "-c", 'exec "$@"', "sh"]  # for a script without `#!`, and for the usual error messages


def restore_signals() -> None:
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # if it is ignored, no child can be waited for


def find_program(name: str, path: str | None) -> str | None:
    if "/" in name:
        return name
    for folder in (os.defpath if path is None else path).split(":"):
        candidate = f"{folder or '.'}/{name}"
        if os.access(candidate, os.X_OK) and os.path.isfile(candidate):
            return candidate
    return None


def start(command: list[str], environment: Environment, streams: dict[int, int] | None = None) -> int:
    """`streams` gives the descriptors to use as 0, 1 and 2. Returns the process's id."""
    actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in (streams or {}).items()]

    def spawn(program: str, arguments: list[str]) -> int:
        return os.posix_spawn(
            program, arguments, environment, file_actions=actions, setsigdef=_IGNORED_BY_PYTHON, setsigmask=()
        )

    try:
        return spawn(find_program(command[0], environment.get("PATH")) or "", command)
    except (OSError, ValueError):
        return spawn(_THROUGH_SHELL[0], _THROUGH_SHELL + command)


def wait(process: int) -> int:
    """The exit status, or minus the signal that ended the process."""
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def replace(command: list[str], environment: Environment) -> "NoReturn":
    for number in _IGNORED_BY_PYTHON:
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execve(find_program(command[0], environment.get("PATH")) or "", command, environment)
    except OSError:
        os.execve(_THROUGH_SHELL[0], _THROUGH_SHELL + command, environment)


def exit_like(status: int) -> "NoReturn":
    """Ends as a child with this status did, so that a build tool can tell that its compiler was killed."""
    if status < 0:
        if status != -_signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def memory_file() -> int:
    return os.memfd_create("warmforge")


def content_of(descriptor: int) -> bytes:
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(0)
        return file.read()


def write_all(descriptor: int, data: bytes) -> None:
    """Fails as a compiler would: it goes on without its messages, and ends if it cannot write its output."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Node.js makes the pipes that it shares with its children non-blocking
            import select

            select.select([], [descriptor], [])
        except BrokenPipeError:
            exit_like(-_signal.SIGPIPE)
        except OSError:
            if descriptor == 2:
                return
            exit_like(1)


def capture(command: list[str], environment: Environment) -> tuple[int, bytes, bytes]:
    """Runs a command with no input. Returns its status, its output and its error output."""
    streams = {0: os.open(os.devnull, os.O_RDONLY), 1: memory_file(), 2: memory_file()}
    try:
        return wait(start(command, environment, streams)), content_of(streams[1]), content_of(streams[2])
    finally:
        for descriptor in streams.values():
            os.close(descriptor)
