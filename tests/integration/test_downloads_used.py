"""A job gets the downloads that jobs of its name have used."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest

from sandbox.commands import run
from tests.integration import agent_harness, test_downloads, tier_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST
from tests.integration.test_downloads import DEFAULTS, finish
from tests.integration.test_downloads_forks import fork
from tests.integration.tier_harness import Link
from tests.support.manual_clock import ManualClock
from tests.support.origin import Origin
from warmforge.agent.downloads.transfers import DownloadTransfers
from warmforge.agent.settings import AgentSettings
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.store import DownloadStore
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.protocol import pod as layout
from warmforge.protocol.scopes import CacheAccess

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared
prepare, job, bazel = test_downloads.prepare, test_downloads.job, test_downloads.bazel

PIP, DATASETS = "~/.cache/pip", "~/datasets"
OTHER_PULL_REQUEST = {**MAIN, "read": ["pr-8", "trusted"], "write": "pr-8"}
BUILD, LINT = "b1", "11"


class Volume:
    """Runs the agent's part of each job in this process, on a clock that the test sets."""

    def __init__(self, folder, path):
        self.clock, self.path, self._folder = ManualClock(), path, folder
        self.tiers = TieredCache(ScratchFiles(folder / "spool"))
        self.tiers.local = LocalBackend(DiskStore(folder / "volume", StoreLimits(64 << 20)))

    async def job(self, name, needs=(), access=MAIN, after_days=0):
        """Reads the files that it needs, and downloads those that are missing. Returns the names of the restored."""
        self.clock.jump(after_days * 86400)
        shutil.rmtree(pod := self._folder / "pod", ignore_errors=True)
        (files := pod / "0/http").mkdir(parents=True)
        environment = dict.fromkeys([layout.ENV_OPERATOR_URL, layout.ENV_OPERATOR_CA], "")
        environment |= dict.fromkeys(["WARMFORGE_AGENT_STATE_DIR", "WARMFORGE_AGENT_DIRECTORIES_DIR"], str(pod))
        settings = AgentSettings(environment | {layout.ENV_CACHE_DIRECTORIES: json.dumps([self.path])})
        transfers = DownloadTransfers(settings, self.tiers, self.clock)
        await transfers.restore(CacheAccess(**access), name)
        restored = "".join(sorted(os.listdir(files)))
        for file in needs:
            if file in restored:
                assert (files / file).read_text() == f"content of {file}"
            else:
                (files / file).write_text(f"content of {file}")
        self.closing = await transfers.save(CacheAccess(**access), name)
        return restored

    def store(self, access):
        return DownloadStore(self.tiers, CacheAccess(**access), self.clock)


@pytest.fixture
def volume(tmp_path):
    with contextlib.ExitStack() as cleanup:

        def create(path=PIP, option="relatime"):
            run("mount", "-t", "tmpfs", "-o", f"size=128m,{option}", "tmpfs", tmp_path)
            cleanup.callback(run, "umount", "--lazy", tmp_path)
            created = Volume(tmp_path, path)
            cleanup.callback(created.tiers.local.store.close)
            return created

        yield create


async def test_each_name_gets_its_own_files_and_a_new_need_is_warm_by_the_next_run(volume):
    cache = volume()
    assert await cache.job(BUILD, "ab") == ""
    assert [await cache.job(LINT), await cache.job(LINT)] == ["", ""]
    assert await cache.job(LINT, "bc") == ""
    assert "saved 1 file" in cache.closing
    assert [await cache.job(LINT, "bc"), await cache.job(BUILD, "ab")] == ["bc", "ab"]


async def test_a_pull_request_adds_to_the_trusted_list_only_for_itself(volume):
    cache = volume()
    await cache.job(BUILD, "a")
    await cache.job(LINT, "b")
    assert await cache.job(BUILD, "bc", PULL_REQUEST) == "a"
    assert await cache.job(BUILD, "bc", PULL_REQUEST, after_days=5) == "abc"
    assert [await cache.job(BUILD, "a", access) for access in (OTHER_PULL_REQUEST, MAIN)] == ["a", "a"]


async def test_a_file_leaves_the_list_after_days_of_disuse_but_not_of_idleness(volume):
    cache = volume()
    await cache.job(BUILD, "ab")
    assert await cache.job(BUILD, "ab", after_days=7) == "ab"
    assert await cache.job(BUILD, "", after_days=3) == "ab"  # it failed early
    assert await cache.job(BUILD, "a", after_days=2) == "ab"
    assert await cache.job(BUILD, "", after_days=5) == "a"
    assert await cache.job(BUILD) == ""


@pytest.mark.parametrize("path", [PIP, DATASETS])
async def test_without_access_times_a_file_counts_as_used_until_it_expires(volume, path):
    cache = volume(path, "noatime")
    await cache.job(BUILD, "a")
    assert [await cache.job(BUILD, "a", after_days=5) for _ in range(5)] == ["a", "a", "a", "", "a"]
    assert await cache.job(LINT) == ""


async def test_any_other_folder_is_restored_whole_or_not_at_all(volume):
    cache = volume(DATASETS)
    await cache.job(BUILD, "abc")
    assert await cache.job(LINT, "a") == ""
    assert [await cache.job(LINT, "a", after_days=2) for _ in range(3)] == ["abc"] * 3
    assert [await cache.job(LINT, after_days=5), await cache.job(LINT)] == ["abc", ""]


async def test_every_new_name_gets_the_files_from_before_the_lists_until_they_would_expire(volume):
    cache = volume()
    now = int(cache.clock())
    old = {"http/x": manifest.File(now, now, 0, False, b"")}
    await cache.store(MAIN).add_files(PIP, old, {})
    assert await cache.job(BUILD, "a") == "x"
    assert await cache.job(LINT, access=PULL_REQUEST) == "ax"
    assert await cache.job(LINT, access=PULL_REQUEST) == ""
    assert await cache.job(LINT, after_days=13) == "ax"
    assert await cache.job("ee", after_days=2) == ""


async def test_a_forks_list_names_and_brings_only_public_files(volume):
    cache = volume()
    await cache.job(BUILD, "ps")
    await cache.job(LINT, "q")
    assert await cache.job(BUILD, "pq", fork(1)) == ""
    assert await cache.job(BUILD, "p", fork(2)) == "p"  # and no fork adds to another's list

    # A fork that guesses the private file's name learns nothing, and gets nothing.
    name, now, hostile = f"{PIP} used by {BUILD}", int(cache.clock()), cache.store(fork(3))
    await hostile.add_entries(name, {"http/s": manifest.File(now, now, 0, False, b"")}, {})
    assert set((await hostile.manifests(name, "trusted"))[0]) == {"ran", "http/p"}
    assert await cache.job(BUILD, access=fork(3)) == "p"


def written(pod):
    return int(Path(f"/proc/{pod.agent.pid}/io").read_text().split("wchar:")[1].split()[0])


def test_what_the_shared_cache_has_is_not_sent_again_and_is_written_once(job, shared):
    def download(pod, files):
        (folder := pod.home / ".cache/pip/http").mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return folder

    files = {"large": os.urandom(4 << 20), "tool": b"#!", **{str(number): os.urandom(50_000) for number in range(9)}}
    first = job(paths=[PIP], name_key=BUILD)
    download(first, files | {"only the first": b"1", "edited": b"1" * 100_000})
    finish(first)

    with contextlib.closing(Link(shared.port)) as link:
        second = job(PULL_REQUEST, [PIP], url=link.url, name_key=LINT)
        assert (test_downloads.read(second), "Download caches" in second.opening) == ({}, False)
        (download(second, files | {"edited": b"2" * 100_000}) / "tool").chmod(0o755)
        assert "saved 2 files" in finish(second)
        assert len(link.sent) < 130_000

    third = job(PULL_REQUEST, [PIP], name_key=LINT)
    assert test_downloads.read(third) == test_downloads.read(second)
    assert 4 << 20 < written(third) - written(job(paths=[PIP], name_key="ee")) < 6 << 20


def test_a_file_whose_piece_is_lost_is_sent_again(job, shared):
    first = job()
    test_downloads.write(first, {"file": (content := os.urandom(100_000))})
    finish(first)
    listed = shared.request(MAIN, "GET", test_downloads.MANIFEST)[1]
    shared.close()
    shutil.rmtree(shared.folder)
    assert shared.start().request(MAIN, "PUT", test_downloads.MANIFEST, listed)[0] == 201

    second = job()
    test_downloads.write(second, {"file": content})
    assert "saved 1 file" in finish(second)
    assert test_downloads.read(job()) == {"file": content}


def test_the_first_job_of_a_name_gets_bazels_downloads_when_bazel_starts(job, bazel):
    with Origin() as origin:
        wanted, other = origin.bazel_project("wanted"), origin.bazel_project("other")
        first = job(paths=DEFAULTS, name_key=BUILD)
        assert [bazel(first, wanted), bazel(first, other)] == ["wanted", "other"]
        finish(first)

    renamed = job(PULL_REQUEST, DEFAULTS, name_key=LINT)
    assert test_downloads.read(renamed) == {}
    assert bazel(renamed, wanted) == "wanted"
    assert "Download caches: restored 4 files" in finish(renamed)
    assert sorted(test_downloads.read(job(PULL_REQUEST, DEFAULTS, name_key=LINT)).values()) == [b"", b"wanted"]


def test_a_first_run_gets_a_folder_when_a_step_names_it_unless_it_has_changed_the_folder(job):
    def step(pod, script):
        (path := pod.runner_dir / "_work/_temp/step.sh").parent.mkdir(exist_ok=True)
        path.write_text(script)
        return pod.step(pod.runner_dir / "_shells/bash", "-e", path)

    first = job(name_key=BUILD)
    test_downloads.write(first, {"file": b"stored"})
    finish(first)

    reading = job(PULL_REQUEST, name_key=LINT)
    (installer := reading.runner_dir / "_work/_temp/installer.sh").parent.mkdir(exist_ok=True)
    installer.write_text("#" * 100_000 + " data ")  # no step reads such a file to its end
    assert (step(reading, "echo database metadata"), test_downloads.read(reading)) == ("database metadata\n", {})
    assert step(reading, "cat ~/data/file") == "stored"
    assert "Download caches: restored 1 file" in finish(reading)

    writing = job(OTHER_PULL_REQUEST, name_key=LINT)
    test_downloads.write(writing, {"own": b"new"})
    assert step(writing, "ls ~/data/") == "own\n"
