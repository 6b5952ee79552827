"""Decides what a fork's job gets of the download caches, which can hold private packages.

A fork never gets a piece that the repository's own jobs stored, even if it knows the hash. A fork's `pull_request` job
has no secrets, so whatever it downloads is public. It stores those files in the scope `forks`, which all forks read.
Any fork can write there, so a file is served only while a trusted manifest has the same content at the same path.
"""

import asyncio
from collections import defaultdict

from warmforge.cache.backend import Backend, chunks_of, read_start
from warmforge.cache.downloads.manifest import PACKED_BYTES, PIECE_BYTES, Manifest, encode, piece_key, pruned
from warmforge.cache.downloads.merging import read_manifest
from warmforge.protocol.scopes import FORKS, CacheAccess

_MAX_COMPARED_PAIRS = 128  # pairs of pieces to compare byte by byte; without a limit, a fork could choose the work


def for_pieces(access: CacheAccess) -> CacheAccess:
    if not access.fork or access.write is None:
        return access
    read = (FORKS, access.write) if access.read else ()
    return access.model_copy(update={"read": read, "write": FORKS if access.shares_downloads else access.write})


def for_known_pieces(access: CacheAccess) -> CacheAccess:
    """The access for asking whether a piece is stored already. For a fork that shares, only `forks` counts."""
    pieces = for_pieces(access)
    return pieces.model_copy(update={"read": (FORKS,)}) if pieces.write == FORKS and pieces.read else pieces


def is_screened(access: CacheAccess, key: str) -> bool:
    """Whether the manifest under `key`, or those of a scope, may only be read through `public_files`."""
    return access.fork and key.rpartition("/")[2] != access.write


async def public_files(backend: Backend, access: CacheAccess, key: str) -> Manifest:
    """The files of the manifest under `key` that a fork has downloaded too, each with that fork's pieces."""
    scope = key.rpartition("/")[2]
    if scope not in access.read:
        return {}
    fetched = await read_manifest(backend, _as_forks(access), FORKS, _key_for(key, FORKS))
    return await _confirmed(backend, access, scope, key, fetched)


async def share(backend: Backend, access: CacheAccess, key: str, additions: Manifest, now: int) -> None:
    """Adds a fork's downloads to the manifest that all forks read. The caller serializes calls for one folder."""
    forks = _as_forks(access)
    fetched = await read_manifest(backend, forks, FORKS, _key_for(key, FORKS))
    confirmed: Manifest = {}
    for scope in access.read:
        if scope != access.write:
            confirmed |= await _confirmed(backend, access, scope, _key_for(key, scope), fetched)

    def merged() -> bytes:
        # Files that match a trusted manifest stay, and come first, so that no fork can replace them or push them out.
        kept = {path: file._replace(used=now, saved=now) for path, file in confirmed.items()}
        fetched.update((path, file._replace(used=now, saved=now)) for path, file in additions.items())
        return encode(pruned(kept | {path: file for path, file in fetched.items() if path not in kept}, now))

    content = await asyncio.to_thread(merged)
    await backend.put(forks, _key_for(key, FORKS), len(content), chunks_of(content))


async def _confirmed(backend: Backend, access: CacheAccess, scope: str, key: str, fetched: Manifest) -> Manifest:
    trusted = await read_manifest(backend, access, scope, key) if fetched else {}
    files, packed = await asyncio.to_thread(_compare_lists, trusted, fetched)
    for (ours, theirs), paths in sorted(packed.items(), key=lambda item: -len(item[1]))[:_MAX_COMPARED_PAIRS]:
        piece, other = await _piece(backend, access, ours), await _piece(backend, _as_forks(access), theirs)
        for path in paths:
            file, copy = trusted[path], fetched[path]
            content = piece[file.offset : file.offset + file.size]
            if len(content) == file.size and content == other[copy.offset : copy.offset + file.size]:
                files[path] = file._replace(digests=theirs, offset=copy.offset)
    return files


def _compare_lists(trusted: Manifest, fetched: Manifest) -> tuple[Manifest, dict[tuple[bytes, bytes], list[str]]]:
    """Returns the files whose hashes match, and the paths of the packed files that have yet to be compared.

    A packed file has no hash of its own, so those paths are grouped by the trusted piece and the fork's piece.
    """
    equal: Manifest = {}
    packed = defaultdict(list)
    for path, file in trusted.items():
        if (copy := fetched.get(path)) is None or copy.size != file.size:
            continue
        if 0 < file.size <= PACKED_BYTES:
            packed[file.digests, copy.digests].append(path)
        elif file.digests == copy.digests:
            equal[path] = file
    return equal, packed


async def _piece(backend: Backend, access: CacheAccess, digest: bytes) -> bytes:
    entry = await backend.get(access, piece_key(digest))
    return b"" if entry is None else await asyncio.to_thread(read_start, entry, PIECE_BYTES)


def _as_forks(access: CacheAccess) -> CacheAccess:
    return access.model_copy(update={"read": (FORKS,), "write": FORKS})


def _key_for(key: str, scope: str) -> str:
    return f"{key.rpartition('/')[0]}/{scope}"
