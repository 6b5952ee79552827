"""Completes Bazel's keys, which cover neither the tools outside the workspace nor the machine.

A build names both in its URL: `bazel/INSTALLED/MACHINE/ac/HASH`. Every result is kept per set of installed tools. One
that depends on the machine is kept per machine too. A lookup does not say which kind it wants, so it tries both keys.
An upload does, because Bazel sends an action's command just before its result.
"""

import asyncio
import copy
import hashlib
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from warmforge.cache.backend import Backend, Entry
from warmforge.cache.bundle import BlobBuffer
from warmforge.cache.client.remote import chunks_of
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.http.shares import FairShares
from warmforge.cache.tools import bazel, bazel_commands
from warmforge.cache.tools.bazel_commands import Reach
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.protocol.scopes import CacheAccess

IMAGE = "image"  # in place of INSTALLED: nothing but what the image has

_PATH = re.compile(r"bazel/(?:(image|[0-9a-f]{32})/(?:([0-9a-f]{32})/(native/)?)?)?((?:ac|cas)/[0-9a-f]{64})")
_MAX_HELD_BYTES = 1 << 20
_FIRST_FIELD = b"\n"  # how an Action, a Command and a Tree begin
_QUICK_BYTES = 64 << 10

T = TypeVar("T")

_judging = FairShares(16)  # results at once, each with one more message in memory


@dataclass(frozen=True)
class Build:
    installed: str
    machine: str | None  # None: it finds no machine's results, and its own stay on one machine
    may_hide_native: bool


class CompleteKeys:
    """In front of a `ToolRoutes`. `usual` stands for INSTALLED in a URL that has none."""

    def __init__(self, wire: ToolRoutes, usual: str) -> None:
        self._wire = wire
        self._usual = usual
        self._messages = BlobBuffer()  # a pod with no volume cannot read back what it has just uploaded

    async def handle(self, request: Request, reply: Reply, path: str, access: CacheAccess | None) -> None:
        wire = self._wire
        if wire.backend and (match := _PATH.fullmatch(path)):
            installed, machine, native, entry = match.groups()
            # With no image to tell tools apart by, a plain URL means what it does in the shared cache.
            usual = self._usual if access and access.toolchain else IMAGE
            build = Build(installed or usual, machine, bool(native))
            path, backend, wire = f"bazel/{entry}", wire.backend, copy.copy(wire)
            wire.backend = _BuildBackend(backend, build, self._messages)
        await wire.handle(request, reply, path, access)


class _BuildBackend:
    def __init__(self, backend: Backend, build: Build, messages: BlobBuffer) -> None:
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
        if not key.startswith(bazel.ACTION_PREFIX):
            is_held = machine and size <= _MAX_HELD_BYTES
            await self._backend.put(access, key, size, self._holding_message(key, chunks) if is_held else chunks)
        elif machine is None:
            await self._backend.put(access, self._complete(key, None), size, chunks)
        else:
            result = b"".join([chunk async for chunk in chunks])
            async with _judging.hold():
                reach = await self._reach(access, _action_hash(key), result)
            if reach is not Reach.NOWHERE:
                key = self._complete(key, machine if reach is Reach.THIS_MACHINE else None)
                await self._backend.put(access, key, size, chunks_of(result))

    def _complete(self, key: str, machine: str | None) -> str:
        """The image's own keys stay as they are, so that a client without this code finds them."""
        if self._build.installed == IMAGE and machine is None:
            return key
        action = _action_hash(key)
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
            self._messages.add({key: b"".join(held)})

    async def _reach(self, access: CacheAccess, action: str, result: bytes) -> Reach:
        try:
            for name in await _parse(bazel_commands.tree_hashes, result):
                if await _parse(bazel_commands.has_empty_folder, await self._message(access, name)):
                    return Reach.NOWHERE
            name = await _parse(bazel_commands.command_hash, await self._message(access, action))
            reach = partial(bazel_commands.reach, may_hide_native=self._build.may_hide_native)
            return await _parse(reach, await self._message(access, name))
        except bazel.MalformedMessage:
            return Reach.NOWHERE

    async def _message(self, access: CacheAccess, name: str) -> bytes:
        key = bazel.BLOB_PREFIX + name
        own = access.model_copy(update={"read": (access.write,)})
        entry = self._messages.take(key) or await self._backend.get(own, key)
        if entry is None:
            raise bazel.MalformedMessage("not uploaded")
        return entry if isinstance(entry, bytes) else await bazel.load(entry)


async def _parse(parser: Callable[[bytes], T], message: bytes) -> T:
    """A large message must not hold up the agent's other requests and its heartbeat."""
    return parser(message) if len(message) <= _QUICK_BYTES else await asyncio.to_thread(parser, message)


def _action_hash(key: str) -> str:
    return key.split("/")[2]
