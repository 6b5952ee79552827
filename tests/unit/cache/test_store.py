import contextlib
import itertools
import os
import random
import shutil
import sqlite3

import pytest

from warmforge.cache.backend import SMALL_BYTES, LargeEntry, read_start
from warmforge.cache.store.directory import StoreUnavailable
from warmforge.cache.store.disk import USE_RESOLUTION_SECONDS, DiskStore
from warmforge.cache.store.index import TINY_BYTES, Index
from warmforge.cache.store.limits import BLOCK_BYTES, StorageUsage, StoreLimits, charge
from warmforge.protocol.scopes import CacheAccess

MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted")
OTHER = CacheAccess(repository="acme/other", read=("trusted",), write="trusted")
PR_1 = CacheAccess(repository="acme/app", read=("pr-1", "trusted"), write="pr-1")
PR_2 = CacheAccess(repository="acme/app", read=("pr-2", "trusted"), write="pr-2")
READER = CacheAccess(repository="acme/app", read=("trusted",), write=None)
ROOMY = StoreLimits(64 << 20)
FILE_BYTES = TINY_BYTES + 1  # the least that gets a file
MINUTES = itertools.count(step=USE_RESOLUTION_SECONDS)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "store"


def opened(root, limits=ROOMY):
    return contextlib.closing(DiskStore(root, limits, clock=lambda: next(MINUTES)))


def put(store, access, key, content):
    with contextlib.closing(store.begin(access, key, len(content))) as upload:
        upload.write(content)
        upload.commit()


def get(store, access, key):
    record = store.find(access, key)
    entry = record and store.read(record)
    return read_start(entry, entry.size) if isinstance(entry, LargeEntry) else entry


def files(root):
    return sorted(path for folder in ("objects", "incoming") for path in (root / folder).rglob("*") if path.is_file())


def in_index(root):
    with contextlib.closing(sqlite3.connect(root / "index.sqlite")) as index:
        return [content for (content,) in index.execute("SELECT content FROM contents")]


def stored(root):
    return sorted([*in_index(root), *(path.read_bytes() for path in files(root))])


def disk(free_bytes, free_inodes=10**9):
    return os.statvfs_result((4096, 4096, 10**9, 0, free_bytes // 4096, 10**9, 0, free_inodes, 0, 255))


@pytest.mark.parametrize("size", [0, 1, TINY_BYTES, FILE_BYTES, SMALL_BYTES, SMALL_BYTES + 1])
def test_an_entry_is_served_at_once_and_after_reopening(root, size):
    content = random.Random(size).randbytes(size)
    with opened(root) as store:
        put(store, MAIN, "key", content)
        assert get(store, MAIN, "key") == content
    with opened(root) as store:
        assert get(store, READER, "key") == content
        assert store.begin(READER, "key", size) is None


@pytest.mark.parametrize("seed", range(8))
def test_the_store_serves_what_was_last_written_and_evicts_only_in_the_writers_quota(root, seed):
    chance = random.Random(seed)
    limits = StoreLimits(bytes=chance.choice([24, 400]) * BLOCK_BYTES, files=chance.choice([12, 400]))
    model = {True: {}, False: {}}
    for _ in range(2):
        with opened(root, limits) as store:
            for _ in range(150):
                access, key = chance.choice([MAIN, OTHER, PR_1, PR_2, READER]), str(chance.randrange(12))
                if access.write and chance.random() < 0.5:
                    content = chance.randbytes(chance.choice([0, *[chance.randrange(3 * BLOCK_BYTES)] * 9]))
                    put(store, access, key, content)
                    store.settle()
                    model_put(model, store, access, key, content)
                else:
                    assert get(store, access, key) == model_get(model, access, key)
                store.settle()
            kept = [content for entries in model.values() for content in entries.values()]
            assert store.usage() == (sum(charge(len(content)) for content in kept), len(kept))
            assert stored(root) == sorted(kept)


def model_put(model, store, access, key, content):
    """Which entries go is the store's choice. Those of the other quota stay in the model, so a loss there shows."""
    trusted = access.write == "trusted"
    entries, quota = model[trusted], store.limits.quota(trusted)
    entries[access.repository, access.write, key] = content

    def fits():
        return len(entries) <= quota.files and sum(charge(len(kept)) for kept in entries.values()) <= quota.bytes

    for repository, scope, name in [] if fits() else list(entries):
        if store.find(CacheAccess(repository=repository, read=(scope,), write=None), name) is None:
            del entries[repository, scope, name]
    assert fits()


def model_get(model, access, key):
    found = (model[scope == "trusted"].get((access.repository, scope, key)) for scope in access.read)
    return next((content for content in found if content is not None), None)


@pytest.mark.parametrize("size", [10, FILE_BYTES])
def test_a_short_upload_leaves_the_old_entry_and_nothing_else(root, size):
    with opened(root) as store:
        put(store, MAIN, "key", b"old")
        with contextlib.closing(store.begin(MAIN, "key", size)) as upload:
            upload.write(b"new")
            with pytest.raises(ValueError, match="length"):
                upload.commit()
        assert get(store, MAIN, "key") == b"old"
    assert stored(root) == [b"old"]


def test_unfinished_uploads_count_against_their_own_quota(root):
    with opened(root, StoreLimits(16 * BLOCK_BYTES)) as store:
        with contextlib.closing(store.begin(PR_1, "a", 4 * BLOCK_BYTES)):
            assert store.begin(PR_2, "b", 1) is None
            put(store, MAIN, "c", bytes(12 * BLOCK_BYTES))
        put(store, PR_2, "b", b"1")
        assert get(store, PR_2, "b") == b"1"


@pytest.mark.parametrize(
    ("size", "damage"),
    [
        (FILE_BYTES, lambda path: path.write_bytes(bytes(FILE_BYTES))),
        (FILE_BYTES, lambda path: os.truncate(path, 50)),
        (FILE_BYTES, os.unlink),
        (SMALL_BYTES + 1, lambda path: os.truncate(path, 50)),
        (SMALL_BYTES + 1, os.unlink),
    ],
)
def test_a_torn_entry_is_a_miss_and_is_dropped(root, size, damage):
    with opened(root) as store:
        put(store, MAIN, "key", b"x" * size)
    damage(*files(root))
    with opened(root) as store:
        assert get(store, MAIN, "key") is None
        assert store.find(MAIN, "key") is None
        store.settle()
        assert (store.usage(), files(root)) == ((0, 0), [])


def test_a_tiny_entry_that_changed_inside_the_index_is_a_miss_and_is_dropped(root):
    with opened(root) as store:
        put(store, MAIN, "key", b"the right bytes")
    index = root / "index.sqlite"
    index.write_bytes(index.read_bytes().replace(b"the right bytes", b"the wrong bytes"))
    with opened(root) as store:
        assert not store.is_present(store.find(MAIN, "key"))
        assert get(store, MAIN, "key") is None
    assert stored(root) == []


def test_tiny_entries_take_no_more_room_than_they_are_charged_and_give_it_back(root):
    DiskStore(root, ROOMY).close()
    empty = (root / "index.sqlite").stat().st_size
    with opened(root) as store:
        for number in range(1000):
            put(store, MAIN, str(number), bytes(TINY_BYTES))
    assert (root / "index.sqlite").stat().st_size - empty <= 1.05 * 1000 * BLOCK_BYTES
    with opened(root) as store:
        assert store.purge("acme/app", None) == (1000 * BLOCK_BYTES, 1000)
    assert (root / "index.sqlite").stat().st_size == empty


@pytest.mark.parametrize("content", [b"", b"1"])
def test_tiny_entries_make_the_file_system_look_neither_larger_nor_smaller(root, monkeypatch, content):
    with opened(root) as store:
        for number in range(1000):
            put(store, MAIN, str(number), content)
    monkeypatch.setattr(os, "statvfs", lambda _: disk(1 << 20, free_inodes=100))
    with opened(root) as store:
        assert store.limits == StoreLimits(int(0.95 * ((1 << 20) + (root / "index.sqlite").stat().st_size)), 90)


def test_a_large_entry_is_synced_before_it_can_be_found(root, monkeypatch):
    with opened(root) as store:
        found_at_sync = []
        monkeypatch.setattr(os, "fsync", lambda _: found_at_sync.append(store.find(MAIN, "key")))
        put(store, MAIN, "key", bytes(SMALL_BYTES + 1))
        assert found_at_sync == [None]


def test_what_a_crash_leaves_unindexed_is_removed_at_the_next_start(root, tmp_path):
    with opened(root) as store:
        put(store, MAIN, "indexed", b"1")
        store.settle()
        for number in range(1100):  # into a second folder
            put(store, MAIN, str(number), bytes(FILE_BYTES if number % 3 else 1))
        with contextlib.closing(store.begin(MAIN, "unfinished", FILE_BYTES)) as upload:
            upload.write(b"3")
            crashed = shutil.copytree(root, tmp_path / "crashed")
    with opened(crashed) as store:
        assert stored(crashed) == [b"1"]
        put(store, MAIN, "later", b"4")
        assert [get(store, MAIN, key) for key in ("indexed", "0", "later")] == [b"1", None, b"4"]


def test_entries_that_the_index_could_not_take_leave_no_files(root, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with opened(root) as store:
        put(store, MAIN, "key", bytes(FILE_BYTES))
        with monkeypatch.context() as patch:
            patch.setattr(Index, "update", fail)
            with pytest.raises(sqlite3.OperationalError):
                store.maintain()
        assert (get(store, MAIN, "key"), files(root)) == (None, [])


@pytest.mark.parametrize("size", [1, FILE_BYTES])
def test_a_full_disk_drops_writes_and_evicts_nothing(root, monkeypatch, size):
    with opened(root) as store:
        put(store, MAIN, "kept", b"1")
        monkeypatch.setattr(os, "statvfs", lambda _: disk(ROOMY.spare_bytes - BLOCK_BYTES))
        with pytest.raises(OSError, match="No space"):
            put(store, PR_1, "dropped", bytes(size))
        store.settle()
        assert stored(root) == [b"1"]


def test_entries_that_wait_in_memory_count_against_the_free_space(root, monkeypatch):
    with opened(root) as store:
        monkeypatch.setattr(os, "statvfs", lambda _: disk(ROOMY.spare_bytes + 20 * BLOCK_BYTES))
        for number in range(10):
            put(store, MAIN, str(number), b"1")
        with pytest.raises(OSError, match="No space"):
            put(store, MAIN, "dropped", b"1")


def test_limits_shrink_to_the_file_system_however_much_of_it_the_store_already_uses():
    empty = StoreLimits(1 << 40).fitted(StorageUsage(0, 0), disk(1 << 30, 1000))
    assert empty == StoreLimits(1 << 40).fitted(StorageUsage(1 << 29, 400), disk(1 << 29, 600))
    assert (empty.bytes, empty.files) == (int(0.95 * (1 << 30)), 900)


def test_a_store_has_one_user(root):
    with opened(root), pytest.raises(StoreUnavailable, match="in use"):
        opened(root)


@pytest.mark.parametrize(("name", "reason"), [("format", "does not know"), ("objects", "not a Warmforge cache")])
def test_an_unknown_directory_is_left_as_it_is(root, name, reason):
    root.mkdir()
    (root / name).write_text("warmforge-cache 2\n")
    with pytest.raises(StoreUnavailable, match=reason):
        opened(root)
    assert [(path.name, path.read_text()) for path in root.iterdir()] == [(name, "warmforge-cache 2\n")]


def test_an_unwritable_directory_is_unavailable(root):
    root.touch()
    with pytest.raises(StoreUnavailable, match="cannot be written"):
        opened(root)


def test_a_damaged_store_is_unavailable_once_and_then_starts_empty(root):
    with opened(root) as store:
        put(store, MAIN, "key", bytes(FILE_BYTES))
    (root / "index.sqlite").write_bytes(b"garbage" * 1000)
    with pytest.raises(StoreUnavailable, match="damaged"):
        opened(root)
    with opened(root) as store:
        assert get(store, MAIN, "key") is None
        put(store, MAIN, "key", b"new")
        for _ in range(3):
            store.maintain()
        assert get(store, MAIN, "key") == b"new"
        assert not (root / "discarded").exists()


def test_the_last_of_several_writes_in_one_batch_stays_and_no_remembered_record_outlives_a_commit(root):
    with opened(root) as store:
        for contents in ([b"tiny", bytes(FILE_BYTES), b"a" * FILE_BYTES], [b"b" * FILE_BYTES, b"last"]):
            for content in contents:
                put(store, MAIN, "key", content)
            store.settle()
            assert get(store, MAIN, "key") == contents[-1]
            assert (stored(root), store.usage().files) == ([contents[-1]], 1)


def test_the_quick_way_to_put_a_tiny_entry_keeps_the_quotas(root):
    with opened(root, StoreLimits(40 * BLOCK_BYTES)) as store:
        assert not store.put_tiny(READER, "key", b"tiny")
        assert not store.put_tiny(MAIN, "key", bytes(FILE_BYTES))
        for number in range(35):
            assert store.put_tiny(MAIN, str(number), b"%d" % number)
        assert not store.put_tiny(PR_1, "copy", b"tiny", "trusted")
        store.settle()
        assert (store.usage().files, get(store, PR_1, "34")) == (30, b"34")
