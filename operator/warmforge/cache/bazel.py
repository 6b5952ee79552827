"""Whether a Bazel action result is still whole. Bazel fails a build whose hit names a blob that is gone.

Field numbers are those of the Remote Execution API v2. So few are needed that this reads the protobuf encoding itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial

from warmforge.cache.backend import Backend, Entry, LargeEntry, read_start
from warmforge.protocol.scopes import CacheAccess

ACTION_PREFIX = "bazel/ac/"
BLOB_PREFIX = "bazel/cas/"
MAX_MESSAGE_BYTES = 16 << 20

# By field number, the way to each Digest's hash, and there whether it names a tree.
_Shape = Mapping[int, "_Shape | bool"]
_BLOB: _Shape = {1: False}
_FILE: _Shape = {2: _BLOB}
_RESULT: _Shape = {2: _FILE, 3: {3: {1: True}}, 6: _BLOB, 8: _BLOB}  # output files and directories, stdout, stderr
_TREE: _Shape = {1: {1: _FILE}, 2: {1: _FILE}}  # the files of the root and of its children
_EMPTY_BLOB = b"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"  # Bazel never asks for it
_CHECKS_PER_TURN = 256


class MalformedMessage(ValueError):
    pass


async def whole_result(backend: Backend, access: CacheAccess, key: str, at_once: int = 1) -> Entry | None:
    """`at_once` is how many blobs to ask for together, for a backend that is a network away."""
    result = await backend.get(access, key)
    has, get = partial(backend.has, access), partial(backend.get, access)
    return result if result is not None and await visit_blobs(result, has, get, at_once) else None


async def visit_blobs(
    result: Entry,
    visit: Callable[[str], Awaitable[bool]],
    load_tree: Callable[[str], Awaitable[Entry | None]],
    at_once: int = 1,
) -> bool:
    """Walks the blobs that an action result needs, until one of the two functions finds one missing."""
    try:
        return await _walk(result, _RESULT, visit, load_tree, at_once)
    except MalformedMessage:
        return False


async def _walk(
    entry: Entry,
    shape: _Shape,
    visit: Callable[[str], Awaitable[bool]],
    load_tree: Callable[[str], Awaitable[Entry | None]],
    at_once: int,
) -> bool:
    message = entry if isinstance(entry, bytes) else await load(entry)
    batch: list[str] = []
    for count, (key, is_tree) in enumerate(_digests(message, 0, len(message), shape), 1):
        if is_tree:
            tree = await load_tree(key)
            if tree is None or not await _walk(tree, _TREE, visit, load_tree, at_once):
                return False
        elif at_once == 1:
            if not await visit(key):
                return False
        else:
            batch.append(key)
            if len(batch) == at_once:
                if not all(await asyncio.gather(*map(visit, batch))):
                    return False
                batch.clear()
        if count % _CHECKS_PER_TURN == 0:
            await asyncio.sleep(0)  # a large tree must not hold up other requests
    return not batch or all(await asyncio.gather(*map(visit, batch)))


async def load(entry: LargeEntry) -> bytes:
    if entry.size > MAX_MESSAGE_BYTES:
        raise MalformedMessage("too large")
    return await asyncio.to_thread(read_start, entry, entry.size)


def fields(message: bytes, number: int) -> Iterator[bytes]:
    """The values of a field that holds text or messages."""
    return (message[start:end] for found, start, end in _spans(message, 0, len(message)) if found == number)


def _digests(message: bytes, position: int, limit: int, shape: _Shape) -> Iterator[tuple[str, bool]]:
    for number, start, end in _spans(message, position, limit):
        inner = shape.get(number)
        if inner is None:
            continue
        if not isinstance(inner, bool):
            yield from _digests(message, start, end, inner)
        elif end - start != 64 or (name := message[start:end]).strip(b"0123456789abcdef"):
            raise MalformedMessage("not a SHA-256")
        elif name != _EMPTY_BLOB:
            yield BLOB_PREFIX + name.decode(), inner


def _spans(message: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each field that has a length."""
    while position < end:
        tag, position = _varint(message, position, end)
        match tag & 7:
            case 2:
                length, start = _varint(message, position, end)
                position = start + length
                if position <= end:
                    yield tag >> 3, start, position
            case 0:
                _, position = _varint(message, position, end)
            case 1:
                position += 8
            case 5:
                position += 4
            case _:
                raise MalformedMessage("unknown wire type")
    if position > end:
        raise MalformedMessage("cut short")


def _varint(message: bytes, start: int, end: int) -> tuple[int, int]:
    if start < end and message[start] < 0x80:
        return message[start], start + 1
    value = 0
    for index, byte in enumerate(message[start : min(start + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise MalformedMessage("unfinished number")
