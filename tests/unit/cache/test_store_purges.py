import contextlib
import shutil

import pytest

from tests.unit.cache.test_store import FILE_BYTES, MAIN, OTHER, PR_1, get, opened, put, stored
from warmforge.cache.store.directory import StoreUnavailable

SCOPES = ("all", "pr-1", "trusted")
OLD, NEW = (MAIN.model_copy(update={"repository_id": number}) for number in (7, 8))


def test_a_followed_purge_hides_at_once_and_only_once_and_the_entries_are_deleted_later(tmp_path):
    with opened(tmp_path) as store:
        for access in (MAIN, OTHER, PR_1):
            put(store, access, access.write, access.repository.encode())
        store.follow("acme/app", SCOPES, {"trusted": "1"})
        assert [get(store, PR_1, key) for key in ("trusted", "pr-1")] == [None, b"acme/app"]
        put(store, MAIN, "later", b"later")
    assert stored(tmp_path) == [b"acme/app", b"acme/other", b"later"]
    with opened(tmp_path) as store:
        store.follow("acme/app", SCOPES, {"trusted": "1"})
        assert get(store, MAIN, "later") == b"later"
        store.follow("acme/app", ("all", "trusted"), {"trusted": "1", "all": "2"})
    assert stored(tmp_path) == [b"acme/other"]


def test_a_server_that_knows_no_purge_removes_nothing_until_it_learns_of_it(tmp_path):
    with opened(tmp_path) as store:
        store.follow("acme/app", SCOPES, {"all": "1"})
        put(store, MAIN, "key", b"1")
        store.follow("acme/app", SCOPES, {})
        assert get(store, MAIN, "key") == b"1"
        store.follow("acme/app", SCOPES, {"all": "1"})
        assert get(store, MAIN, "key") is None


def test_a_crash_in_the_middle_of_a_purge_brings_nothing_back(tmp_path, monkeypatch):
    monkeypatch.setattr("warmforge.cache.store.index.BATCH", 4)
    with opened(tmp_path / "store") as store:
        for number in range(20):
            put(store, MAIN, str(number), b"bad")
        store.follow("acme/app", SCOPES, {"all": "1"})
        assert store.maintain()
        crashed = shutil.copytree(tmp_path / "store", tmp_path / "crashed")
    with opened(crashed) as store:
        assert get(store, MAIN, "19") is None
    assert stored(crashed) == []


@pytest.mark.parametrize("size", [1, FILE_BYTES])
def test_an_upload_that_outlasts_a_purge_does_not_survive_it(tmp_path, size):
    with opened(tmp_path) as store, contextlib.closing(store.begin(MAIN, "key", size)) as upload:
        upload.write(bytes(size))
        store.purge("acme/app", "trusted")
        upload.commit()
        assert get(store, MAIN, "key") is None
    assert stored(tmp_path) == []


def test_the_record_outlives_an_emptied_index_and_a_damaged_record_empties_the_store(tmp_path):
    with opened(tmp_path) as store:
        put(store, MAIN, "key", b"bad")
        store.purge("acme/app", None)
        generations = store.generations("acme/app", SCOPES)
    (tmp_path / "index.sqlite").unlink()
    with opened(tmp_path) as store:
        put(store, MAIN, "key", b"good")
        assert (get(store, MAIN, "key"), store.generations("acme/app", SCOPES)) == (b"good", generations)
    (tmp_path / "purges-v1.json").write_text("{")
    with pytest.raises(StoreUnavailable, match="damaged"):
        opened(tmp_path)
    with opened(tmp_path) as store:
        assert get(store, MAIN, "key") is None


def test_the_first_repository_gets_what_its_name_holds_and_the_next_gets_nothing(tmp_path):
    with opened(tmp_path) as store:
        put(store, MAIN, "key", b"stored without an id")
        store.claim(OLD)
        assert get(store, OLD, "key") == b"stored without an id"
    with opened(tmp_path) as store:
        assert get(store, NEW, "key") is None
        store.claim(NEW)
        assert (get(store, NEW, "key"), get(store, MAIN, "key")) == (None, None)
        put(store, NEW, "key", b"new")
        assert (get(store, OLD, "key"), store.begin(OLD, "key", 1), get(store, MAIN, "key")) == (None, None, b"new")
