"""Extends Bazel's keys, which cover neither the programs installed outside the workspace nor the machine.

A build puts a fingerprint of each in its URL: `bazel/INSTALLED/MACHINE/ac/HASH`. Every result is kept per INSTALLED. A
result that depends on the machine, such as a test's, is also kept per MACHINE. On upload the kind is known, because
Bazel sends an action's command just before its result. A lookup cannot know the kind, so it tries both keys.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple, TypeVar

from warmforge.cache.backend import Backend, Entry, chunks_of
from warmforge.cache.blob_buffer import BlobBuffer
from warmforge.cache.http.shares import FairShares
from warmforge.cache.tools.bazel.commands import Reuse, allowed_reuse, command_hash, has_empty_folder, tree_hashes
from warmforge.cache.tools.bazel.protobuf import MalformedMessage
from warmforge.cache.tools.bazel.results import ACTION_PREFIX, BLOB_PREFIX, action_hash, load
from warmforge.protocol.scopes import CacheAccess

IMAGE = "image"  # the value of INSTALLED when no step has added to the image's programs

_PATH = re.compile(r"bazel/(?:(image|[0-9a-f]{32})/(?:([0-9a-f]{32})/(native/)?)?)?((?:ac|cas)/[0-9a-f]{64})")
_MAX_HELD_BYTES = 1 << 20
_FIRST_FIELD = b"\n"  # the first byte of an Action, a Command or a Tree
_QUICK_BYTES = 64 << 10

T = TypeVar("T")

_reuse_checks = FairShares(16)  # uploads that are examined at once; each loads one more message into memory


class _BuildEnvironment(NamedTuple):
    installed: str
    machine: str | None  # None if the URL names no machine: then only the key without MACHINE is read and written
    may_hide_native: bool


class KeyCompleter:
    """`default_installed` stands for INSTALLED in a URL that has none."""

    def __init__(self, default_installed: str) -> None:
        self._default_installed = default_installed
        self._messages = BlobBuffer[bytes]()  # a pod with no volume cannot read back what it has just uploaded

    def adapt(self, backend: Backend, path: str, access: CacheAccess | None) -> tuple[Backend, str]:
        """A `BuildAdapter`: takes INSTALLED and MACHINE out of the path, and returns a backend that keys on them."""
        match = _PATH.fullmatch(path)
        if match is None:
            return backend, path
        installed, machine, native, entry = match.groups()
        # A client whose image is unknown uses the plain keys, as it would when it calls the shared cache directly.
        default = self._default_installed if access and access.toolchain else IMAGE
        build = _BuildEnvironment(installed or default, machine, bool(native))
        return _BuildBackend(backend, build, self._messages), f"bazel/{entry}"


class _BuildBackend:
    def __init__(self, backend: Backend, build: _BuildEnvironment, messages: BlobBuffer[bytes]) -> None:
        self._backend = backend
        self._build = build
        self._messages = messages

    async def get(self, access: CacheAccess, key: str) -> Entry | None:
        return await self._backend.get(access, key)

    async def has(self, access: CacheAccess, key: str) -> bool:
        return await self._backend.has(access, key)

    async def get_result(self, access: CacheAccess, key: str) -> Entry | None:
        result = await self._backend.get_result(access, self._complete(key, None))
        if result is None and self._build.machine:
            return await self._backend.get_result(access, self._complete(key, self._build.machine))
        return result

    async def put(self, access: CacheAccess, key: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        machine = self._build.machine
        if not key.startswith(ACTION_PREFIX):
            is_held = machine and size <= _MAX_HELD_BYTES
            await self._backend.put(access, key, size, self._holding_message(key, chunks) if is_held else chunks)
        elif machine is None:
            await self._backend.put(access, self._complete(key, None), size, chunks)
        else:
            result = b"".join([chunk async for chunk in chunks])
            async with _reuse_checks.hold():
                reuse = await self._reuse(access, action_hash(key), result)
            if reuse is not Reuse.NOWHERE:
                key = self._complete(key, machine if reuse is Reuse.THIS_MACHINE else None)
                await self._backend.put(access, key, size, chunks_of(result))

    def _complete(self, key: str, machine: str | None) -> str:
        """A key with nothing to add stays unchanged, so that a Bazel that calls the shared cache directly finds it."""
        if self._build.installed == IMAGE and machine is None:
            return key
        action = action_hash(key)
        return key.replace(
            action, hashlib.sha256(f"{action} {self._build.installed} {machine}".encode()).hexdigest(), 1
        )

    async def _holding_message(self, key: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        held: list[bytes] = []
        is_first = True
        async for chunk in chunks:
            if held or (is_first and chunk.startswith(_FIRST_FIELD)):
                held.append(chunk)
            is_first = is_first and not chunk
            yield chunk
        if held:
            self._messages.add(key, b"".join(held), sum(map(len, held)))

    async def _reuse(self, access: CacheAccess, action: str, result: bytes) -> Reuse:
        try:
            for name in await _parse(tree_hashes, result):
                if await _parse(has_empty_folder, await self._message(access, name)):
                    return Reuse.NOWHERE
            name = await _parse(command_hash, await self._message(access, action))
            judge = partial(allowed_reuse, may_hide_native=self._build.may_hide_native)
            return await _parse(judge, await self._message(access, name))
        except MalformedMessage:
            return Reuse.NOWHERE

    async def _message(self, access: CacheAccess, name: str) -> bytes:
        key = BLOB_PREFIX + name
        own = access.model_copy(update={"read": (access.write,)})
        entry = self._messages.take(key) or await self._backend.get(own, key)
        if entry is None:
            raise MalformedMessage("not uploaded")
        return entry if isinstance(entry, bytes) else await load(entry)


async def _parse(parser: Callable[[bytes], T], message: bytes) -> T:
    """A large message must not hold up the agent's other requests and its heartbeat."""
    return parser(message) if len(message) <= _QUICK_BYTES else await asyncio.to_thread(parser, message)
