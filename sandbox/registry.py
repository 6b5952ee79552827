"""Debian's docker-registry, where the pods of the calling thread's cluster can reach it."""

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import requests

from sandbox import oci, tools
from sandbox.commands import SandboxError, tail, wait_for

USER, PASSWORD = "builder", "sandbox-registry-password"
_PASSWORD_HASH = "$2b$04$3Dqis3QwtvhC3c.MoszR5uhHtrae8XqI5uzFMCSOophGUZXnV5HxS"  # the registry reads only bcrypt
_OCI = "application/vnd.oci.image"


@dataclass(frozen=True)
class Registry:
    address: str  # host and port; it speaks plain HTTP
    _http: requests.Session

    def push(self, name: str, image: oci.Image) -> None:
        """A mirror is asked for `ubuntu:24.04` as `library/ubuntu:24.04`. Layers stay uncompressed."""
        repository, _, tag = name.rpartition(":")
        base = f"http://{self.address}/v2/{repository}"

        def upload(kind: str, sha256: str, size: int, content: bytes | IO[bytes]) -> dict[str, object]:
            digest = f"sha256:{sha256}"
            if not self._http.head(f"{base}/blobs/{digest}").ok:
                location = _checked(self._http.post(f"{base}/blobs/uploads/")).headers["Location"]
                _checked(self._http.put(location, params={"digest": digest}, data=content))
            return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": size}

        layers = []
        for layer in image.layers:
            with layer.tar.open("rb") as tar:
                layers.append(upload("layer.v1.tar", layer.sha256, layer.tar.stat().st_size, tar))
        config = oci.config_text(image).encode()
        described = upload("config.v1+json", hashlib.sha256(config).hexdigest(), len(config), config)
        kind = f"{_OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": described, "layers": layers}
        _checked(self._http.put(f"{base}/manifests/{tag}", json.dumps(manifest), headers={"Content-Type": kind}))


def _checked(response: requests.Response) -> requests.Response:
    if not response.ok:
        raise SandboxError(f"The registry answered {response.status_code} to {response.url}: {response.text}")
    return response


@contextmanager
def running(
    host: str, folder: Path, *, private: bool = False, settings: Mapping[str, object] | None = None
) -> Iterator[Registry]:
    """Serve from `folder`. A private registry admits only `USER` with `PASSWORD`. `settings` go into its config."""
    config: dict[str, object] = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": f"{host}:0"},
        **(settings or {}),
    }
    if private:
        (folder / "users").write_text(f"{USER}:{_PASSWORD_HASH}\n")
        config["auth"] = {"htpasswd": {"realm": "sandbox", "path": str(folder / "users")}}
    (folder / "config.yml").write_text(json.dumps(config))
    program, log = tools.debian_root("registry") / "usr/bin/docker-registry", folder / "registry.log"
    command = ["setpriv", "--pdeathsig=KILL", str(program), "serve", str(folder / "config.yml")]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:

        def address() -> str | None:
            if server.poll() is not None:
                raise SandboxError(f"The registry stopped:\n{tail(log.read_text())}")
            found = re.search(r"listening on ([\d.]+:\d+)", log.read_text())
            return found[1] if found else None

        try:
            with requests.Session() as http:
                http.trust_env, http.auth = False, (USER, PASSWORD) if private else None
                yield Registry(wait_for("the registry to listen", address, interval=0.05), http)
        finally:
            server.kill()
