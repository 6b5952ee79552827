"""The two tiers, against a scripted server on loopback."""

import asyncio
import contextlib
import errno
import hashlib
from collections import Counter
from types import SimpleNamespace

import pytest

from warmforge.cache.backend import chunks_of
from warmforge.cache.blob_buffer import BlobBuffer
from warmforge.cache.client.breaker import FAILURES_TO_OPEN, LONGEST_PAUSE_SECONDS, CircuitBreaker
from warmforge.cache.client.remote import SharedCacheClient
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache, may_keep
from warmforge.cache.client.uploads import UploadQueue
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools import bundles
from warmforge.protocol.scopes import CacheAccess

MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted")
PULL_REQUEST = MAIN.model_copy(update={"read": ("pr-1", "trusted"), "write": "pr-1"})
ACTION, OBJECT = f"bazel/ac/{'1' * 64}", f"sccache/{'2' * 64}"
LARGE = bytes(600_000)


def blob_key(content):
    return f"bazel/cas/{hashlib.sha256(content).hexdigest()}"


def naming(content, *route):
    """A protobuf message in which the fields of `route` lead to the digest of `content`."""
    message = hashlib.sha256(content).hexdigest().encode()
    for number in reversed((*route, 1)):
        message = bytes([number << 3 | 2, len(message)]) + message
    return message


def bundled(content):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {bundles.MEDIA_TYPE}\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


class Server:
    def __init__(self):
        self.entries, self.requests, self.connections = {}, [], 0
        self.answer = None  # sent instead of the real one, before hanging up
        self.held = {}  # events that a PUT waits for

    async def serve(self, reader, writer):
        self.connections += 1
        with contextlib.suppress(EOFError, OSError, asyncio.CancelledError), contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                method, key = head.split()[0], head.split()[1].removeprefix("/v1/acme/app/")
                self.requests.append((method, key))
                if method in ("PUT", "POST"):
                    body = await reader.readexactly(int(head.partition("Content-Length:")[2]))
                if self.answer is not None:
                    writer.write(self.answer)
                    return await writer.drain()
                if key in self.held:
                    await self.held[key].wait()
                if method == "PUT":
                    self.entries[key] = body
                content = self.entries.get(key, b"") if method == "GET" else b""
                if method == "POST":
                    content = b"\n".join(path for path in body.split() if path.decode() not in self.entries)
                status = 200 if key in self.entries or method == "POST" else 404
                writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(content), content))
        return None


@pytest.fixture
async def rig(tmp_path):
    server = Server()
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0)
    remote = SharedCacheClient(
        f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1/acme/app", answer_seconds=30
    )
    store = DiskStore(tmp_path / "volume", StoreLimits(1 << 30))
    tiers = TieredCache(ScratchFiles(tmp_path / "scratch"))
    tiers.local = LocalBackend(store)
    tiers.attach(remote, MAIN)
    yield SimpleNamespace(server=server, remote=remote, tiers=tiers, local=tiers.local, scratch=tmp_path / "scratch")
    tiers.uploads.close()
    await tiers.settle()
    remote.close()
    listener.close()
    store.close()


async def put(backend, key, content):
    await backend.put(MAIN, key, len(content), chunks_of(content))


async def read(backend, key, access=MAIN):
    entry = await (backend.get_result if key == ACTION else backend.get)(access, key)
    return None if entry is None else b"".join([chunk async for chunk in chunks_of(entry)])


@pytest.mark.parametrize("content", [b"", b"small", LARGE], ids=["empty", "small", "large"])
async def test_an_entry_of_no_named_scope_is_kept_in_the_jobs_own_scope_only(rig, content):
    rig.server.entries[OBJECT] = content
    assert await read(rig.tiers, ACTION, PULL_REQUEST) is None
    assert await read(rig.tiers, OBJECT, PULL_REQUEST) == content
    await rig.tiers.settle()
    assert await read(rig.local, OBJECT, PULL_REQUEST) == content
    assert await read(rig.local, OBJECT, MAIN) is None
    assert rig.server.connections == 1


@pytest.mark.parametrize(("read", "write"), [(("pr-1", "trusted"), "trusted"), (("trusted",), None), ((), "trusted")])
def test_other_access_keeps_nothing(read, write):
    assert not may_keep(CacheAccess(repository="acme/app", read=read, write=write))


@pytest.mark.parametrize("has_volume", [True, False])
@pytest.mark.parametrize(
    ("key", "answer"),
    [
        (OBJECT, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut"),
        (OBJECT, b"HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n" + LARGE),
        (OBJECT, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n"),
        (OBJECT, b"HTTP/1.1 200 OK\r\n\r\nno length"),
        (OBJECT, b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 2\r\n\r\nno"),
        (OBJECT, b"SSH-2.0\r\n\r\n"),
        (blob_key(b"right"), b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong"),
        (ACTION, bundled(b"\0\0\0\4cut")),
        (ACTION, bundled(b"")),
        (ACTION, bundled(LARGE * 2)),
    ],
    ids=[
        "small",
        "large",
        "chunked",
        "unframed",
        "error",
        "not-http",
        "hash",
        "cut-bundle",
        "empty-bundle",
        "huge-bundle",
    ],
)
async def test_a_bad_download_is_neither_served_nor_kept(rig, key, answer, has_volume):
    rig.tiers.local = rig.local if has_volume else None
    rig.server.answer = answer
    assert await read(rig.tiers, key) is None
    await rig.tiers.settle()
    assert await read(rig.local, key) is None
    assert not list(rig.scratch.glob("*"))
    assert rig.remote.faults.count == 1


async def test_a_chunked_answer_and_a_connection_that_went_stale(rig):
    rig.server.answer = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nwh\r\n3;x\r\nole\r\n0\r\n\r\n"
    assert await read(rig.tiers, OBJECT) == b"whole"
    assert await read(rig.local, OBJECT) == b"whole"
    assert await read(rig.tiers, OBJECT + "0") == b"whole"
    assert rig.remote.faults.count == 0


async def test_a_failing_cache_is_left_alone(rig):
    rig.remote.reads = CircuitBreaker(lambda: 0)
    rig.server.answer = b""
    assert [await read(rig.tiers, OBJECT) for _ in range(20)] == [None] * 20
    assert (len(rig.server.requests), rig.remote.lost_lookups) == (FAILURES_TO_OPEN, 20)


def test_the_breaker_admits_one_trial_per_pause_and_closes_on_success():
    now = 0
    breaker = CircuitBreaker(lambda: now)
    for _ in range(FAILURES_TO_OPEN):
        breaker.failed()
    trials = []
    for now in range(100):
        if breaker.admits():
            trials.append(now)
            assert not breaker.admits()
            breaker.failed()
    assert trials == [1, 3, 7, 15, 31, 31 + LONGEST_PAUSE_SECONDS, 31 + 2 * LONGEST_PAUSE_SECONDS]
    breaker.succeeded()
    assert breaker.admits()
    assert breaker.admits()


@pytest.mark.parametrize("has_volume", [True, False])
async def test_blobs_arrive_before_their_result(rig, has_volume):
    rig.tiers.local = rig.local if has_volume else None
    tree = naming(b"leaf", 1, 1, 2)
    rig.server.held[blob_key(b"leaf")] = release = asyncio.Event()
    for blob in (b"leaf", tree):
        await put(rig.tiers, blob_key(blob), blob)
    await put(rig.tiers, ACTION, naming(tree, 3, 3))
    await put(rig.tiers, OBJECT, b"overtakes")
    while rig.tiers.uploads.sent < 2:
        await rig.tiers.uploads.flush(0.05, 0)
    assert ("PUT", ACTION) not in rig.server.requests
    release.set()
    await rig.tiers.uploads.flush(30, 30)
    assert list(rig.server.entries)[2:] == [blob_key(b"leaf"), ACTION]


async def test_a_result_whose_blob_is_nowhere_is_dropped(rig):
    await put(rig.tiers, ACTION, naming(b"lost", 2, 2))
    await rig.tiers.uploads.flush(30, 30)
    assert (rig.server.entries, rig.tiers.uploads.dropped) == ({}, 1)


async def test_a_hit_on_the_volume_fills_the_shared_cache_but_replaces_nothing(rig):
    entries = {blob_key(b"output"): b"output", ACTION: naming(b"output", 2, 2), OBJECT: b"on the volume"}
    rig.server.entries[OBJECT] = b"shared"
    for key, content in entries.items():
        await put(rig.local, key, content)
        assert await read(rig.tiers, key) == content
    await rig.tiers.uploads.flush(30, 30)
    assert list(rig.server.entries.items()) == list(({OBJECT: b""} | entries | {OBJECT: b"shared"}).items())


async def test_a_result_that_is_not_whole_on_the_volume_comes_from_the_shared_cache_in_one_request(rig):
    await put(rig.local, ACTION, naming(b"evicted", 2, 2))
    rig.server.entries[ACTION] = result = naming(b"output", 2, 2)
    assert await read(rig.tiers, ACTION) == result
    assert rig.server.requests == [("GET", ACTION)]
    assert await read(rig.tiers, blob_key(b"output")) is None
    assert not await rig.tiers.has(MAIN, blob_key(b"output"))  # so that Bazel's upload of it is not skipped


async def test_a_bundled_blob_needs_no_request_and_is_known_by_its_hash_alone(rig):
    result = naming(b"output", 2, 2) + naming(b"log", 6)
    rig.server.answer = bundled(b"".join(len(part).to_bytes(4) + part for part in (result, b"output", b"forged")))
    assert await read(rig.tiers, ACTION) == result
    assert [await read(rig.tiers, blob_key(b"output")) for _ in range(2)] == [b"output"] * 2
    assert rig.server.requests == [("GET", ACTION)]
    rig.server.answer = None
    assert await read(rig.tiers, blob_key(b"log")) is None


def test_blobs_that_nobody_claims_make_room_for_newer_ones():
    buffer = BlobBuffer(max_bytes=25_000)
    for key in "aabcd":
        buffer.add(key, bytes(10_000), 10_000)
    assert [buffer.take(key) is not None for key in "abcdd"] == [False, False, True, True, False]


async def test_hits_on_the_volume_are_offered_many_to_a_request(rig):
    keys = [f"sccache/{number:064x}" for number in range(300)]
    rig.server.entries = dict.fromkeys(keys[::2], b"shared")
    for key in keys:
        await put(rig.local, key, b"on the volume")
    for key in keys:
        await read(rig.tiers, key)
    await rig.tiers.uploads.flush(30, 30)
    assert [rig.server.entries[key] for key in keys] == [b"shared", b"on the volume"] * 150
    assert Counter(method for method, _ in rig.server.requests) == {"POST": 3, "PUT": 150}


async def test_offers_do_not_wait_behind_a_slow_upload(rig):
    rig.server.held[OBJECT] = asyncio.Event()
    await put(rig.tiers, OBJECT, b"slow")
    while not rig.server.requests:
        await rig.tiers.uploads.flush(0.01, 0)
    await put(rig.local, other := f"sccache/{'3' * 64}", b"on the volume")
    await read(rig.tiers, other)
    async with asyncio.timeout(10):
        while not rig.tiers.uploads.sent:
            await rig.tiers.uploads.flush(0.05, 0)
    assert rig.server.entries == {other: b"on the volume"}


async def test_a_full_volume_costs_one_upload_and_is_then_passed_over(rig, monkeypatch):
    async def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(rig.local, "put", full)
    with pytest.raises(OSError, match="No space"):
        await put(rig.tiers, ACTION, b"lost")
    await put(rig.tiers, OBJECT, b"object")
    await rig.tiers.uploads.flush(30, 30)
    assert (rig.server.entries, rig.tiers.uploads.dropped) == ({OBJECT: b"object"}, 1)


async def test_a_full_shared_cache_gets_each_upload_once_and_is_still_read(rig):
    rig.server.answer = b"HTTP/1.1 507 Full\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    for number in range(5):
        await put(rig.tiers, f"{OBJECT}{number}", b"object")
    await rig.tiers.uploads.flush(30, 30)
    assert (len(rig.server.requests), rig.tiers.uploads.sent, rig.tiers.uploads.left_on_volume) == (5, 0, 5)
    assert "it is full" in rig.tiers.uploads.drop_cause
    assert not rig.remote.reads.is_open


async def test_the_queue_and_the_scratch_are_bounded(rig, tmp_path):
    scratch = ScratchFiles(tmp_path / "small", max_bytes=3 * 4096)
    files = [await scratch.write(chunks_of(b"object")) for _ in range(3)]
    with pytest.raises(OSError, match="no room"):
        await scratch.write(chunks_of(b"object"))
    uploads = UploadQueue(rig.remote, MAIN, rig.local.get, scratch, max_queued=2)
    for number, file in enumerate(files):
        uploads.add(f"{OBJECT}{number}", file)
    await uploads.flush(30, 30)
    assert (uploads.sent, uploads.dropped, list((tmp_path / "small").iterdir())) == (2, 1, [])
    assert (await scratch.write(chunks_of(bytes(3 * 4096)))).size == 3 * 4096


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110 - the scripted server has no event for this
            await asyncio.sleep(0.01)


@contextlib.contextmanager
def sending_unsent(tiers):
    task = asyncio.create_task(tiers.send_unsent())
    yield
    task.cancel()


@pytest.mark.parametrize("has_volume", [True, False])
@pytest.mark.parametrize("status", [503, 507])
async def test_a_dropped_write_is_not_counted_and_is_tried_again(rig, status, has_volume):
    rig.tiers.local = rig.local if has_volume else None
    rig.server.answer = b"HTTP/1.1 %d Dropped\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status
    with sending_unsent(rig.tiers) if has_volume else contextlib.nullcontext():
        await asyncio.sleep(0)
        await put(rig.tiers, OBJECT, b"object")
        await until(lambda: rig.remote.faults.count)
        assert rig.tiers.uploads.sent == 0
        rig.server.answer = None
        await until(lambda: rig.tiers.uploads.sent)
    assert (rig.server.entries, rig.tiers.uploads.lost, rig.tiers.uploads.left_on_volume) == ({OBJECT: b"object"}, 0, 0)
    assert await rig.local.unsent(MAIN, 0) == []


async def test_unsent_entries_delay_no_job_and_a_bazel_result_waits_for_its_own_image(rig):
    other_image = f"{ACTION}/{'a' * 64}/2"
    for key in (other_image, OBJECT):
        await put(rig.local, key, b"")
        rig.local.store.note_unsent(MAIN, key, True)
    rig.server.held[OBJECT] = release = asyncio.Event()
    with sending_unsent(rig.tiers):
        await until(lambda: ("PUT", OBJECT) in rig.server.requests)
        await asyncio.wait_for(rig.tiers.uploads.flush(60, 60), 10)
        release.set()
        await until(lambda: rig.tiers.uploads.sent)
    assert list(rig.server.entries) == [OBJECT]
    assert [key for _, key in await rig.local.unsent(MAIN, 0)] == [other_image]


@pytest.mark.parametrize("named", ["trusted", "pr-1", "pr-2"])
async def test_a_result_and_its_bundled_blob_are_trusted_only_on_the_shared_caches_word(rig, named):
    parts = (naming(b"output", 2, 2), b"output")
    answer = bundled(b"".join(len(part).to_bytes(4) + part for part in parts))
    rig.server.answer = answer.replace(b"\r\n", b"\r\nWarmforge-Scope: %s\r\n" % named.encode(), 1)
    assert [await read(rig.tiers, key, PULL_REQUEST) for key in (ACTION, blob_key(b"output"))] == list(parts)
    await rig.tiers.settle()
    assert await read(rig.local, ACTION, MAIN) == (parts[0] if named == "trusted" else None)
    await rig.local.flush()
    assert [(row.scope, row.files) for row in rig.local.store.scopes()] == [(named.replace("2", "1"), 2)]


@pytest.mark.parametrize("fetched", [b"fetched", bytes(100_000)], ids=["tiny", "small"])
async def test_a_copy_that_waits_to_be_written_does_not_replace_the_jobs_own_write(rig, fetched):
    rig.server.entries[OBJECT] = fetched
    assert await read(rig.tiers, OBJECT) == fetched
    await put(rig.tiers, OBJECT, b"written")
    await rig.tiers.settle()
    assert await read(rig.local, OBJECT) == b"written"


async def test_an_entry_that_arrives_after_a_purge_was_followed_is_not_kept(rig):
    rig.server.entries[OBJECT], rig.server.held[OBJECT] = b"purged", asyncio.Event()
    reading = asyncio.create_task(read(rig.tiers, OBJECT))
    await until(lambda: rig.server.requests)
    rig.remote.mark = "new"
    rig.server.held[OBJECT].set()
    assert (await reading, await read(rig.local, OBJECT)) == (b"purged", None)


async def test_a_trusted_blob_that_fits_neither_free_room_nor_the_scratch_still_reaches_a_pull_request(rig, tmp_path):
    with contextlib.closing(DiskStore(tmp_path / "small", StoreLimits(4 << 20))) as store:
        tiers = TieredCache(ScratchFiles(tmp_path / "small-scratch", len(LARGE) // 2))
        tiers.local = LocalBackend(store)
        await put(tiers.local, OBJECT, bytes(3 << 20))
        tiers.attach(rig.remote)
        rig.server.answer = b"HTTP/1.1 200 OK\r\nWarmforge-Scope: trusted\r\nContent-Length: 600000\r\n\r\n" + LARGE
        assert await read(tiers, blob_key(LARGE), PULL_REQUEST) == LARGE
        assert await tiers.local.has(MAIN, OBJECT)
        assert not await tiers.local.has(MAIN, blob_key(LARGE))
