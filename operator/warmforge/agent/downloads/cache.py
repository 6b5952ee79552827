"""One path of `cache.directories`, and what restoring and saving it have in common."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from warmforge.agent.downloads import bazel_cache, credentials, pip_cache
from warmforge.agent.downloads.folder import FileStat, JobFolder, StoredContent
from warmforge.agent.job_log import counted
from warmforge.cache.downloads.manifest import File, Manifest

_BAZEL, _PIP = "~/.cache/bazel-repository", "~/.cache/pip"
# Beside their downloads, Bazel keeps unpacked repositories, which break if one file ages out. And pip keeps the wheels
# that it built, which suit only the image that built them.
_DOWNLOADS_IN = {_BAZEL: ("content_addressable",), _PIP: ("http", "http-v2")}
_GROUPS_AT_ONCE = 4

T = TypeVar("T")


class KnownFile(NamedTuple):
    """A file as it was before the first step."""

    stamp: FileStat
    own: File | None = None  # None if it came with the image, or from a scope that this job does not write
    is_shared: bool = True


class DownloadCache:
    def __init__(self, name: str, root: Path) -> None:
        self.name = name.removesuffix("/")
        self.folder = JobFolder(root)
        self._only = _DOWNLOADS_IN.get(self.name, ())
        self.known: dict[str, KnownFile] = {}

    def files(self) -> Iterator[tuple[str, FileStat | None]]:
        """What might be saved, by its name in a manifest, and with None what could not be looked into."""
        files = (item for item in self.folder.files(self._only) if not self._is_secret(item[0]))
        for path, stamp in bazel_cache.with_canonical_id(files) if self.name == _BAZEL else files:
            if stamp is None or not self.is_pips(path):
                yield path, stamp
            elif not path.endswith(pip_cache.WHOLE) and (name := self._answer_name(path)):
                yield name, stamp

    def restorable(self, listed: Manifest) -> Manifest:
        """By the same rules. An answer of pip's that is listed as two files appears as one, with its body."""
        listed = {path: file for path, file in listed.items() if not self._is_secret(path)}
        if self.name == _BAZEL:
            return dict(bazel_cache.with_canonical_id(sorted(listed.items())))
        files = {}
        for path, file in listed.items():
            if not self.is_pips(path):
                files[path] = file
            elif name := self._answer_name(path):
                if name in listed:
                    files[name] = listed[name]
                elif path.removesuffix(pip_cache.BODY) in listed:
                    files[name] = file
        return files

    def open(self, path: str) -> StoredContent:
        return pip_cache.open_answer(self.folder, path) if self.is_pips(path) else StoredContent(self.folder.open(path))

    def stored_size(self, path: str, size: int) -> int | None:
        """Of a file that has `size` on the disk. None if it is not to be saved."""
        if not self.is_pips(path):
            return size
        with contextlib.suppress(OSError), contextlib.closing(self.open(path)) as content:
            return content.size
        return None

    def is_pips(self, path: str) -> bool:
        """In whichever folder it lies, since a pool may list one that holds pip's."""
        return pip_cache.is_pips(f"{self.name}/{path}")

    def _is_secret(self, path: str) -> bool:
        return credentials.holds_credentials(f"{self.name}/{path}")

    def _answer_name(self, path: str) -> str | None:
        ending = pip_cache.stored_ending(f"{self.name}/{path}")
        return None if ending is None else path.removesuffix(pip_cache.BODY).removesuffix(ending) + ending

    def is_unchanged(self, before: FileStat, now: FileStat) -> bool:
        # Bazel names a file by its hash, and touches it on every use.
        same_time = self.name == _BAZEL or before.modified == now.modified
        return same_time and (before.inode, before.size) == (now.inode, now.size)


class TransferProgress:
    """Of one restore or save, over all directories."""

    def __init__(self, seconds: float) -> None:
        self._began = time.monotonic()
        self._seconds = seconds
        self._files = self._bytes = 0
        self._left_out: Counter[str] = Counter()

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self._began >= self._seconds

    def moved(self, files: int, size: int) -> None:
        self._files += files
        self._bytes += size

    def leave_out(self, cause: str, files: int = 1) -> None:
        self._left_out[cause] += files

    def sentence(self, verb: str, problem: str | None) -> str | None:
        parts = []
        if self._files:
            seconds = time.monotonic() - self._began
            parts.append(f"{verb} {counted(self._files, 'file')} ({self._bytes / (1 << 20):.1f} MiB) in {seconds:.1f}s")
        parts += [f"{counted(files, 'file')} not {verb} ({cause})" for cause, files in (+self._left_out).most_common(2)]
        parts += [problem] if problem else []
        return f"Download caches: {'; '.join(parts)}." if parts else None

    def failed(self, error: OSError, files: int = 1) -> None:
        self.leave_out((error.strerror or str(error)).lower(), files)

    async def each(self, groups: Iterable[list[T]], move: Callable[[list[T]], Awaitable[None]]) -> None:
        """Moves a few groups of files at a time. One that fails is left out."""
        remaining = iter(groups)

        async def work() -> None:
            for group in remaining:
                try:
                    self.check_time()
                    await move(group)
                except OSError as error:
                    self.failed(error, len(group))

        await asyncio.gather(*(work() for _ in range(_GROUPS_AT_ONCE)))

    def check_time(self) -> None:
        if self.is_late:
            raise TimeoutError("out of time")
