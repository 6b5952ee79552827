"""A small client for the calls that the proxy itself makes to the Docker daemon."""

import contextlib
import http.client
import io
import json
import socket
import tarfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from warmforge.agent.docker.handover import RuncHandover

_ANSWER_SECONDS = 60


class DockerDaemon:
    def __init__(self, socket_path: str, folder: Path) -> None:
        self._socket_path, self._folder = socket_path, folder

    def inspect(self, kind: str, name: str) -> dict[str, Any] | None:
        """`kind` is images, containers or networks."""
        answer = self._get(f"/{kind}/{quote(name, safe='/:@')}{'' if kind == 'networks' else '/json'}")
        return None if answer is None else dict(json.loads(answer))

    def info(self) -> dict[str, Any]:
        return dict(json.loads(self._get("/info") or b"{}"))

    def read_file(self, container: str, path: str) -> bytes | None:
        """The file's content: empty if the path does not exist, and None if it is not a regular file."""
        return self._file(container, path)[0]

    def write_file(self, container: str, path: str, content: bytes) -> None:
        """Gives a container that is about to start this file while it runs. `docker commit` does not keep the file."""
        own, attributes = self._file(container, path)
        RuncHandover(self._folder, container).add_file(path, content, own or b"", attributes)

    def run(self, container: str, settings: dict[str, Any], seconds: float) -> bytes | None:
        """The standard output of a `docker exec`, or None if it fails."""
        created = self._call("POST", f"/containers/{container}/exec", settings | {"AttachStdout": True})
        name = json.loads(created or b"{}")["Id"]
        frames, output = self._call("POST", f"/exec/{name}/start", {}, seconds) or b"", b""
        while frames:  # each frame has an 8-byte header, whose last four bytes are the payload's length
            end = 8 + int.from_bytes(frames[4:8])
            output, frames = output + frames[8:end], frames[end:]
        return None if json.loads(self._get(f"/exec/{name}/json") or b"{}")["ExitCode"] else output

    def _file(self, container: str, path: str) -> tuple[bytes | None, tarfile.TarInfo]:
        archive = self._get(f"/containers/{container}/archive?path={quote(path)}")
        if archive is None:
            return b"", tarfile.TarInfo()
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            member = tar.getmembers()[0]
            file = tar.extractfile(member) if member.isfile() else None
            return file.read() if file else None, member

    def _get(self, target: str) -> bytes | None:
        return self._call("GET", target)

    def _call(self, method: str, target: str, body: object = None, seconds: float = _ANSWER_SECONDS) -> bytes | None:
        with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(seconds)
            connection.sock.connect(self._socket_path)
            content = None if body is None else json.dumps(body)
            connection.request(method, target, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
        if response.status not in (200, 201, 404):
            raise OSError(f"Docker answered {response.status}: {answer[:200]!r}")
        return None if response.status == 404 else answer
