"""A web server that builds download from, and that a test can stop."""

import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BAZEL_BUILD = ("build", "--noexperimental_repository_disable_download", "//:copy")


class Origin:
    def __init__(self, host="127.0.0.1"):
        files = self._files = {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Cache-Control", "max-age=365000000, immutable, public")  # as PyPI's files
                self.send_header("Content-Length", len(files[self.path]))
                self.end_headers()
                self.wfile.write(files[self.path])

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self._url = f"http://{host}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def bazel_project(self, text):
        """Files of a project in which `BAZEL_BUILD` downloads `text` to bazel-bin/copy.txt."""
        digest = hashlib.sha256(text.encode()).hexdigest()
        self._files[f"/{digest}"] = text.encode()
        return {
            "WORKSPACE": 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_file")\n'
            f'http_file(name = "remote", urls = ["{self._url}/{digest}"], sha256 = "{digest}")\n',
            "BUILD": 'genrule(name = "copy", srcs = ["@remote//file"], outs = ["copy.txt"], cmd = "cat $< > $@")\n',
        }

    def bazel_project_with_own_rule(self, text, checksum_of):
        digest, checksum = (hashlib.sha256(each.encode()).hexdigest() for each in (text, checksum_of))
        return self.bazel_project(text) | {
            "WORKSPACE": 'load("//:own.bzl", "own")\nown(name = "remote")\n',
            "own.bzl": f"""def fetch(context):
    context.download("{self._url}/{digest}", "file/file", "{checksum}")
    context.file("file/BUILD", "exports_files(['file'])")
own = repository_rule(fetch)
""",
        }

    def wheel(self, name):
        """The URL of a package with one empty module."""
        archive, info = io.BytesIO(), f"{name}-1.0.dist-info"
        with zipfile.ZipFile(archive, "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        path = f"/{name}-1.0-py3-none-any.whl"
        self._files[path] = archive.getvalue()
        return self._url + path
