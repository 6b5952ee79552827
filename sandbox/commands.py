"""Running programs and waiting for conditions, with failures that say what happened."""

import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class SandboxError(Exception):
    """A failure whose message gives the cause and, where known, the fix."""


def run(
    *args: str | Path,
    input: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    command = [str(arg) for arg in args]
    try:
        done = subprocess.run(command, input=input or "", env=env, cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise SandboxError(f"`{command[0]}` was not found. Install it or put it on PATH.") from error
    if check and done.returncode:
        output = f"{tail(done.stdout)}\n{tail(done.stderr)}".strip()
        raise SandboxError(f"`{shlex.join(command)}` exited with {done.returncode}:\n{output}")
    return done


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(text.splitlines()[-lines:])


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 120, interval: float = 0.2) -> T:
    """Return the first true value of `probe`. A long wait asks less often, and leaves the CPU to what it waits for."""
    began = time.monotonic()
    while not (value := probe()):
        if (waited := time.monotonic() - began) > timeout:
            raise SandboxError(f"Gave up after {timeout:g} s of waiting for {what}.")
        time.sleep(max(interval, min(waited / 8, 4 * interval)))
    return value
