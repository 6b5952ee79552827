"""Finds the blobs that a Bazel action result needs. Bazel fails a build if a hit refers to a blob that is gone.

The field numbers are those of the Remote Execution API v2.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping

from warmforge.cache.backend import Entry, LargeEntry, read_start
from warmforge.cache.http.pacing import pause_between_slices
from warmforge.cache.http.shares import CALLER, FairShares
from warmforge.cache.tools.bazel.protobuf import MalformedMessage, read_field

ACTION_PREFIX = "bazel/ac/"
BLOB_PREFIX = "bazel/cas/"
MAX_MESSAGE_BYTES = 16 << 20

# A message's shape: the field numbers that lead to each Digest's hash. At the hash, True says that the blob is a Tree.
_Shape = Mapping[int, "_Shape | bool"]
_BLOB: _Shape = {1: False}
_FILE: _Shape = {2: _BLOB}
_RESULT: _Shape = {2: _FILE, 3: {3: {1: True}}, 6: _BLOB, 8: _BLOB}  # output files and directories, stdout, stderr
_TREE: _Shape = {1: {1: _FILE}, 2: {1: _FILE}}  # the files of the root and of its children
_EMPTY_BLOB = b"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"  # Bazel never asks for it
_MAX_TREES = 10_000
_MAX_WALKED_BYTES = 4 * MAX_MESSAGE_BYTES  # of a result and its trees together
_MAX_REMEMBERED = 8192
# About a millisecond of work. Reading a field is one step.
_STEPS_PER_SLICE = 1500
_STEPS_PER_CHECK = 20
_STEPS_PER_REPORT = 100

_large_walks = FairShares(8)  # each holds up to two messages in memory


def action_hash(key: str) -> str:
    return key.split("/", 3)[2]


async def visit_blobs(
    result: Entry,
    visit: Callable[[str], Awaitable[bool]],
    load_tree: Callable[[str], Awaitable[Entry | None]],
    at_once: int = 1,
) -> bool:
    """See `ResultKind.visit_blobs`. A result with too many or too large trees counts as malformed."""
    walk = _BlobWalk(visit, load_tree, at_once)
    try:
        return await walk.finds_all(result, _RESULT)
    except MalformedMessage:
        return False
    finally:
        if walk.is_large:
            _large_walks.give_back(CALLER.get(), 1)


class _BlobWalk:
    def __init__(
        self,
        visit: Callable[[str], Awaitable[bool]],
        load_tree: Callable[[str], Awaitable[Entry | None]],
        at_once: int,
    ) -> None:
        self._visit = visit
        self._load_tree = load_tree
        self._at_once = at_once
        self.is_large = False  # it holds one of `_large_walks`
        self._bytes = 0
        self._trees: set[str] = set()
        self._blobs: set[str] = set()
        self._steps = 0
        self._slice_began = time.monotonic()

    async def finds_all(self, entry: Entry, shape: _Shape) -> bool:
        batch: list[str] = []
        for steps, key, is_tree in _digests(await self._read(entry), shape):
            self._steps += steps
            if self._steps >= _STEPS_PER_SLICE:
                await pause_between_slices(time.monotonic() - self._slice_began)
                self._steps, self._slice_began = 0, time.monotonic()
            if not (key and self._is_new(key, is_tree)):
                continue
            self._steps += _STEPS_PER_CHECK
            if is_tree:
                tree = await self._load_tree(key)
                if tree is None or not await self.finds_all(tree, _TREE):
                    return False
            elif self._at_once == 1:
                if not await self._visit(key):
                    return False
            else:
                batch.append(key)
                if len(batch) == self._at_once:
                    if not all(await asyncio.gather(*map(self._visit, batch))):
                        return False
                    batch.clear()
        return not batch or all(await asyncio.gather(*map(self._visit, batch)))

    def _is_new(self, key: str, is_tree: bool) -> bool:
        seen = self._trees if is_tree else self._blobs
        if key in seen:
            return False
        if len(self._trees) >= _MAX_TREES and is_tree:
            raise MalformedMessage("too many folders")
        if len(self._blobs) >= _MAX_REMEMBERED:
            self._blobs.clear()
        seen.add(key)
        return True

    async def _read(self, entry: Entry) -> bytes:
        self._bytes += len(entry) if isinstance(entry, bytes) else entry.size
        if self._bytes > _MAX_WALKED_BYTES:
            raise MalformedMessage("too large")
        if isinstance(entry, bytes):
            return entry
        if not self.is_large:
            await _large_walks.take(CALLER.get(), 1)
            self.is_large = True
        return await load(entry)


async def load(entry: LargeEntry) -> bytes:
    if entry.size > MAX_MESSAGE_BYTES:
        raise MalformedMessage("too large")
    return await asyncio.to_thread(read_start, entry, entry.size)


def _digests(message: bytes, shape: _Shape) -> Iterator[tuple[int, str, bool]]:
    """Yields the steps taken since the previous item, a blob's key, and whether that blob is a Tree.

    A long stretch without a blob yields an empty key, so that the caller can pause.
    """
    outer: list[tuple[int, _Shape]] = []
    position, limit, steps = 0, len(message), 0
    while position < limit or outer:
        if position == limit:
            limit, shape = outer.pop()
            continue
        steps += 1
        if steps >= _STEPS_PER_REPORT:
            yield steps, "", False
            steps = 0
        number, start, position = read_field(message, position, limit)
        inner = shape.get(number)
        if inner is None:
            continue
        if not isinstance(inner, bool):
            outer.append((limit, shape))
            position, limit, shape = start, position, inner
        elif position - start != 64 or (name := message[start:position]).strip(b"0123456789abcdef"):
            raise MalformedMessage("not a SHA-256")
        elif name != _EMPTY_BLOB:
            yield steps, BLOB_PREFIX + name.decode(), inner
            steps = 0
    if steps >= _STEPS_PER_CHECK:
        yield steps, "", False
