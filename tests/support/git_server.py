"""Repositories served over HTTP by the real `git upload-pack`, and the commands that actions/checkout gives git."""

import base64
import contextlib
import gzip
import random
import shlex
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "right"
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    **{f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def _authorization(token):
    return "basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()


class ServedRepository:
    def __init__(self, folder):
        self.folder, self._commits = folder, 0
        folder.mkdir(parents=True)
        self.git("init", "--bare", "--initial-branch=main")

    def git(self, *words, **options):
        done = subprocess.run(["git", *words], cwd=self.folder, env=_ENVIRONMENT, capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def commit(self, files, submodules=None, ref="refs/heads/main", parent="refs/heads/main"):
        """Adds or replaces `files`. `submodules` maps a path to a URL and a commit."""
        files = dict(files)
        links = [f"M 160000 {commit} {path}\n".encode() for path, (_, commit) in (submodules or {}).items()]
        if submodules:
            sections = (f'[submodule "{path}"]\npath = {path}\nurl = {url}\n' for path, (url, _) in submodules.items())
            files[".gitmodules"] = "".join(sections).encode()
        start = f"from {parent}^0\n" if self._commits else ""
        self._commits += 1
        head = f"commit {ref}\ncommitter a <a@example.com> {1_700_000_000 + self._commits} +0000\ndata 1\nx\n{start}"
        changes = (f"M 644 inline {name}\ndata {len(text)}\n".encode() + text for name, text in files.items())
        self.git("fast-import", "--quiet", "--force", input=b"".join([head.encode(), *changes, *links]))
        return self.git("rev-parse", ref)


def random_files(seed, count=120, size=2000):
    chance = random.Random(seed)
    return {f"{seed}/{number % 10}/{number}": chance.randbytes(size) for number in range(count)}


class GitServer:
    """A repository in `private` needs `TOKEN`. `sent` counts each repository's bytes."""

    def __init__(self, folder, bytes_per_second=None):
        self.folder, self.private, self.sent = folder, set(), Counter()
        self.bytes_per_second = bytes_per_second
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _GitHandler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def create(self, name):
        return ServedRepository(self.folder / name)

    def upload_pack(self, name, request, protocol):
        """Yields the answer's parts. Without a request, that is the advertisement."""
        options = ["-c", "uploadpack.allowAnySHA1InWant=true", "-c", "uploadpack.allowFilter=true"]
        command = ["git", *options, "upload-pack", "--stateless-rpc", *([] if request else ["--advertise-refs"])]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        environment = _ENVIRONMENT | {"GIT_PROTOCOL": protocol}
        with subprocess.Popen([*command, self.folder / name], env=environment, **streams) as git:
            git.stdin.write(request)
            git.stdin.close()
            if not request:
                yield b"001e# service=git-upload-pack\n0000"
            yield from iter(lambda: git.stdout.read1(1 << 18), b"")

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _GitHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(self.path.partition("/info/refs")[0], b"", "advertisement")

    def do_POST(self):
        if self.headers["Transfer-Encoding"]:
            request = b""
            while size := int(self.rfile.readline(), 16):
                request += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            request = self.rfile.read(int(self.headers["Content-Length"]))
        request = gzip.decompress(request) if self.headers["Content-Encoding"] else request
        self._answer(self.path.removesuffix("/git-upload-pack"), request, "result")

    def _answer(self, path, request, kind):
        server, name = self.server.owner, path.strip("/").removesuffix(".git")
        if name in server.private and self.headers["Authorization"] != _authorization(TOKEN):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.end_headers()
        free_at = time.monotonic()
        for part in server.upload_pack(name, request, self.headers["Git-Protocol"] or ""):
            server.sent[name] += len(part)
            if server.bytes_per_second:  # the link may catch up on 20 ms, as a socket's buffer would let it
                free_at = max(free_at, time.monotonic() - 0.02) + len(part) / server.bytes_per_second
                time.sleep(max(0, free_at - time.monotonic()))
            with contextlib.suppress(ConnectionError):  # git hangs up once it has what it needs
                self.wfile.write(part)

    def log_message(self, *_):
        pass


def checkout_script(server, name, commit, ref="refs/heads/main", depth=1, object_filter="", sparse="", token=TOKEN):
    """For `bash -e`: what actions/checkout 7 does in an empty folder, with `submodules: recursive`."""
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    local = f"refs/remotes/origin/{branch}" if branch else ref.replace("refs/", "refs/remotes/", 1)
    wanted = [] if depth else ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]
    wanted += [f"+{commit}:{local}"] if depth or not branch else []
    object_filter = object_filter or (sparse and "blob:none")
    limit = f"--depth={depth}" if depth else ""
    options = f"--no-tags --prune --no-recurse-submodules {object_filter and f'--filter={object_filter}'} {limit}"
    header = shlex.join([f"http.{server.url}/.extraheader", f"AUTHORIZATION: {_authorization(token)}"])
    return f"""
        export GIT_TERMINAL_PROMPT=0 HOME=$(mktemp -d "$RUNNER_TEMP/home.XXXX")
        git config --global --add safe.directory "$PWD"
        git -c init.defaultBranch=master init "$PWD"
        git remote add origin {server.url}/{name}
        git config --local gc.auto 0
        git config --local {header}
        git -c protocol.version=2 fetch {options} origin {shlex.join(wanted)}
        git sparse-checkout {f"set {sparse}" if sparse else "disable"}
        git checkout --quiet --force {f"-B {branch}" if branch else ""} {local}
        git config --global {header}
        git submodule sync --recursive
        git -c protocol.version=2 submodule update --init --force {limit} --recursive
        git submodule foreach --recursive 'git config --local gc.auto 0'
        git log -1 --format=%H
    """
