"""The manifest's format and limits, and a folder that changes under the agent's hands."""

import contextlib
import os
import zlib

import pytest

from warmforge.agent.downloads.folder import JobFolder, PartialFile
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.manifest import BadManifest, File

DIGEST = bytes(range(32))


def packed(text):
    return b"warmforge-directory 1\n" + zlib.compress(text)


def sized(size, used=1000, saved=1000):
    return File(used, saved, size, False, DIGEST * -(-size // manifest.PIECE_BYTES))


def test_version_1_keeps_opening():
    stored = packed(b"20 10 3 x 7 %s a b/c\n5 5 0 - 0  empty\n" % DIGEST.hex().encode())
    files = {"a b/c": File(20, 10, 3, True, DIGEST, 7), "empty": File(5, 5, 0, False, b"")}
    assert manifest.decode(stored) == files == manifest.decode(manifest.encode(files))


@pytest.mark.parametrize("path", [b"../a", b"a/../../b", b"/etc/a", b"a//b", b".", b"a/", b"a\0", b"a/" * 40 + b"a"])
def test_a_path_that_is_not_plain_is_refused(path):
    with pytest.raises(BadManifest):
        manifest.decode(packed(b"1 1 0 - 0  %s\n" % path))


def test_a_damaged_huge_or_newer_manifest_is_refused():
    whole = packed(b"1 1 0 - 0  a\n")
    too_long = (packed(b"a" * (manifest.MAX_TEXT_BYTES + 1)), packed(b"1 1 0 - 0  a\n" * (manifest.MAX_FILES + 1)))
    for content in (whole[:-1], whole.replace(b" 1\n", b" 2\n"), packed(b"1 1 9 - 0  no-pieces\n"), *too_long):
        with pytest.raises(BadManifest):
            manifest.decode(content)


def test_using_an_old_version_does_not_bring_it_back():
    files = {"a": sized(2, used=20, saved=20)}
    manifest.merge(files, {"a": sized(1, used=30, saved=10)})
    assert files["a"].size == 2


def test_the_least_recently_used_go_first():
    half = manifest.MAX_BYTES // 2
    files = {"old": sized(half, used=1), "new": sized(half, used=3), "newer": sized(half, used=4)}
    assert set(manifest.pruned(files, 5)) == {"new", "newer"}
    assert set(manifest.pruned(files, manifest.KEEP_SECONDS + 3)) == {"newer"}


@pytest.mark.parametrize("swapped", ["root", "root/sub", "root/sub/file"])
def test_a_link_that_appears_between_any_two_steps_is_not_followed(tmp_path, monkeypatch, swapped):
    real_open = os.open
    for step in range(12):
        base = tmp_path / str(step)
        for side, content in (("inside", "honest"), ("outside", "secret")):
            (base / side / "root/sub").mkdir(parents=True)
            (base / side / "root/sub/file").write_text(content)
        (base / "outside/root/sub/hidden").touch()
        countdown = [step]

        def racing_open(*arguments, base=base, countdown=countdown, **options):
            if countdown[0] == 0:
                (base / "inside" / swapped).rename(base / "moved")
                (base / "inside" / swapped).symlink_to(base / "outside" / swapped)
            countdown[0] -= 1
            return real_open(*arguments, **options)

        folder = JobFolder(base / "inside/root")
        with monkeypatch.context() as patch:
            patch.setattr(os, "open", racing_open)
            with contextlib.suppress(OSError):
                assert "sub/hidden" not in dict(folder.files())
            with contextlib.suppress(OSError), folder.open("sub/file") as file:
                assert file.read() == b"honest"
            with contextlib.suppress(OSError), contextlib.closing(PartialFile(folder, "sub/file")) as draft:
                draft.finish(b"new", sized(3))
        assert sorted(os.listdir(base / "outside/root/sub")) == ["file", "hidden"]
        assert (base / "outside/root/sub/file").read_text() == "secret"
        assert (countdown[0] < 0) == (step < 9)  # so a swap came before each step


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a plain file"):
        JobFolder(tmp_path).open("pipe")
