"""A package index over a folder, in which a file named like a wheel of `lib` holds the text of its one module."""

import base64
import gzip
import hashlib
import io
import sys
import tarfile
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox import tools

LOGIN = "ci:made-up-password"
AUTHORIZATION = base64.b64encode(LOGIN.encode()).decode()
IMMUTABLE = "max-age=365000000, immutable, public"

# Builds the package's wheel with $FLAVOUR in its module.
_BACKEND = """import os, zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile("built.whl", "a") as wheel:
        wheel.writestr("lib.py", f"print({os.environ['FLAVOUR']!r})")
    os.system(f"cp built.whl {folder}/lib-1.0-py3-none-any.whl")
    return "lib-1.0-py3-none-any.whl"
def prepare_metadata_for_build_wheel(folder, *_, **__):
    zipfile.ZipFile("built.whl").extractall(folder)
    return "lib-1.0.dist-info"
"""


def pip(generation):
    """A shell command for the last pip that keeps an answer in one file ("old"), or for one that uses two ("new")."""
    folder = tools.unpacked_wheel({"old": "pip==23.2.1", "new": "pip==26.3.1"}[generation])
    return f"PYTHONPATH={folder} {sys.executable} -m pip"


def wheel(version, module=None):
    files = {
        f"lib-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: lib\nVersion: {version}\n",
        f"lib-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"lib-{version}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for name, text in (files | ({"lib.py": module} if module else {})).items():
            members.writestr(zipfile.ZipInfo(name), text)
    return archive.getvalue()


def _source_archive():
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": settings.encode(), "backend.py": _BACKEND.encode(), "built.whl": wheel("1.0")}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as members:
        for name, content in files.items():
            member = tarfile.TarInfo(f"lib-1.0/{name}")
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    return gzip.compress(archive.getvalue(), mtime=0)


class PackageIndex:
    def __init__(self, folder):
        self.folder = folder
        self.headers = {"Cache-Control": "max-age=600, public"}
        self.has_etags, self.needs_login = True, False
        self.sent = Counter()  # whole answers, by the file's name
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                name = self.path.rpartition("/")[2]
                status, headers, body = index._answer(name, self.headers)
                index.sent[name] += status == 200
                self.send_response(status)
                for header in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def environment(self):
        return {
            "PIP_INDEX_URL": self.url.replace("//", f"//{LOGIN}@") if self.needs_login else self.url,
            "PIP_TRUSTED_HOST": "127.0.0.1",  # or pip caches nothing that comes without TLS
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }

    def _answer(self, name, request):
        if self.needs_login and request["Authorization"] != f"Basic {AUTHORIZATION}":
            return 401, {}, b""
        if name and not (self.folder / name).exists():
            return 404, {}, b""
        body = self._body(name)
        headers = self.headers | {"Content-Type": "application/octet-stream" if name else "text/html"}
        if self.has_etags:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            if request["If-None-Match"] == headers["ETag"]:
                return 304, headers, b""
        return 200, headers, body

    def _body(self, name):
        if not name:
            return "".join(f'<a href="{path.name}"></a>' for path in sorted(self.folder.glob("lib-*"))).encode()
        text = (self.folder / name).read_text()
        if name.endswith(".whl"):
            return wheel(name.split("-")[1], text)
        return _source_archive() if name.endswith(".tar.gz") else text.encode()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
