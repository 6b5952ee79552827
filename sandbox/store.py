"""The folder where downloads and images are kept between runs."""

import fcntl
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.netns import machine_network


def cache_home() -> Path:
    return Path(os.environ.get("WARMFORGE_CACHE_HOME") or "~/.cache/warmforge").expanduser().resolve()


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold a lock against other threads and processes. The kernel releases it if its holder dies."""
    locks = cache_home() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with (locks / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def cached(name: str, key: object, fill: Callable[[Path], None]) -> Path:
    """Return the folder that `fill` made for `key`, running it on the machine's network if there is none yet.

    The folder is filled in place, because conda packages record their prefix. A `.done` file marks it as complete.
    """
    folder = cache_home() / f"{name}-{digest(key, platform.machine())}"
    mark = folder.with_name(f"{folder.name}.done")
    with locked(folder.name):
        if not (mark.exists() and folder.is_dir()):
            mark.unlink(missing_ok=True)
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            with machine_network():
                fill(folder)
        mark.touch()
    return folder


def prune(name: str, keep: int) -> None:
    """Remove all but the most recently used folders of one name."""
    with locked(f"prune-{name}"):
        marks = sorted(cache_home().glob(f"{name}-{'?' * 12}.done"), key=lambda mark: mark.stat().st_mtime)
        for mark in marks[:-keep]:
            with locked(mark.stem):
                mark.unlink()
                shutil.rmtree(mark.with_suffix(""), ignore_errors=True)


def files_under(root: Path, names: Iterable[str] = (".",)) -> list[Path]:
    """The source files that `names` stand for, relative to `root`."""
    found = [path for name in names for path in (root / name, *(root / name).rglob("*"))]
    return sorted(path.relative_to(root) for path in found if path.is_file() and "__pycache__" not in path.parts)


def content_hash(root: Path, names: Iterable[str] = (".",)) -> str:
    files = files_under(root, names)
    return digest([(path, hashlib.sha256((root / path).read_bytes()).hexdigest()) for path in files])
