"""What a fork gets of the download caches, which can hold private packages.

It never gets a piece that the repository's own jobs stored, whatever hash it knows. A fork's `pull_request` job has no
secrets, so what it downloads is public. It stores that in the scope `forks`, which all forks read. Since any fork can
write there, a file is offered only while a trusted list has the same bytes under the same name.
"""

import asyncio
from collections import defaultdict

from warmforge.cache.backend import Backend, chunks_of, read_start
from warmforge.cache.downloads.manifest import PACKED_BYTES, PIECE_BYTES, Manifest, encode, piece_key, pruned
from warmforge.cache.downloads.merging import read_manifest
from warmforge.protocol.scopes import FORKS, CacheAccess

_MAX_COMPARED_PAIRS = 128  # of pieces with small files. A fork chooses how many there are.


def for_pieces(access: CacheAccess) -> CacheAccess:
    if not access.fork or access.write is None:
        return access
    read = (FORKS, access.write) if access.read else ()
    return access.model_copy(update={"read": read, "write": FORKS if access.shares_downloads else access.write})


def for_known_pieces(access: CacheAccess) -> CacheAccess:
    """To ask whether a piece needs no upload. One that only this fork has would be of no use to the others."""
    pieces = for_pieces(access)
    return pieces.model_copy(update={"read": (FORKS,)}) if pieces.write == FORKS and pieces.read else pieces


def is_screened(access: CacheAccess, key: str) -> bool:
    """Whether the manifest under `key` may only be read through `public_files`."""
    return access.fork and key.rpartition("/")[2] != access.write


async def public_files(backend: Backend, access: CacheAccess, key: str) -> Manifest:
    """The files of the manifest under `key` that a fork has downloaded too, each with that fork's pieces."""
    scope = key.rpartition("/")[2]
    if scope not in access.read:
        return {}
    fetched = await read_manifest(backend, _as_forks(access), FORKS, _key_for(key, FORKS))
    return await _confirmed(backend, access, scope, key, fetched)


async def share(backend: Backend, access: CacheAccess, key: str, additions: Manifest, now: int) -> None:
    """Adds a fork's downloads to the list of all forks. The caller allows one at a time for a folder."""
    forks = _as_forks(access)
    fetched = await read_manifest(backend, forks, FORKS, _key_for(key, FORKS))
    confirmed: Manifest = {}
    for scope in access.read:
        if scope != access.write:
            confirmed |= await _confirmed(backend, access, scope, _key_for(key, scope), fetched)

    def merged() -> bytes:
        # What is in use stays, and comes first, so that no fork can replace it or push it out.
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
    """The files whose hashes are equal, and by their two pieces the small ones, which have no hash of their own."""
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
