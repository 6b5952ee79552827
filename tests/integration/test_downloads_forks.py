"""A fork gets public downloads and no private one, from volumes and from the shared cache. Nobody gets a password."""

import hashlib
import os
import time

import pytest

from tests.integration import agent_harness, test_downloads, tier_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST
from tests.integration.test_downloads import DEFAULTS, MANIFEST, finish, listed, pip_install, read, store, write
from tests.support.origin import Origin
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.manifest import File

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared
prepare, job = test_downloads.prepare, test_downloads.job

PUBLIC = {"small": b"public", "large": os.urandom(manifest.PIECE_BYTES + 9), "empty": b""}
PRIVATE = {"private/small": b"secret", "private/large": b"secret" * 20_000, "private/empty": b""}


def fork(number, has_secrets=False):
    scope = f"run-{number}" if has_secrets else f"pr-{number}"
    return {**MAIN, "read": [scope, "trusted"], "write": scope, "fork": True, "shares_downloads": not has_secrets}


def download(pod, files):
    write(pod, files)
    assert "Download caches: saved" in finish(pod)


def offered(shared, access):
    status, body = shared.request(access, "GET", MANIFEST)
    return manifest.decode(body) if status == 200 else {}


def claim(shared, access, files, with_pieces=True):
    """Lists small files as a client with a fork's grant could."""
    entries = {}
    for path, content in files.items():
        digest = hashlib.sha256(content).digest()
        entries[path] = File(2**33, 2**33, len(content), False, digest)
        if with_pieces:
            assert shared.request(access, "PUT", f"/{manifest.piece_key(digest)}", content)[0] == 201
    key = manifest.manifest_key("~/data", access["write"])
    assert shared.request(access, "PUT", f"/{key}", manifest.encode(entries))[0] == 201


@pytest.mark.parametrize("tier", ["volume", "shared cache"])
def test_a_fork_gets_what_another_fork_and_main_both_downloaded(prepare, operator, tier):
    def job(access):
        pod = prepare(access, volume="one" if tier == "volume" else None)
        if tier == "volume":
            operator.grant(access)
        return pod.begin_job()

    download(job(MAIN), PUBLIC | PRIVATE | {"altered": b"right"})
    first = job(fork(1))
    assert read(first) == {}
    download(first, PUBLIC | {"altered": b"wrong", "its own": b"own"})
    second = job(fork(2))
    assert read(second) == PUBLIC
    assert "not restored" not in second.opening
    assert "Download caches" not in finish(second)
    assert read(job(PULL_REQUEST)) == PUBLIC | PRIVATE | {"altered": b"right"}


def test_pips_public_wheel_reaches_a_fork_and_the_one_packed_beside_it_does_not(job):
    with Origin() as origin:
        public, private = origin.wheel("example"), origin.wheel("inhouse")
        for access, wheels in ((fork(1), [public]), (MAIN, [public, private])):  # the fork is first, this time
            pod = job(access, DEFAULTS)
            for wheel in wheels:
                pip_install(pod, wheel)
            finish(pod)
    pod = job(fork(2), DEFAULTS)
    assert "Using cached" in pip_install(pod, public)
    assert not any(b"inhouse" in path.read_bytes() for path in pod.downloads_dir.rglob("*") if path.is_file())


def test_a_forks_grant_opens_no_trusted_piece_whatever_it_knows_or_lists(shared):
    files = {"private": b"secret", "large": b"secret" * 20_000, "public": b"public"}
    assert store(shared, files, time.time()) == 201
    assert offered(shared, fork(1)) == {}
    claim(shared, fork(1), {"private": files["private"]}, with_pieces=False)
    assert offered(shared, fork(1)) == {}

    claim(shared, fork(1), {"large": files["large"]}, with_pieces=False)
    for name in ("private", "large"):
        digest = listed(shared)[name].digests
        for path in (f"/{manifest.piece_key(digest)}", f"/bazel/cas/{digest.hex()}"):
            assert [shared.request(fork(1), method, path)[0] for method in ("GET", "HEAD")] == [404, 404]


def test_a_job_with_secrets_makes_nothing_public_and_no_fork_undoes_what_is(shared):
    assert store(shared, {"private": b"secret", "public": b"public"}, time.time()) == 201
    claim(shared, fork(1, has_secrets=True), {"private": b"secret"})
    claim(shared, PULL_REQUEST, {"private": b"secret"})
    claim(shared, fork(2), {"public": b"public"})
    claim(shared, fork(3), {"public": b"broken"})
    assert set(offered(shared, fork(4))) == set(offered(shared, fork(5, has_secrets=True))) == {"public"}
    assert offered(shared, fork(4) | {"read": []}) == {}
    assert shared.request(fork(4), "GET", "/" + manifest.piece_key(listed(shared)["private"].digests))[0] == 404


def test_a_tools_credentials_are_neither_saved_nor_restored(job, shared):
    secrets = dict.fromkeys(["huggingface/token", ".netrc", "a/.git/config", ".cargo/credentials.toml"], b"secret")
    plain = {"huggingface/hub/tokenizer.json": b"{}", "words/token": b"a word"}
    download(job(), secrets | plain)
    assert set(listed(shared)) == set(plain)
    assert store(shared, secrets, time.time()) == 201
    assert read(job(PULL_REQUEST)) == plain
