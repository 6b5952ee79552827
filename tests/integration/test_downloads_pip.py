"""Which of pip's answers are saved and restored, also from a manifest that lists pip's files as they are."""

import hashlib
import os
import time

import msgpack
import pytest

from tests.integration import agent_harness, test_downloads, tier_harness
from tests.integration.agent_harness import MAIN
from tests.integration.test_downloads import finish, read, store, write
from tests.support.package_index import IMMUTABLE
from warmforge.cache.downloads import manifest

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared
prepare, job = test_downloads.prepare, test_downloads.job

WHEEL = b"PK\x03\x04wheel"
LASTING, TAGGED = {"Cache-Control": IMMUTABLE}, {"Cache-Control": "max-age=600", "ETag": '"1"'}
FIT = {
    "immutable": (WHEEL, LASTING | {"Set-Cookie": "session=secret", "X-Token": "secret"}),
    "large": (WHEEL + os.urandom(2 * manifest.PIECE_BYTES - 40), LASTING),
    "metadata": (b"Metadata-Version: 2.1\n", LASTING, {"Accept-Encoding": "identity"}),
}
UNFIT = {
    "index page": (b"<a></a>", LASTING),
    "packed index page": (b"\x1f\x8b", LASTING | {"Content-Encoding": "gzip"}),
    "password": (WHEEL, LASTING, {"Authorization": "secret"}),
    "private": (WHEEL, TAGGED | {"Cache-Control": "private"}),
    "cut short": (WHEEL, LASTING | {"Content-Length": "99"}),
    "weak tag": (WHEEL, {"ETag": 'W/"1"'}),
    "immutable for a minute": (WHEEL, {"Cache-Control": "max-age=60, immutable"}),
    "redirect": (WHEEL, LASTING | {"Location": "https://example.com/?token=secret"}, {}, 301),
}


def path_of(top, name):
    digest = hashlib.sha224(name.encode()).hexdigest()
    return "/".join([top, *digest[:5], digest])


def as_pip_writes(top, answers):
    def record(body, headers, vary=None, status=200):
        return b"cc=4," + msgpack.packb(
            {"response": {"body": body, "headers": headers, "status": status}, "vary": vary or {}}
        )

    files = {}
    for name, (body, *rest) in answers.items():
        path = path_of(top, name)
        files |= {path: record(body, *rest)} if top == "http" else {path: record(b"", *rest), f"{path}.body": body}
    return files


def restored(pod, top, names):
    """The body and the lifetime of each answer, having checked that there is nothing else."""
    files, answers = read(pod), {}
    assert not any(b"secret" in content for content in files.values())
    for name in names:
        if record := files.pop(path := path_of(top, name), None):
            response = msgpack.unpackb(record[5:])["response"]
            answers[name] = response["body"] or files.pop(f"{path}.body"), "cache-control" in response["headers"]
    assert not files
    return answers


@pytest.mark.parametrize("top", ["http", "http-v2"])
def test_only_packages_are_saved_each_as_one_entry(job, shared, top):
    answers = FIT | UNFIT | {"tagged": (WHEEL, TAGGED)}
    first = job()
    write(
        first,
        as_pip_writes(top, answers) | {path_of(top, "damaged"): b"secret", path_of(top, "a") + "1.tmp": b"secret"},
    )
    assert "saved 4 files" in finish(first)
    for file in test_downloads.listed(shared).values():
        for digest in file.pieces():
            assert b"secret" not in shared.request(MAIN, "GET", f"/{manifest.piece_key(digest)}")[1]

    second = job()
    assert restored(second, top, answers) == {name: (FIT[name][0], True) for name in FIT} | {"tagged": (WHEEL, False)}
    assert "Download caches" not in finish(second)


@pytest.mark.parametrize("top", ["http", "http-v2"])
def test_of_files_that_were_saved_one_by_one_only_sound_packages_return(job, shared, top):
    answers = UNFIT | {"immutable": FIT["immutable"], "tagged": (WHEEL, TAGGED), "mixed": (WHEEL, LASTING)}
    files, now = as_pip_writes(top, answers), time.time()
    assert store(shared, files, now - 60) == 201
    assert store(shared, {path_of(top, "mixed"): files[path_of(top, "mixed")]}, now) == 201

    pod = job()
    in_one_file = {"tagged": (WHEEL, False), "mixed": (WHEEL, True)} if top == "http" else {}
    assert restored(pod, top, answers) == {"immutable": (WHEEL, True)} | in_one_file
    assert "not restored" not in pod.opening
