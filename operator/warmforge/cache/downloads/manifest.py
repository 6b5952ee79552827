"""A manifest: the list of a folder's files, in version 1 of its format. A job can write one, so all is validated."""

import hashlib
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warmforge.cache.store.limits import size_on_disk

HEADER = b"warmforge-directory 1\n"
PIECE_BYTES = 2 << 20  # part of the format
PACKED_BYTES = 64 << 10  # also part of the format: files up to this size share pieces, which saves requests
MAX_FILES = 100_000
MAX_BYTES = 10 << 30
MAX_TEXT_BYTES = 32 << 20
MAX_DEPTH = 32
KEEP_SECONDS = 14 * 86400
RENEW_SECONDS = 86400  # a last-used time is renewed once a day at most, so most warm jobs write nothing

KEY_PREFIX = "directories/v1/"
MANIFEST_PREFIX = f"{KEY_PREFIX}manifests/"
PIECE_PREFIX = f"{KEY_PREFIX}pieces/"

_DIGEST_BYTES = 32
_MAX_PATH_BYTES = 1024
_LINE = re.compile(rb"(\d{1,10}) (\d{1,10}) (\d{1,12}) ([x-]) (\d{1,7}) ([0-9a-f]*) (.+)\n")
_NO_NAMES = frozenset(("", ".", ".."))


class BadManifest(ValueError):
    pass


class File(NamedTuple):
    used: int  # seconds since 1970, like `saved`
    saved: int
    size: int
    executable: bool
    digests: bytes  # the SHA-256 of each piece, joined
    offset: int = 0  # of a packed file in its piece

    def pieces(self) -> Iterator[bytes]:
        return (self.digests[start : start + _DIGEST_BYTES] for start in range(0, len(self.digests), _DIGEST_BYTES))


Manifest = dict[str, File]


class Allowance:
    """A budget for files: their number, their size on disk, and the length of their lines in a manifest."""

    def __init__(self, files: int = MAX_FILES, size: int = MAX_BYTES, text: int = MAX_TEXT_BYTES) -> None:
        self._files, self._size, self._text = files, size, text

    def take(self, path: str, size: int) -> bool:
        text = 48 + len(os.fsencode(path)) + 2 * _DIGEST_BYTES * _piece_count(size)
        size = size_on_disk(size)
        if not self._files or size > self._size or text > self._text:
            return False
        self._files, self._size, self._text = self._files - 1, self._size - size, self._text - text
        return True


def manifest_key(folder: str, scope: str) -> str:
    """The key includes the scope, because a job reads the manifest of each of its scopes, not just the first found."""
    return f"{MANIFEST_PREFIX}{hashlib.sha256(folder.encode()).hexdigest()}/{scope}"


def piece_key(digest: bytes) -> str:
    return PIECE_PREFIX + digest.hex()


def is_plain_path(path: str) -> bool:
    names = path.split("/")
    fits = len(names) <= MAX_DEPTH and len(os.fsencode(path)) <= _MAX_PATH_BYTES
    return fits and _NO_NAMES.isdisjoint(names) and "\0" not in path and "\n" not in path


def encode(manifest: Manifest) -> bytes:
    packer, parts = zlib.compressobj(1), [HEADER]
    for path, file in manifest.items():
        mode = "x" if file.executable else "-"
        line = f"{file.used} {file.saved} {file.size} {mode} {file.offset} {file.digests.hex()} {path}\n"
        if packed := packer.compress(os.fsencode(line)):
            parts.append(packed)
    return b"".join([*parts, packer.flush()])


def decode(content: bytes) -> Manifest:
    if not content.startswith(HEADER):
        raise BadManifest("a list of files has a format that this version does not know")
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(content[len(HEADER) :], MAX_TEXT_BYTES)
    except zlib.error:
        raise BadManifest("a list of files is damaged") from None
    if not unpacker.eof or unpacker.unused_data or text.count(b"\n") > MAX_FILES:
        raise BadManifest("a list of files is cut short or too long")
    return dict(_parse(line) for line in io.BytesIO(text))


def merge(manifest: Manifest, other: Manifest) -> None:
    """Adds `other` to `manifest`. Of two versions of a file, the one saved later wins, whichever was used last."""
    for path, file in other.items():
        known = manifest.get(path)
        if known is None or (file.saved, file.used) >= (known.saved, known.used):
            manifest[path] = file


def pruned(manifest: Manifest, now: float) -> Manifest:
    room = Allowance()
    fresh = (item for item in manifest.items() if now - item[1].used < KEEP_SECONDS)
    return {path: file for path, file in last_used_first(fresh) if room.take(path, file.size)}


def last_used_first(files: Iterable[tuple[str, File]]) -> list[tuple[str, File]]:
    return sorted(files, key=lambda item: -item[1].used)


def by_piece(files: Iterable[tuple[str, File]]) -> list[list[tuple[str, File]]]:
    """Groups the packed files by the piece that they share. Each larger file is a group of its own."""
    groups: dict[bytes | str, list[tuple[str, File]]] = {}
    for path, file in files:
        groups.setdefault(file.digests if file.size <= PACKED_BYTES else path, []).append((path, file))
    return list(groups.values())


def _parse(line: bytes) -> tuple[str, File]:
    if match := _LINE.fullmatch(line):
        used, saved, size, mode, offset, digests, name = match.groups()
        path = os.fsdecode(name)
        fits = int(offset) <= (PIECE_BYTES - int(size) if int(size) <= PACKED_BYTES else 0)
        if fits and is_plain_path(path) and len(digests) == 2 * _DIGEST_BYTES * _piece_count(int(size)):
            return path, File(
                int(used), int(saved), int(size), mode == b"x", bytes.fromhex(digests.decode()), int(offset)
            )
    raise BadManifest("a list of files is damaged")


def _piece_count(size: int) -> int:
    return -(-size // PIECE_BYTES)
