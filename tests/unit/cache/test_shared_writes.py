"""What a replica says about its writes, and what it keeps in the bucket. The bucket's objects are in memory."""

import asyncio
import contextlib
from collections import Counter

import pytest
from obstore.store import MemoryStore

from tests.support.loads import RESULT, blobs, result_of_tree, tree_of
from warmforge.cache.backend import NotStored, chunks_of
from warmforge.cache.http.shares import CALLER
from warmforge.cache.server import bucket as buckets
from warmforge.cache.server.replica import Replica
from warmforge.cache.server.writes import CheckedWrites
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.protocol.scopes import CacheAccess

MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted")
SIZE = 8 << 20


def pull_request(number, repository="acme/app"):
    return CacheAccess(repository=repository, read=(f"pr-{number}",), write=f"pr-{number}")


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(buckets, "S3Store", lambda *_, **__: MemoryStore())
    return buckets.CacheBucket("s3://name/prefix")


@pytest.fixture
def new_replica(tmp_path, bucket):
    async def start():
        store = stores.enter_context(contextlib.closing(DiskStore(tmp_path / str(len(started)), StoreLimits(SIZE))))
        started.append(replica := Replica(store, LocalBackend(store), bucket))
        replica.store, replica.front = store, CheckedWrites(replica, store, replica.writes, drops_silently=False)
        await replica.start()
        return replica

    started = []
    with contextlib.ExitStack() as stores:
        yield start


async def put(replica, access, key, content):
    await replica.front.put(access, key, len(content), chunks_of(content))


@contextlib.contextmanager
def blip(bucket):
    async def fail(*_):
        raise OSError("the bucket is away")

    bucket.put = fail
    yield
    del bucket.put


@pytest.mark.parametrize("size", [0, 5000, 600_000])
async def test_a_write_during_a_blip_is_reported_and_arrives_later(new_replica, bucket, size):
    first, second = await new_replica(), await new_replica()
    with blip(bucket), pytest.raises(NotStored):
        await put(first, MAIN, "key", bytes(size))
    assert (await first.has(MAIN, "key"), await first.get(MAIN, "key") is None) == (False, False)
    assert (first.unsent, first.writes) == (1, {"delayed": 1})
    await first.finish_uploads(30)
    assert (first.unsent, await first.has(MAIN, "key"), await second.has(MAIN, "key")) == (0, True, True)


async def test_a_delayed_write_that_is_evicted_counts_as_dropped(new_replica, bucket):
    replica = await new_replica()
    with blip(bucket), pytest.raises(NotStored):
        await put(replica, MAIN, "key", b"a")
    replica.store.purge("acme/app", None)
    await replica.finish_uploads(30)
    assert (replica.unsent, replica.writes["dropped"]) == (0, 1)


async def test_writes_of_one_key_at_once_all_succeed_and_the_bucket_agrees_with_the_replica(new_replica):
    first, second = await new_replica(), await new_replica()
    await asyncio.gather(*(put(first, MAIN, "key", bytes([number])) for number in range(10)))
    assert first.writes == {"stored": 10}
    assert await second.get(MAIN, "key") == await first.get(MAIN, "key")


async def test_an_entry_over_the_quota_is_refused_for_good(new_replica):
    replica = await new_replica()
    with pytest.raises(NotStored) as refusal:
        await put(replica, pull_request(1), "key", bytes(SIZE // 3))
    assert (refusal.value.lasting, replica.writes) == (True, {"dropped": 1})


async def test_one_callers_slow_uploads_leave_room_for_the_others(new_replica):
    async def stalled():
        yield b"a"
        await asyncio.Event().wait()

    async def slow(number):
        CALLER.set("slow")
        await replica.front.put(pull_request(1, "acme/other"), str(number), SIZE // 32, stalled())

    replica = await new_replica()
    uploads = [asyncio.create_task(slow(number)) for number in range(64)]
    await asyncio.sleep(0)
    await put(replica, pull_request(7), "key", bytes(600_000))
    for upload in uploads:
        upload.cancel()
    await asyncio.wait(uploads)
    assert await (await new_replica()).has(pull_request(7), "key")


async def test_pull_requests_fill_only_so_much_of_the_bucket_and_the_largest_pays(new_replica, bucket):
    replicas, content = [await new_replica(), await new_replica()], bytes(SIZE // 40)
    kept = [MAIN, pull_request(1), pull_request(2, "acme/other")]
    for access in kept:
        await put(replicas[0], access, "key", content)
    for number in range(120):
        await put(replicas[number % 2], pull_request(2), str(number), content)
        assert sum([found.size async for found in bucket.untrusted("acme/app")]) <= 1.11 * SIZE
    reader = await new_replica()
    assert [await reader.has(access, "key") for access in kept] == [True] * 3
    assert [await reader.has(pull_request(2), key) for key in ("0", "119")] == [False, True]


async def test_the_check_of_a_large_result_goes_on_where_the_last_one_stopped(new_replica, bucket):
    contents = [b"%d" % number for number in range(300)]
    tree, writer, reader = tree_of(contents), await new_replica(), await new_replica()
    for path, content in (blobs(tree, *contents) | {RESULT: result_of_tree(tree)}).items():
        await put(writer, MAIN, path[1:], content)
    asked, has = Counter(), bucket.has

    async def counting(path):
        asked[path] += 1
        if len(asked) == 200 and asked[path] == 1:
            lookup.cancel()
        return await has(path)

    bucket.has = counting
    lookup = asyncio.create_task(reader.get_result(MAIN, RESULT[1:]))
    await asyncio.wait([lookup])
    assert lookup.cancelled()
    assert await reader.get_result(MAIN, RESULT[1:]) == result_of_tree(tree)
    assert len(asked) == 300
    assert asked.total() < 400
