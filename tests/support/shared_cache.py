"""`warmforge cache serve` as a real process, and a real S3 server for it, both on loopback."""

import contextlib
import hashlib
import http.client
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from obstore.store import S3Store
from typer.testing import CliRunner

from sandbox import tools
from tests.support import launcher
from tests.support.ports import free_port
from warmforge.cli.main import app

WARMFORGE = Path(sys.executable).with_name("warmforge")
_PARTS = ("master", "volume", "filer", "s3")


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_ports(count):
    return [free_port() for _ in range(count)]


def request(port, method, path, body=None, headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def entry(number, repository="acme/app"):
    return f"/v1/{repository}/sccache/{number:064x}"


def blob(content):
    return f"/v1/acme/app/bazel/cas/{hashlib.sha256(content).hexdigest()}"


def action_result(*contents):
    """An ActionResult message whose output files are these blobs."""

    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    return b"".join(field(2, field(2, field(1, hashlib.sha256(c).hexdigest().encode()))) for c in contents)


class Server:
    def __init__(self, directory, *flags, env=None, prefix=()):
        self.directory, self.flags, self.prefix, self.env = directory, flags, prefix, env or {}
        self.port, self.public_port = free_ports(2)
        self.log = directory.with_name(f"{directory.name}.log")
        self.process = None

    def start(self):
        command = ["cache", "serve", f"--dir={self.directory}", "--host=127.0.0.1"]
        command += [f"--port={self.port}", *self.flags]
        if any(flag.startswith("--public=") for flag in self.flags):
            command.append(f"--public-port={self.public_port}")
        if self.prefix:
            with self.log.open("a") as log:
                self.process = subprocess.Popen(
                    [*self.prefix, WARMFORGE, *command], stdout=log, stderr=log, env=self.env
                )
        else:
            self.process = launcher.start("warmforge", *command, env=self.env, stdout=self.log, stderr=self.log)
        return self

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError):
                return request(self.port, "GET", "/healthz")[0] == 200

        wait_for(answers)
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def command(self, name, *arguments):
        result = CliRunner().invoke(app, ["cache", name, f"--dir={self.directory}", *arguments], env=self.env)
        assert result.exit_code == 0, result.output or result.exception
        return result.stdout.strip()

    def token(self, *flags, repository="acme/app"):
        key_file = (flag for flag in self.flags if flag.startswith("--key-file="))
        return self.command("token", f"--repository={repository}", *key_file, *flags)

    def stats(self):
        return json.loads(self.command("stats", "-o", "json"))

    def ask(self, method, path, token=None, body=None):
        return request(self.port, method, path, body, {"Authorization": f"Bearer {token}"} if token else {})

    def put(self, path, token, body):
        return self.ask("PUT", path, token, body)[0]

    def get(self, path, token=None):
        """The entry, or None on a miss."""
        status, body = self.ask("GET", path, token)
        assert status in (200, 404), body
        return body if status == 200 else None

    @contextlib.contextmanager
    def half_an_upload(self, path, token):
        """Leaves once the server has begun to write it, and drops the connection afterwards."""
        head = f"PUT {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: 2000000\r\n\r\n"
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            client.sendall(head.encode() + bytes(1_000_000))
            wait_for(self.drafts)
            yield

    def drafts(self):
        return list((self.directory / "incoming").iterdir())

    def files(self):
        return list((self.directory / "objects").glob("*/*"))


class S3:
    """SeaweedFS with the bucket `cache`. `env` names its endpoint and keys, so that no client looks for a cloud."""

    def __init__(self, folder):
        ports = free_ports(8)
        self.env = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{ports[6]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_REGION": "us-east-1",
        }
        keys = {"accessKey": "test", "secretKey": "test-secret"}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
        command = [tools.conda_env("bucket") / "bin/weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1"]
        command += [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
        command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=f.sock"]
        env = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # a second volume takes 15 s
        with (folder / "weed.log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=env)
        self._folder, self._filer_port, self._s3_port = folder, ports[4], ports[6]
        self._grpc_ports = ports[1::2]

    def ready(self):
        def has_bucket():
            assert self.process.poll() is None, (self._folder / "weed.log").read_text()
            with contextlib.suppress(OSError):
                request(self._s3_port, "GET", "/healthz")
                return request(self._filer_port, "POST", "/buckets/cache/")[0] < 300

        wait_for(has_bucket, 60)
        # SeaweedFS holds up its second write for about 13 s, while it makes a volume. A running bucket does not.
        store = S3Store("cache", client_options={"allow_http": True}, **self.env)
        for _ in range(3):
            store.put("first-writes", bytes(1 << 20))
        store.delete("first-writes")
        return self

    def close(self):
        self.process.kill()
        self.process.wait()
        for part, port in zip(_PARTS, self._grpc_ports, strict=True):
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
