"""What an earlier release stored, in tests/upgrade/RELEASE. `make_fixtures.py` there ran it on these contents.

That script also imports this file beside the release's own code, so it imports nothing of Warmforge's.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import msgpack

FIXTURES = Path(__file__).parents[1] / "upgrade/828910c"
KEY = b"k" * 64
IMAGE = "ab" * 32
DIRECTORIES = ["~/data", "~/.cache/bazel-repository", "~/.cache/pip"]
SCOPES = [("acme/app", "trusted"), ("acme/app", "pr-7"), ("acme/app", f"ref-{'c' * 32}"), ("acme/other", "trusted")]
PURGED = ("acme/app", "pr-7")  # in the bucket, before its job ran, so that its entries are of a later generation
WHEEL, PASSWORD = b"PK\x03\x04wheel", "Basic made-up-password"


def access(repository, scope):
    return {"repository": repository, "read": list(dict.fromkeys([scope, "trusted"])), "write": scope}


def results(repository, scope):
    """By the tools' paths. The store keeps one size in its index, one in a checked file, and one in a synced file."""
    blobs = [filled(f"{repository} {scope}", size) for size in (100, 5000, 600_000)]
    entries = {f"bazel/cas/{sha256(blob)}": blob for blob in blobs}
    entries |= {f"sccache/0/0/0/{len(blob):064x}": blob for blob in blobs}
    entries[f"ccache/ab/{'0' * 30}"] = blobs[1]
    entries[f"bazel/ac/{'a' * 64}"] = b"".join(b"\x12\x44\x12\x42\x0a\x40" + sha256(b).encode() for b in blobs)
    return entries


def downloads(repository, scope):
    """By their paths in the home folder."""
    files = {"data/whose": f"{repository} {scope}".encode(), f"data/{scope}/tool": b"#!", "data/empty": b""}
    if (repository, scope) == SCOPES[0]:
        folder = f".cache/bazel-repository/content_addressable/sha256/{sha256(b'archive')}"
        files |= {f"{folder}/file": b"archive", f"{folder}/id-{'1' * 64}": b""}
        files["data/large"] = filled("large", (2 << 20) + 70_000)
    return files


def pip_answers():
    """A public wheel, and one for which pip kept the password."""
    files, headers = {}, {"Cache-Control": "max-age=365000000, immutable"}
    for digit, vary in (("1", {}), ("2", {"Authorization": PASSWORD})):
        path = f".cache/pip/http-v2/{f'{digit}/' * 5}{digit * 56}"
        record = {"response": {"body": b"", "headers": headers, "status": 200}, "vary": vary}
        files |= {path: b"cc=4," + msgpack.packb(record), f"{path}.body": WHEEL + digit.encode()}
    return files


def filled(text, size):
    return (f"{text}\n".encode() * size)[:size]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def unpack(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def load(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
