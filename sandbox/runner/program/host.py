"""What the listener and the worker share: their folder, environment, runtime checks and diagnostic log."""

from __future__ import annotations

import codecs
import glob
import json
import os
import resource
import sys
import time


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true")


def timestamp() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime())


def say(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


def read_environment(process: str) -> dict[str, str]:
    with open(f"/proc/{process}/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, separator, value in pairs if separator}


class Host:
    def __init__(self, home: str, program: str, log_name: str) -> None:
        self.home = home
        # os.environ would also hold the LC_CTYPE that Python sets for itself.
        self.environment = read_environment("self") if os.path.exists("/proc/self") else dict(os.environ)
        with open(f"{home}/bin/build.json") as file:
            build = json.load(file)
        self.version: str = build["version"]
        self.time_scale: float = build["time_scale"]

        self._require_icu(program, build["system_libraries"])
        if program == "Runner.Listener":
            self._load_env_file()
        os.makedirs(f"{home}/_diag", exist_ok=True)
        self._log_name = log_name
        self._log_path = f"{home}/_diag/{log_name}_{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-utc.log"
        self.trace(f"Version: {self.version}")

    def trace(self, message: str, source: str = "") -> None:
        entry = f"{timestamp()} INFO {source or self._log_name}] {message}"
        with open(self._log_path, "a", encoding="utf-8") as file:
            file.write(f"[{entry}\n")
        if is_true(self.environment.get("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT")):
            say(f"[{self._log_name.upper()} {entry}")

    def _load_env_file(self) -> None:
        if not os.path.exists(f"{self.home}/.env"):
            return
        with open(f"{self.home}/.env", "rb") as file:
            content = file.read()
        # As .NET reads a file: a byte order mark chooses the encoding, and CR ends a line too.
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        for line in content.decode(encoding, errors="replace").replace("\r", "\n").split("\n"):
            name, separator, value = line.partition("=")
            if name and value:
                self.environment[name] = value
            elif separator:
                self.environment.pop(name, None)

    def _require_icu(self, program: str, system_libraries: list[str]) -> None:
        """Abort as .NET 8 does. Each program has its own runtimeconfig.json, which outranks the environment."""
        with open(f"{self.home}/bin/{program}.runtimeconfig.json") as file:
            properties = json.load(file)["runtimeOptions"].get("configProperties", {})
        from_environment = self.environment.get("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT")
        if is_true(properties.get("System.Globalization.Invariant", from_environment)):
            return
        folders = [*filter(None, self.environment.get("LD_LIBRARY_PATH", "").split(":")), *system_libraries]
        if all(
            any(os.path.exists(path) for folder in folders for path in glob.glob(f"{folder}/{library}.so.*"))
            for library in ("libicuuc", "libicui18n", "libicudata")
        ):
            return
        print("Process terminated. Couldn't find a valid ICU package installed on the system.", file=sys.stderr)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
