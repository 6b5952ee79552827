"""Notices a job that compiled without the cache, by the build outputs that it left in the runner's work folder."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from warmforge.protocol.tools import BAZEL

MAX_ENTRIES = 100_000
_MAX_SECONDS = 1
_CLOCK_SLACK_SECONDS = 0.05  # file times are coarse
# Folders with downloads, or with the trial compiles of CMake's configure step.
_SKIPPED = (".git", "_actions", "_tool", "node_modules", "site-packages", "CompilerId")
_LIKELY = ("build", "cmake", "out", "obj", "target")  # folders that are searched first

_BAZEL = (
    "This job built with Bazel, but Bazel sent the cache nothing. It gets --remote_cache from ~/.bazelrc. The usual "
    "causes: --nohome_rc or --ignore_all_rc_files; a step changes HOME or replaces that file; Bazel runs in a "
    "container that has no network."
)
_COMPILER = (
    "This job compiled ({}), but sent the cache nothing. The usual causes: the build calls the compiler directly "
    '(use CXX="ccache g++", Meson, or CMake 3.17 or later); the workflow sets SCCACHE_BUCKET, SCCACHE_GHA_ENABLED, '
    "SCCACHE_REDIS, CCACHE_REMOTE_STORAGE, CCACHE_DISABLE or its own compiler launcher; the build clears its "
    "environment, or runs in `docker build`; the compiles read or write files that a cache cannot track, as with "
    ".incbin, -fprofile-use or -save-temps."
)


def explain_uncached(
    work: Path, since: float, tools: Collection[str], max_entries: int = MAX_ENTRIES, *, caches_compiles: bool = True
) -> str | None:
    """A hint for the job's log, if outputs newer than `since` show a build that bypassed the cache.

    `tools` names the tools that did use the cache. The search is bounded, so it can overlook a build.
    """
    if BAZEL.name in tools:
        return None
    seeks_objects = caches_compiles and not tools
    # If a compiler cache was used, only Bazel's `bazel-out` link is left to look for, and that lies near the top.
    for entry in _walk(work, max_entries, max_depth=64 if seeks_objects else 4):
        with contextlib.suppress(OSError):
            is_bazel = entry.name == "bazel-out" and entry.is_symlink()
            is_object = seeks_objects and entry.name.endswith(".o") and entry.is_file(follow_symlinks=False)
            if (is_bazel or is_object) and entry.stat(follow_symlinks=False).st_mtime >= since - _CLOCK_SLACK_SECONDS:
                name = entry.name.encode(errors="replace").decode().replace("#", "?")  # "##[" is a runner command
                return _BAZEL if is_bazel else _COMPILER.format(f"it left {name}")
    return None


def _walk(top: Path, max_entries: int, max_depth: int) -> Iterator[os.DirEntry[str]]:
    """Follows no symbolic link: the job could point one at files that only the agent may see."""
    deadline = time.monotonic() + _MAX_SECONDS
    folders = [] if top.is_symlink() else [(str(top), 1)]
    while folders:
        folder, depth = folders.pop()
        found = []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                max_entries -= 1
                if max_entries < 0 or time.monotonic() > deadline:
                    return
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif depth < max_depth and not entry.name.startswith(_SKIPPED):
                    found.append(entry)
        found.sort(key=lambda entry: entry.name.lower().lstrip("_.").startswith(_LIKELY))
        folders += [(entry.path, depth + 1) for entry in found]
