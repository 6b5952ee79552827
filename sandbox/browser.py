"""Debian's Chromium, headless, driven over its DevTools pipe. It resolves no host, so it can open only files."""

import base64
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sandbox import debian, tools
from sandbox.commands import SandboxError, tail, wait_for

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
)
# Chromium reads commands from descriptor 3, and answers on 4.
_REDIRECT = 'exec "$@" 3<&0 4>&1 </dev/null >&2'


class Browser:
    def __init__(self, commands: IO[bytes], answers: IO[bytes], log: Path) -> None:
        self._commands, self._answers, self._log = commands, answers, log
        self._unread, self._calls = b"", 0
        self._session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []  # since the last `open`
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Network", "Log"):
            self._call(f"{domain}.enable")

    def open(self, file: Path, width: int, scheme: str = "light") -> None:
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=400, deviceScaleFactor=1, mobile=False)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self._call("Page.navigate", url=file.as_uri())
        loaded = f"location.href == {json.dumps(file.as_uri())} && document.readyState == 'complete'"
        wait_for("the page to load", lambda: self.evaluate(loaded), interval=0.05)

    def evaluate(self, script: str) -> Any:
        answer = self._call("Runtime.evaluate", expression=script, returnByValue=True)
        if "exceptionDetails" in answer:
            raise SandboxError(f"The script failed: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def screenshot(self) -> bytes:
        """The whole page, as PNG."""
        clip = self._call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        return base64.b64decode(self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])

    def _call(self, method: str, **params: Any) -> Any:
        self._calls += 1
        command = {"id": self._calls, "method": method, "params": params, **self._session}
        self._commands.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            self.events.append(message)
        if "error" in message:
            raise SandboxError(f"Chromium refused {method}: {message['error']}")
        return message["result"]

    def _receive(self) -> Any:
        while b"\0" not in self._unread:
            if not (chunk := self._answers.read(1 << 20)):
                raise SandboxError(f"Chromium ended:\n{tail(self._log.read_text())}")
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def running() -> Iterator[Browser]:
    root = tools.debian_root("browser")
    with tempfile.TemporaryDirectory(prefix="warmforge-browser-", ignore_cleanup_errors=True) as scratch:
        fonts, log = Path(scratch, "fonts.conf"), Path(scratch, "log")
        fonts.write_text(f"<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{scratch}</cachedir></fontconfig>")
        env = debian.environment(root) | {"HOME": scratch, "FONTCONFIG_FILE": str(fonts)}
        env["LD_LIBRARY_PATH"] += f":{root}/{debian.LIBRARIES}/pulseaudio"
        env["DBUS_SESSION_BUS_ADDRESS"] = env["DBUS_SYSTEM_BUS_ADDRESS"] = "disabled:"
        command = [str(root / "usr/lib/chromium/chromium"), *_FLAGS, f"--user-data-dir={scratch}/profile"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium refuses to run as root without this
        pipe = subprocess.PIPE
        with (
            log.open("w") as errors,
            subprocess.Popen(
                ["sh", "-c", _REDIRECT, "sh", *command], bufsize=0, stdin=pipe, stdout=pipe, stderr=errors, env=env
            ) as process,
        ):
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                yield Browser(process.stdin, process.stdout, log)
            finally:
                process.terminate()
