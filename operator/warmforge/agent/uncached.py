"""Counts what a build left in the work folder, which is all that shows of a compile that never reached the launcher.

When in doubt a file is not counted, and the search is bounded. So the counts can be too low, and are rarely too high.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

MAX_ENTRIES = 200_000
_MAX_SECONDS = 1
_MAX_DEPTH = 64
_MAX_INDEX_BYTES = 32 << 20  # in all
_CLOCK_SLACK_SECONDS = 0.05  # file times are coarse
# Folders with downloads, with Bazel's outputs, or with the trial compiles of a configure step.
_SKIPPED = (
    *("_actions", "_tool", "node_modules", "site-packages", "rustlib", "execroot"),
    *("CompilerId", "CMakeScratch", "CMakeTmp", "meson-private", "conftest"),
)
_SKIPPED_IN_GIT = ("objects", "refs", "logs", "hooks", "lfs")
_LIKELY = ("build", "cmake", "out", "obj", "target")  # folders that are searched first
_SOURCES = frozenset(("c", "cc", "cpp", "cxx", "c++", "C", "cu"))
_CARGO_OUTPUT = re.compile(r".+-[0-9a-f]{16}\.(d|rlib)")
# In every version of git's index, a regular file's inode is followed by its mode, owner, group, size, hash and flags.
_INDEX_ENTRY = re.compile(rb"\x00\x00\x81[\xa4\xed].{8}(?P<size>.{4}).{22}", re.DOTALL)
# An artifact's files get the time at which they were unpacked, and so look just compiled.
_DOWNLOADS_ARTIFACTS = "_actions/actions/download-artifact"


class BuildOutputs(BaseModel):
    objects: int = 0  # of C, C++ and CUDA
    crates: int = 0  # that Cargo compiled
    library_crates: int = 0  # those of them that sccache can cache
    has_bazel_link: bool = False


def find_outputs(work: Path, since: float, max_entries: int = MAX_ENTRIES) -> BuildOutputs:
    """Counts the outputs that are newer than `since`. An object needs a source of its name, and copies count once."""
    found = BuildOutputs()
    sources: set[str] = set()
    objects: dict[bytes, tuple[str, int]] = {}
    crates: set[str] = set()
    indexes: list[str] = []
    for entry, is_in_git in _walk(work, max_entries):
        stem, _, ending = entry.name.rpartition(".")
        with contextlib.suppress(OSError):
            if is_in_git:
                if entry.name == "index":
                    indexes.append(entry.path)
            elif ending in _SOURCES:
                sources.add(stem)
            elif ending in ("o", "d", "rlib", "bazel-out"):
                facts = entry.stat(follow_symlinks=False)
                if facts.st_mtime < since - _CLOCK_SLACK_SECONDS:
                    continue
                if entry.name == "bazel-out":
                    found.has_bazel_link |= stat.S_ISLNK(facts.st_mode)
                elif ending == "o" and stat.S_ISREG(facts.st_mode) and facts.st_size:
                    objects[_file_id(facts)] = (stem, facts.st_size)
                elif _CARGO_OUTPUT.fullmatch(entry.name) and _is_cargos(entry.path):
                    crates.add(entry.name)
    if not os.path.lexists(work / _DOWNLOADS_ARTIFACTS):
        for tracked in _tracked_files(indexes if objects else []):
            objects.pop(tracked, None)
        compiled = {(source, size) for stem, size in objects.values() if (source := _source_of(stem, sources))}
        found.objects = len(compiled)
        found.library_crates = sum(name.endswith(".rlib") for name in crates)
        found.crates = max(len(crates) - found.library_crates, found.library_crates)
    return found


def _source_of(stem: str, sources: set[str]) -> str | None:
    """CMake names the object of `a.c` "a.c.o", Meson "src_a.c.o", Automake "libx_la-a.o" and the others "a.o"."""
    short, _, ending = stem.rpartition(".")
    name, separators = (short, "[-_]") if short and ending in _SOURCES else (stem, "-")
    starts = (0, *(separator.end() for separator in re.finditer(separators, name)))
    return next((name[start:] for start in starts if name[start:] in sources), None)


def _is_cargos(path: str) -> bool:
    """Cargo has rustc write one list of dependencies for each crate, beside the crate."""
    return "/deps/" in path or "/build_script_" in path or ("/build/" in path and "/target/" in path)


def _file_id(facts: os.stat_result) -> bytes:
    return b"".join((number & 0xFFFFFFFF).to_bytes(4) for number in (facts.st_ino, facts.st_size))


def _tracked_files(indexes: list[str]) -> Iterator[bytes]:
    """The `_file_id` of each file that git has checked out. Those files are as new as the job too."""
    room = _MAX_INDEX_BYTES
    for index in indexes:
        content = b""
        with contextlib.suppress(OSError), open(index, "rb", opener=_open_without_following) as file:
            content = file.read(min(room, os.fstat(file.fileno()).st_size))
        room -= len(content)
        for entry in _INDEX_ENTRY.finditer(content):
            yield content[entry.start() - 4 : entry.start()] + entry["size"]


def _open_without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _walk(top: Path, max_entries: int) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Gives each file, and whether it is inside a .git folder. Those come first, in case the search is cut short.

    Follows no symbolic link: the job could point one at files that only the agent may see.
    """
    deadline = time.monotonic() + _MAX_SECONDS
    folders = [] if top.is_symlink() else [(str(top), 1, False)]
    while folders:
        folder, depth, is_in_git = folders.pop()
        found = []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                max_entries -= 1
                if max_entries < 0 or time.monotonic() > deadline:
                    return
                if not entry.is_dir(follow_symlinks=False):
                    yield entry, is_in_git
                elif not (entry.name in _SKIPPED_IN_GIT if is_in_git else entry.name.startswith(_SKIPPED)):
                    found.append(entry)
        found.sort(key=lambda entry: (entry.name == ".git", entry.name.lower().lstrip("_.").startswith(_LIKELY)))
        if depth < _MAX_DEPTH:
            folders += [(entry.path, depth + 1, is_in_git or entry.name == ".git") for entry in found]
