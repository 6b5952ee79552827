"""Download caches with the real agent, hooks and shared cache, and with real Bazel and pip."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import tools
from tests.integration import agent_harness, tier_harness
from tests.integration.agent_harness import BASH, MAIN, PULL_REQUEST
from tests.integration.tier_harness import Link, request
from tests.support.bazel import quick_start
from tests.support.origin import BAZEL_BUILD, Origin
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.manifest import File
from warmforge.protocol import pod as layout

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared

DEFAULTS = ["~/.cache/bazel-repository", "~/.cache/pip"]
MANIFEST = "/" + manifest.manifest_key("~/data", "trusted")
NO_VOLUME = {layout.ENV_CACHE_BYTES: ""}


@pytest.fixture
def prepare(new_pod, operator, shared, tmp_path):
    """A pod that is about to start, on an empty volume unless it names one."""
    numbers = itertools.count()

    def create(access=MAIN, paths=("~/data",), volume=None, url=None, name_key="", **environment):
        operator.grant(access, grant=shared.grant(access, url=url), name_key=name_key)
        environment[layout.ENV_CACHE_DIRECTORIES] = json.dumps(paths)
        return new_pod(WARMFORGE_AGENT_CACHE_DIR=str(tmp_path / f"volume-{volume or next(numbers)}"), **environment)

    return create


@pytest.fixture
def job(prepare):
    return lambda *arguments, **options: prepare(*arguments, **options).begin_job()


def write(pod, files):
    for name, content in files.items():
        (pod.home / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (pod.home / "data" / name).write_bytes(content)


def read(pod):
    folder = pod.downloads_dir / "0"
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finish(pod):
    closing = pod.hook("COMPLETED")
    pod.stop()
    return closing


def listed(shared):
    return manifest.decode(shared.request(MAIN, "GET", MANIFEST)[1])


def store(shared, files, used):
    entries = {}
    for path, content in files.items():
        digest = hashlib.sha256(content).digest() if content else b""
        entries[path] = File(int(used), int(used), len(content), False, digest)
        if content:
            assert shared.request(MAIN, "PUT", f"/{manifest.piece_key(digest)}", content)[0] == 201
    return shared.request(MAIN, "PUT", MANIFEST, manifest.encode(entries))[0]


@pytest.fixture
def bazel(tmp_path, in_small_image):
    """Builds in a pod from nothing but its repository cache. The server is kept, to save its start."""
    prefix, root = tools.conda_env("toolchain"), tmp_path / "project"
    root.mkdir()
    shutil.copy(tools.write_bazel_stubs(tmp_path), root / ".bazelrc")
    startup = [f"--output_base={tmp_path}/out", *quick_start(), "--max_idle_secs=120"]
    variables = {"PATH": f"/usr/bin:/bin:{prefix}/bin", "JAVA_HOME": f"{prefix}/lib/jvm", "HOME": str(tmp_path)}
    pods = []

    def run(pod, *command):
        return pod.step(BASH, "-c", f'cd {root} && bazel "$@"', "-", *startup, *command, **variables)

    def build(pod, project, *flags):
        pods.append(pod)
        shutil.copy(pod.home / ".bazelrc", tmp_path)  # another HOME would restart the server
        for name, text in project.items():
            (root / name).write_text(text)
        shutil.rmtree(tmp_path / "out/external/remote", ignore_errors=True)
        (tmp_path / "out/external/@remote.marker").unlink(missing_ok=True)
        run(pod, "clean")
        run(pod, *BAZEL_BUILD, *flags)
        return (root / "bazel-bin/copy.txt").read_text()

    yield build
    if pods:
        run(pods[-1], "shutdown")


def pip_install(pod, url):
    options = ["--no-index", "--trusted-host=127.0.0.1", "--disable-pip-version-check", "--retries=0"]
    return pod.step(sys.executable, "-m", "pip", "install", *options, "--target=site", url)


def test_bazel_and_pip_need_no_origin_in_a_new_pod_and_main_never_gets_a_pull_requests_download(job, bazel):
    with Origin() as origin:
        project, proposed = origin.bazel_project("for main"), origin.bazel_project("proposed")
        wheel = origin.wheel("example")
        first = job(paths=DEFAULTS)
        assert "Download caches" not in first.opening
        assert bazel(first, project) == "for main"
        pip_install(first, wheel)
        assert "Download caches: saved" in finish(first)

        fork = job(PULL_REQUEST, DEFAULTS, volume="common")
        assert bazel(fork, proposed) == "proposed"
        cached = max((fork.downloads_dir / "1").glob("http*/*/*/*/*/*/*"))  # the file with the body
        cached.write_bytes(cached.read_bytes().replace(b"example.py", b"planted.py"))
        assert "Download caches: saved" in finish(fork)

    second = job(paths=DEFAULTS)
    assert "Download caches: restored" in second.opening
    assert bazel(second, project) == "for main"
    assert "Using cached" in pip_install(second, wheel)
    assert "Download caches" not in second.hook("COMPLETED")  # though Bazel has touched its file
    assert set(second.stop().tools) == {"bazel"}

    again = job(PULL_REQUEST, DEFAULTS)
    assert bazel(again, proposed) == "proposed"
    assert b"planted.py" in (again.downloads_dir / cached.relative_to(fork.downloads_dir)).read_bytes()

    after_the_fork = job(paths=DEFAULTS, volume="common")
    assert read(after_the_fork) == read(second)
    assert "Using cached" in pip_install(after_the_fork, wheel)
    with pytest.raises(AssertionError, match="download is disabled"):
        bazel(after_the_fork, proposed, "--experimental_repository_disable_download")  # spares its retries


# bazelbuild/bazel#22652: only the built-in rules tie a download to its URLs.
def test_a_rule_whose_url_changes_without_its_checksum_fails_as_it_would_with_no_cache(job, bazel):
    with Origin() as origin:
        first = job(paths=DEFAULTS)
        assert bazel(first, origin.bazel_project_with_own_rule("version 1", "version 1")) == "version 1"
        finish(first)
        with pytest.raises(AssertionError, match="Checksum was"):
            bazel(job(paths=DEFAULTS), origin.bazel_project_with_own_rule("version 2", "version 1"))


def test_bazels_downloads_without_a_canonical_id_are_not_restored(job, shared):
    now, (named, bare) = int(time.time()), (f"content_addressable/sha256/{digit * 64}" for digit in "12")
    files = dict.fromkeys(
        [f"{named}/file", f"{bare}/file", f"{named}/id-3", f"{named}/tmp-4"], File(now, now, 0, False, b"")
    )
    key = "/" + manifest.manifest_key(DEFAULTS[0], "trusted")
    assert shared.request(MAIN, "PUT", key, manifest.encode(files))[0] == 201
    assert set(read(job(paths=DEFAULTS))) == {f"{named}/file", f"{named}/id-3"}


def test_jobs_add_to_each_other_and_send_only_what_changed(job, shared):
    large = os.urandom(2 * manifest.PIECE_BYTES + 5)
    on_a_volume = job(volume="kept")
    write(on_a_volume, {"large": large, "a b/é\t\udcff": b"odd", "empty": b"", "version": b"1", "tool": b"#!"})
    (on_a_volume.home / "data/tool").chmod(0o700)
    assert "saved 5 files (4.0 MiB)" in finish(on_a_volume)

    with contextlib.closing(Link(shared.port)) as link:
        release = job({**MAIN, "read": []}, url=link.url)
        together = [release, job(url=link.url, **NO_VOLUME), job(url=link.url)]
        assert read(release) == {}
        for number, pod in enumerate(together):
            write(pod, {f"own/{number}": b"%d" % number})
        write(together[1], {"version": b"2", "moved": large})
        with ThreadPoolExecutor() as threads:
            closings = list(threads.map(finish, together))
        assert [f"saved {count} file" in text for count, text in zip((1, 3, 1), closings, strict=True)] == [True] * 3
        assert len(link.sent) < 50_000

    back = job(volume="kept")
    own = {f"own/{number}": b"%d" % number for number in range(3)}
    assert read(back) == read(on_a_volume) | own | {"version": b"2", "moved": large}
    modes = [(back.home / "data" / name).stat().st_mode & 0o777 for name in ("tool", "large", "own")]
    assert modes == [0o777, 0o666, 0o777]
    assert back.hook("COMPLETED").startswith("Warmforge: no cache lookups")

    read_only = {"Authorization": f"Bearer {shared.grant({**MAIN, 'write': None})['token']}"}
    for path in (MANIFEST, "/" + manifest.piece_key(listed(shared)["tool"].digests)):
        assert shared.request(MAIN, "GET", path)[0] == 200
        assert [request(shared.port, "GET", f"/v1/acme/app{path}", None, how)[0] for how in ({}, read_only)] == [
            403
        ] * 2


def test_use_keeps_a_file_and_a_lost_piece_costs_only_its_file(job, shared):
    files = {"read/file": b"read", "read/marker": b"", "idle/file": b"idle", "idle/marker": b""}
    last_week = int(time.time()) - 7 * 86400
    assert store(shared, files, last_week) == 201
    assert store(shared, {"ancient": b"ancient"}, time.time() - manifest.KEEP_SECONDS - 60) == 201
    lost = {"lost": File(last_week, last_week, 4, False, bytes(32))}
    assert shared.request(MAIN, "PUT", MANIFEST, manifest.encode(lost))[0] == 201
    assert shared.request(MAIN, "PUT", "/" + manifest.piece_key(bytes(32)), b"lies")[0] == 400
    assert store(shared, {"../outside": b"out"}, last_week) == 400

    pod = job()
    assert "restored 4 files" in pod.opening
    assert "1 file not restored (missing from the cache)" in pod.opening
    assert sorted(os.listdir(pod.home / "data")) == ["idle", "read"]
    pod.step("touch", "-a", pod.home / "data/read/file")  # what a read does, unless the disk is mounted with noatime
    finish(pod)
    assert {path for path, file in listed(shared).items() if file.used > last_week} == {"read/file", "read/marker"}


def test_a_volume_serves_alone_and_then_fills_the_shared_cache(job, shared):
    with contextlib.closing(Link(agent_harness.free_port())) as broken:
        first = job(volume="kept", url=broken.url)
        write(first, {"file": b"content"})
        closing = finish(first)
    assert "saved 1 file" in closing
    assert "the shared cache had trouble" in closing

    second = job(volume="kept")
    second.step("touch", "-a", second.home / "data/file")
    finish(second)
    assert read(job(**NO_VOLUME)) == {"file": b"content"}


def test_planted_links_lead_the_agent_nowhere(prepare, shared, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_bytes(b"secret")
    store(shared, {"folder/new": b"1", "file": b"2", "plain": b"3"}, time.time())

    pod = prepare(paths=["~/data", "~/swapped"]).start()
    pod.register()
    (pod.home / "data/folder").symlink_to(outside)
    (pod.home / "data/file").symlink_to(outside / "secret")
    assert "1 file not restored (not a directory)" in pod.hook("STARTED")
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"secret": b"secret"}

    (pod.home / "data/token").symlink_to(pod.folder / "token")
    os.mkfifo(pod.home / "data/pipe")
    (pod.downloads_dir / "1").rmdir()
    (pod.downloads_dir / "1").symlink_to(outside)
    write(pod, {"honest": b"4"})
    closing = finish(pod)
    assert "saved 1 file" in closing
    assert "~/swapped was not saved" in closing
    assert set(listed(shared)) == {"folder/new", "file", "plain", "honest"}
    assert shared.request(MAIN, "GET", "/" + manifest.manifest_key("~/swapped", "trusted"))[0] == 404


def test_the_image_keeps_its_files_and_its_settings(prepare):
    pod = prepare(paths=["~/data", *DEFAULTS, "~/a-file", "~/"])
    write(pod, {"deep/baked": b"baked"})
    (pod.home / "data/deep").chmod(0o700)
    (pod.home / "a-file").write_text("kept")
    pod.begin_job(PIP_CACHE_DIR="/elsewhere")

    assert (pod.home / "data").resolve() == pod.downloads_dir / "0"
    assert read(pod) == {"deep/baked": b"baked"}
    assert [(pod.home / name).stat().st_mode & 0o777 for name in ("data", "data/deep")] == [0o777, 0o777]
    assert pod.job_environment["PIP_CACHE_DIR"] == "/elsewhere"
    assert (pod.home / "a-file").read_text() == "kept"
    assert pod.opening.count("is not cached") == 2
    assert "~/a-file is not cached" in pod.opening
    assert "Download caches" not in finish(pod)


def test_thousands_of_small_files_take_few_requests(job, shared):
    files = {f"{number % 9}/{number}": os.urandom(number % 3 * 700) for number in range(2500)}
    files |= {f"edge/{number}": os.urandom(manifest.PACKED_BYTES + number % 2) for number in range(70)}
    first = job()
    write(first, files)
    assert f"saved {len(files)} files" in finish(first)
    assert len({file.digests for file in listed(shared).values()}) < 50
    assert read(job()) == files


def test_only_files_that_a_later_job_gets_are_reported_as_saved(new_pod, operator):
    small = {layout.ENV_CACHE_DIRECTORIES: '["~/data"]', layout.ENV_CACHE_BYTES: str(16 << 20)}
    operator.grant(PULL_REQUEST)
    pod = new_pod(**small).begin_job()
    write(pod, {str(number): os.urandom(1 << 20) for number in range(10)})
    closing = finish(pod)
    restored = len(read(new_pod(**small).begin_job()))
    assert 1 < restored < 9
    assert f"saved {restored} files" in closing
    assert f"{10 - restored} files not saved (no room on the volume)" in closing
