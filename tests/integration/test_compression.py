"""Compression between the agent's client and the real shared cache, seen on the link between them."""

import contextlib
import hashlib
import os
from types import SimpleNamespace

import pytest
import zstandard

from tests.integration import tier_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST
from tests.support.shared_cache import action_result
from warmforge.cache.backend import LargeEntry
from warmforge.cache.client.compression_choice import CompressionChoice
from warmforge.cache.client.errors import Outdated, Unavailable
from warmforge.cache.client.remote import SharedCacheClient
from warmforge.cache.http.compression import FRAME_BYTES, PART_BYTES


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(tier_harness.SharedCache(tmp_path_factory.mktemp("zstd") / "shared").start()) as cache:
        yield cache


@pytest.fixture
async def rig(shared, monkeypatch):
    monkeypatch.setattr(CompressionChoice, "note", lambda *_: None)
    with contextlib.closing(tier_harness.Link(shared.port)) as link:
        remote = SharedCacheClient(f"{link.url}/v1/acme/app", shared.grant(PULL_REQUEST)["token"], answer_seconds=30)
        remote.mark = "0"
        remote._for_downloads.compresses = remote._for_uploads.compresses = True
        await remote.purges()
        yield SimpleNamespace(remote=remote, link=link)
        remote.close()


def text(size):
    return os.urandom(size).hex().encode()[:size]


def key_of(content):
    return f"bazel/cas/{hashlib.sha256(content).hexdigest()}"


async def receive(size, chunks, source):
    content = b"".join([chunk async for chunk in chunks])
    assert (size, source.scope) == (len(content), "pr-7")
    return content


@pytest.mark.parametrize(
    ("content", "least", "most"),
    [
        pytest.param(text(3000), 1, 2, id="short"),
        pytest.param(text(50_000), 0, 0.7, id="small"),
        pytest.param(os.urandom(50_000), 1, 1.1, id="small and random"),
        pytest.param(text(7 * PART_BYTES), 0, 0.7, id="whole parts"),
        pytest.param(text(PART_BYTES) + os.urandom(PART_BYTES + 1), 0, 0.9, id="random after its start"),
        pytest.param(os.urandom(2 * PART_BYTES), 1, 1.1, id="large and random"),
    ],
)
async def test_a_blob_passes_both_ways_and_is_stored_as_it_is(rig, shared, tmp_path, content, least, most):
    (tmp_path / "blob").write_bytes(content)
    entry = LargeEntry(str(tmp_path / "blob"), len(content)) if len(content) > PART_BYTES else content
    await rig.remote.put(key_of(content), entry, "0")
    assert shared.request(PULL_REQUEST, "GET", f"/{key_of(content)}") == (200, content)
    assert await rig.remote.get(key_of(content), receive) == content
    assert least < len(rig.link.sent) / len(content) < most
    assert least < rig.link.answered / len(content) < most


async def test_bundles_and_batches_are_compressed(rig, shared):
    blob, action = text(50_000), f"bazel/ac/{'1' * 64}"
    shared.request(PULL_REQUEST, "PUT", f"/{key_of(blob)}", blob)
    shared.request(PULL_REQUEST, "PUT", f"/{action}", action_result(blob))
    assert await rig.remote.get(action, receive) == action_result(blob)
    assert rig.remote.take_blob(key_of(blob))[0] == blob
    assert [entry.blobs for entry in await rig.remote.batch([action], "0")] == [(blob,)]
    assert rig.link.answered < 2 * 0.7 * len(blob)


async def test_a_refused_upload_gets_its_answer(rig):
    async def follow():
        pass

    rig.remote.on_outdated, blob = follow, text(8 << 20)
    with pytest.raises(Outdated):
        await rig.remote.put(key_of(blob), blob, "stale")


async def test_parts_that_do_not_make_the_blob_are_refused(rig, shared):
    blob = text(3 * PART_BYTES + 5)
    shared.request(PULL_REQUEST, "PUT", f"/{key_of(blob)}", blob)
    (file,) = (path for path in shared.folder.glob("objects/*/*") if path.stat().st_size == len(blob))
    file.write_bytes(blob[:-1] + b"!")
    with pytest.raises(Unavailable, match="hash"):
        await rig.remote.get(key_of(blob), receive)


def test_most_bytes_go_the_way_that_is_faster_now():
    choice = CompressionChoice()
    assert not choice.compresses
    for seconds_compressed, is_faster in ((2, False), (0.5, True), (2, False)):
        chosen = []
        for _ in range(500):
            chosen.append(choice.compresses)
            choice.note(choice.compresses, 1 << 20, seconds_compressed if choice.compresses else 1)
        assert chosen[-100:].count(is_faster) >= 90


def test_a_reader_gets_nothing_compressed(shared):
    shared.request(MAIN, "PUT", f"/{key_of(blob := text(50_000))}", blob)
    asked = tier_harness.request(shared.port, "GET", f"/v1/acme/app/{key_of(blob)}", None, {"Warmforge-Part": "0"})
    assert asked == (200, blob)


def framed(content, **options):
    frame = zstandard.ZstdCompressor(**options).compress(content)
    return len(frame).to_bytes(4) + frame


BODIES = {
    "right": (framed(b"abc") + framed(b"d"), 4, 201),
    "longer than announced": (framed(b"abc") * 2, 4, 400),
    "shorter than announced": (framed(b"abc"), 4, 400),
    "cut": (framed(b"abcd")[:-1], 4, 400),
    "not zstd": (b"\0\0\0\4abcd", 4, 400),
    "a huge frame": (framed(bytes(FRAME_BYTES + 1)), FRAME_BYTES + 1, 400),
    "a frame of no stated size": (framed(b"abcd", write_content_size=False), 4, 400),
    "a huge length": (b"\xff" * 8, 4, 400),
    "over the limit": (b"", 9 << 30, 413),
}


@pytest.mark.parametrize("name", BODIES)
def test_only_a_right_upload_is_stored(shared, name):
    (body, size, status), path = BODIES[name], f"/sccache/{hashlib.sha256(name.encode()).hexdigest()}"
    headers = {"Content-Encoding": "zstd-frames", "Warmforge-Size": size}
    headers["Authorization"] = f"Bearer {shared.grant(MAIN)['token']}"
    assert tier_harness.request(shared.port, "PUT", f"/v1/acme/app{path}", body, headers)[0] == status
    assert shared.request(MAIN, "GET", path) == ((200, b"abcd") if status == 201 else (404, b""))
