"""Real registries in a network namespace of their own, to which a Docker pod can be wired."""

import contextlib
import hashlib
import itertools
import json
import random
import select
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

from sandbox import netns, oci, registry
from sandbox.commands import run
from sandbox.images import docker
from tests.integration.agent_harness import certificate

HOST, OTHER_HOST = "10.99.0.1", "10.99.0.2"
PROXIED = "behind.proxy.test"  # a name that only `RegistrySite.proxy` knows
_OCI = "application/vnd.oci.image"


class _Storage(SimpleHTTPRequestHandler):
    """Like a cloud's bucket, it refuses a request that has a login besides its signed address."""

    def do_GET(self):
        self.send_error(400) if "Authorization" in self.headers else super().do_GET()

    def log_message(self, *_):
        pass


class _Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        name, _, port = self.path.rpartition(":")
        if self.headers["Proxy-Authorization"] != "Basic bWU6c2VjcmV0" or name != PROXIED:  # me:secret
            self.send_error(403)
            return
        with socket.create_connection((HOST, int(port))) as far, contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(chunk)

    def log_message(self, *_):
        pass


class RegistrySite:
    """`plain` speaks HTTP. The others serve the same images with a certificate of their own and need the login:
    `private`, which redirects to a storage server, `insecure`, and `proxied`, which only `proxy` reaches."""

    def __init__(self, folder, holder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        self._numbers = itertools.count(1)
        self._thread = cleanup.enter_context(ThreadPoolExecutor(1))  # it stays in the namespace
        with open(f"/proc/{holder}/ns/net") as namespace:
            self._inside(netns.join, namespace.fileno())
        self._inside(run, "ip", "-batch", "-", input=f"link set lo up\naddress add {HOST}/24 dev lo\n")
        self._plain = self._registry("plain")
        self.plain = self._plain.address
        self.storage = folder / "plain/storage"
        storage = self._inside(self._serve, partial(_Storage, directory=self.storage))
        self.proxy = f"http://me:secret@{self._inside(self._serve, _Proxy)}"
        redirect = {"storage": [{"name": "redirect", "options": {"baseurl": f"http://{storage}"}}]}
        self.private, private_root = self._with_tls("private", HOST, middleware=redirect)
        self.insecure, _ = self._with_tls("insecure", HOST)
        self.proxied, proxied_root = self._with_tls("proxied", PROXIED)
        self.daemon = {
            "config": {
                "insecure-registries": [self.plain, self.insecure],
                "registry-mirrors": [f"http://{self.plain}"],
            },
            "files": {
                f"/etc/docker/certs.d/{self.private}/ca.crt": private_root,
                "/etc/ssl/certs/own.pem": proxied_root,
            },
            "daemon_variables": {"https_proxy": self.proxy, "NO_PROXY": "10.99.0.0/16"},
        }

    def wire(self, pod):
        """Returns a function that gives the bytes which the pod has received from here."""
        number = next(self._numbers)
        here = f"""link add pod{number} type veth peer name site netns {pod.init}
            address add 10.99.{number}.1/24 dev pod{number}\nlink set pod{number} up\n"""
        self._inside(run, "ip", "-batch", "-", input=here)
        there = (
            f"address add 10.99.{number}.2/24 dev site\nlink set site up\nroute add 10.99.0.0/24 via 10.99.{number}.1\n"
        )
        run("nsenter", f"--target={pod.init}", "--net", "ip", "-batch", "-", input=there)

        def received():
            with open(f"/proc/{pod.init}/net/dev") as counters:
                return next(int(line.split()[1]) for line in counters if line.split()[0] == "site:")

        return received

    def push(self, name, text, size=0):
        """BusyBox, and a layer with `text` in /version and `size` bytes that do not compress."""
        root = self._folder / f"layer-{next(self._numbers)}"
        root.mkdir()
        (root / "version").write_text(f"{text}\n")
        block = random.Random(text).randbytes(1 << 20)
        with (root / "filling").open("wb") as filling:
            for number in range(size >> 20):
                filling.write(number.to_bytes(4) + block[4:])
        small = docker.small_image()
        layer = oci.pack_layer(root, root.with_suffix(".tar"))
        self._inside(self._plain.push, name, oci.Image(name, [*small.layers, layer], small.config))
        (root / "filling").unlink()
        layer.tar.unlink()

    def push_index(self, name, tags):
        """`tags` maps each architecture to a tag of the same image repository."""
        repository, _, tag = name.rpartition(":")
        http, base, kind = (
            self._plain._http,
            f"http://{self.plain}/v2/{repository}/manifests",
            f"{_OCI}.manifest.v1+json",
        )
        manifests = []
        for architecture, own in tags.items():
            text = self._inside(http.get, f"{base}/{own}", headers={"Accept": kind}).content
            described = {"mediaType": kind, "digest": f"sha256:{hashlib.sha256(text).hexdigest()}", "size": len(text)}
            manifests.append(described | {"platform": {"os": "linux", "architecture": architecture}})
        index = {"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": manifests}
        headers = {"Content-Type": index["mediaType"]}
        self._inside(http.put, f"{base}/{tag}", json.dumps(index), headers=headers).raise_for_status()

    def _inside(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    def _registry(self, name, **options):
        (self._folder / name).mkdir(exist_ok=True)
        return self._inside(self._cleanup.enter_context, registry.running(HOST, self._folder / name, **options))

    def _with_tls(self, name, host, **settings):
        root, key = certificate(host)
        (file := self._folder / f"{name}.pem").write_text(root + key)
        settings["http"] = {"addr": f"{HOST}:0", "tls": {"certificate": str(file), "key": str(file)}}
        settings["storage"] = {"filesystem": {"rootdirectory": str(self.storage)}}
        return self._registry(name, private=True, settings=settings).address.replace(HOST, host), root

    def _serve(self, handler):
        server = self._cleanup.enter_context(ThreadingHTTPServer((OTHER_HOST, 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._cleanup.callback(server.shutdown)
        return f"{OTHER_HOST}:{server.server_port}"


@contextlib.contextmanager
def registry_site(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as cleanup:
        holder = cleanup.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes))
        holder.stdout.readline()
        yield RegistrySite(folder, holder.pid, cleanup)
