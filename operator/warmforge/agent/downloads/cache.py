"""One download cache, and the rules for which of its files are saved and restored."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warmforge.agent.downloads import bazel_cache, credentials, pip_cache
from warmforge.agent.downloads.folder import FileStat, JobFolder, StoredContent
from warmforge.cache.downloads.manifest import Allowance, File, Manifest

_BAZEL, _PIP = "~/.cache/bazel-repository", "~/.cache/pip"
# Only these subfolders are cached. Beside them, Bazel keeps unpacked repositories, which break if one file is evicted,
# and pip keeps the wheels that it built, which suit only the image that built them.
_DOWNLOADS_IN = {_BAZEL: ("content_addressable",), _PIP: ("http", "http-v2")}


class StoredFile(NamedTuple):
    file: File
    is_own: bool  # whether the job writes the scope that lists it
    is_shared: bool  # False if the volume has the file and the shared cache still lacks it


class KnownFile(NamedTuple):
    """A file as it was before the job could use it."""

    stamp: FileStat
    stored: StoredFile | None = None  # None if it came from the image


class DownloadCache:
    def __init__(self, name: str, root: Path) -> None:
        self.name = name.removesuffix("/")
        self.folder = JobFolder(root)
        self._only = _DOWNLOADS_IN.get(self.name, ())
        self.known: dict[str, KnownFile] = {}
        self.was_restored = False
        self.is_bazels = self.name == _BAZEL
        # pip and Bazel fetch whatever is missing. In another folder, one file may stand for the presence of the rest.
        self.is_restored_whole = not self._only

    def download_of(self, path: str) -> str:
        """What the files of one download have in common. Bazel keeps each in a folder."""
        return os.path.dirname(path) if self.is_bazels else path

    def shows_use(self) -> bool:
        return self.is_bazels or self.folder.shows_reads()

    def files(self) -> Iterator[tuple[str, FileStat | None]]:
        """The files that could be saved, each under its name in a manifest. None marks a path that was unreadable."""
        files = (item for item in self.folder.files(self._only) if not self._is_secret(item[0]))
        for path, stamp in bazel_cache.with_canonical_id(files) if self.is_bazels else files:
            if stamp is None or not self.is_pip_response(path):
                yield path, stamp
            elif not path.endswith(pip_cache.WHOLE) and (name := self._response_name(path)):
                yield name, stamp

    def note_the_images_files(self) -> None:
        room = Allowance()
        self.known = {path: KnownFile(stamp) for path, stamp in self.files() if stamp and room.take(path, 0)}

    def is_untouched(self) -> bool:
        """Whether the folder still has just the image's files."""
        count = 0
        for path, stamp in self.files():
            if not (stamp and path in self.known and self.is_unchanged(self.known[path].stamp, stamp)):
                return False
            count += 1
        return count == len(self.known)

    def restorable(self, listed: Manifest) -> Manifest:
        """Filters a manifest by the same rules as `files`.

        Older manifests list a pip response as two files, headers and body. Those become one entry, for the body.
        """
        listed = {path: file for path, file in listed.items() if not self._is_secret(path)}
        if self.is_bazels:
            return dict(bazel_cache.with_canonical_id(sorted(listed.items())))
        files = {}
        for path, file in listed.items():
            if not self.is_pip_response(path):
                files[path] = file
            elif name := self._response_name(path):
                if name in listed:
                    files[name] = listed[name]
                elif path.removesuffix(pip_cache.BODY) in listed:
                    files[name] = file
        return files

    def open(self, path: str) -> StoredContent:
        return (
            pip_cache.open_response(self.folder, path)
            if self.is_pip_response(path)
            else StoredContent(self.folder.open(path))
        )

    def stored_size(self, path: str, size: int) -> int | None:
        """The size in the cache of a file that has `size` on the disk. None if the file must not be saved."""
        if not self.is_pip_response(path):
            return size
        with contextlib.suppress(OSError), contextlib.closing(self.open(path)) as content:
            return content.size
        return None

    def is_pip_response(self, path: str) -> bool:
        """Goes by the whole path, because a pool may cache a parent of pip's folder, such as ~/.cache."""
        return pip_cache.is_pip_response(f"{self.name}/{path}")

    def _is_secret(self, path: str) -> bool:
        return credentials.holds_credentials(f"{self.name}/{path}")

    def _response_name(self, path: str) -> str | None:
        ending = pip_cache.stored_ending(f"{self.name}/{path}")
        return None if ending is None else path.removesuffix(pip_cache.BODY).removesuffix(ending) + ending

    def is_unchanged(self, before: FileStat, now: FileStat) -> bool:
        # Bazel names a file by its hash, and touches it on every use, so a new time means no change.
        same_time = self.is_bazels or before.modified == now.modified
        return same_time and (before.inode, before.size) == (now.inode, now.size)
