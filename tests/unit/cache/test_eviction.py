"""What a store keeps when its quota or its disk is too small."""

import contextlib
import errno
import os
import sqlite3
import threading

import pytest

from tests.unit.cache.test_store import FILE_BYTES, MAIN, OTHER, PR_1, PR_2, disk, files, get, put
from warmforge.cache.backend import chunks_of
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.eviction_policy import IDLE_SECONDS
from warmforge.cache.store.index import Index
from warmforge.cache.store.limits import BLOCK_BYTES, StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.protocol.layers import PIECE_PREFIX

FITTING = 300  # trusted entries
LIMITS = StoreLimits(400 * BLOCK_BYTES)


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(tmp_path, clock):
    with contextlib.closing(DiskStore(tmp_path, LIMITS, clock)) as opened:
        yield opened


def build(store, clock, numbers, access=MAIN, seconds_each=1.0):
    """The share of hits."""
    hits = 0
    for count, number in enumerate(numbers):
        clock.now += seconds_each
        if get(store, access, str(number)) is None:
            put(store, access, str(number), b"object")
        else:
            hits += 1
        if count % 5 == 0:
            store.settle()
    store.settle()
    return hits / len(numbers)


def held(store, access, numbers):
    reader = access.model_copy(update={"write": None})
    return sum(store.find(reader, str(number)) is not None for number in numbers)


def copy(store, key, size=1):
    upload = store.begin(PR_1, key, size, copy_of="trusted")
    if upload is not None:
        upload.write(bytes(size))
        upload.commit()
    return upload is not None


@pytest.mark.parametrize("seconds_each", [0, 0.01, 1])
@pytest.mark.parametrize(("share", "least"), [(1.05, 0.8), (1.5, 0.25)])
def test_a_build_larger_than_the_quota_keeps_hitting_also_in_a_new_process(tmp_path, clock, seconds_each, share, least):
    rates = []
    for _ in range(5):
        with contextlib.closing(DiskStore(tmp_path, LIMITS, clock)) as store:
            rates.append(build(store, clock, range(int(FITTING * share)), seconds_each=seconds_each))
    assert min(rates[1:]) >= least


def test_a_build_that_changes_a_little_each_time_keeps_hitting(store, clock):
    rates = [build(store, clock, [*range(300), *range(1000 * run, 1000 * run + 15)]) for run in range(1, 7)]
    assert min(rates[1:]) >= 0.8


@pytest.mark.parametrize("seconds_each", [0.01, 1])
def test_a_new_working_set_replaces_the_old_at_once_and_a_former_one_in_two_builds(store, clock, seconds_each):
    old, new = range(315), range(1000, 1290)
    rates = [build(store, clock, numbers, MAIN, seconds_each) for numbers in (old, old, new, new, old, old, old)]
    assert rates[3] == 1
    assert rates[6] >= 0.8


def test_entries_in_use_outlast_a_stream_of_new_ones(store, clock):
    rates = [build(store, clock, [*range(100), *range(1000 * run, 1000 * run + 150)]) for run in range(1, 6)]
    assert rates[1:] == [100 / 250] * 4


@pytest.mark.parametrize(("quiet", "left"), [(100, 100), (300, 150)])
def test_the_repository_that_holds_most_gives_way(store, clock, quiet, left):
    build(store, clock, range(quiet))
    build(store, clock, range(700), OTHER)
    assert (held(store, MAIN, range(quiet)), held(store, OTHER, range(700))) == (left, FITTING - left)


def test_a_repository_that_nobody_builds_loses_its_share(store, clock):
    build(store, clock, range(100))
    clock.now += IDLE_SECONDS
    build(store, clock, range(FITTING), OTHER)
    assert (held(store, MAIN, range(100)), held(store, OTHER, range(FITTING))) == (0, FITTING)


def test_eviction_goes_on_after_the_clock_went_back(store, clock):
    build(store, clock, range(320))
    clock.now -= 86400
    build(store, clock, range(1000, 1400))
    assert store.usage().files == FITTING
    assert held(store, MAIN, range(1000, 1400)) < 100  # by the clock, they are the oldest


def test_a_pools_scope_has_the_trusted_quota(store, clock):
    pool = MAIN.model_copy(update={"read": ("pool-docker", "trusted"), "write": "pool-docker"})
    build(store, clock, range(200), pool)
    build(store, clock, range(1000, 1200), PR_1)
    assert held(store, pool, range(200)) == 200


def test_copies_for_a_pull_request_take_only_free_room_and_go_first(store, clock):
    build(store, clock, range(100), OTHER)
    build(store, clock, range(100), PR_2)
    assert sum(copy(store, f"copy {number}") for number in range(250)) == 200  # counted before they are indexed
    store.settle()
    assert not copy(store, "one more")
    assert get(store, MAIN, "copy 0") == b"\0"
    build(store, clock, range(100, 299), OTHER)
    assert (held(store, OTHER, range(299)), held(store, PR_2, range(100))) == (299, 100)
    assert held(store, MAIN, [f"copy {number}" for number in range(250)]) == 1  # the one that main has used


async def test_limits_follow_a_disk_that_something_else_fills_and_leaves(tmp_path, clock, monkeypatch):
    size, taken = 40 << 20, 0
    monkeypatch.setattr(os, "statvfs", lambda _: disk(size - taken - sum(f.stat().st_size for f in files(tmp_path))))

    async def write(access, numbers):
        """Faster than any upkeep in the background."""
        store.maintain()
        for number in numbers:
            clock.now += 1
            with contextlib.suppress(OSError):
                await local.put(access, str(number), 256 << 10, chunks_of(bytes(256 << 10)))

    with contextlib.closing(DiskStore(tmp_path, StoreLimits(32 << 20), clock)) as store:
        local = LocalBackend(store)
        await write(MAIN, range(60))
        await write(PR_1, range(500, 520))
        taken = 20 << 20
        await write(PR_1, range(520, 523))
        assert held(store, MAIN, range(60)) == 60
        await write(MAIN, range(100, 140))
        assert held(store, MAIN, range(100, 140)) == 40
        taken = 0
        store.maintain()
        assert store.limits.bytes == 32 << 20


def test_a_disk_too_full_to_note_an_eviction_gets_room_from_the_files(tmp_path, store, monkeypatch):
    for number in range(FITTING // 2):
        put(store, MAIN, str(number), bytes(2 * BLOCK_BYTES))
    store.settle()
    evict = Index.evict

    def needing_room(index, victims):
        if len(files(tmp_path)) > FITTING // 2:
            raise sqlite3.OperationalError("database or disk is full")
        evict(index, victims)

    monkeypatch.setattr(Index, "evict", needing_room)
    put(store, MAIN, "new", bytes(2 * BLOCK_BYTES))
    store.settle()
    assert (store.usage().files, held(store, MAIN, ["new"])) == (FITTING // 2, 1)


@pytest.mark.parametrize("cause", [errno.EIO, errno.EMFILE, errno.EOPNOTSUPP])
async def test_after_an_error_no_read_that_could_wait_runs_on_the_event_loop(store, monkeypatch, cause):
    put(store, MAIN, "key", bytes(FILE_BYTES))
    local, preadv, reads = LocalBackend(store), os.preadv, []

    def failing_once(file, buffers, offset, flags):
        reads.append((threading.current_thread() is threading.main_thread(), flags))
        if len(reads) == 1:
            raise OSError(cause, os.strerror(cause))
        return preadv(file, buffers, offset, 0)

    monkeypatch.setattr(os, "preadv", failing_once)
    assert [await local.get(MAIN, "key") for _ in range(3)] == [bytes(FILE_BYTES)] * 3
    assert (True, 0) not in reads
    assert reads[-1] == ((False, 0) if cause == errno.EOPNOTSUPP else (True, os.RWF_NOWAIT))


def pull(store, clock, numbers):
    return build(store, clock, [f"{PIECE_PREFIX}{number}" for number in numbers])


@pytest.mark.parametrize(("compiled", "kept"), [(100, 100), (FITTING, FITTING // 2)])
def test_images_leave_compile_results_up_to_half_of_the_room(store, clock, compiled, kept):
    build(store, clock, range(compiled))
    pull(store, clock, range(4 * FITTING))
    assert held(store, MAIN, range(compiled)) == pytest.approx(kept, abs=1)


def test_a_build_takes_room_back_from_images(store, clock):
    pull(store, clock, range(FITTING))
    build(store, clock, range(100))
    assert build(store, clock, range(100)) == 1


def test_images_that_do_not_all_fit_hit_in_part(store, clock):
    assert [pull(store, clock, range(FITTING * 3 // 2)) for _ in range(4)][-1] > 0.5
