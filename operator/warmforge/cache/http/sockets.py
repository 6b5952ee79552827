"""Limits the connections of one port, by closing those of the caller that has the most.

Granian has one limit for all callers, past which it accepts nobody. It also has no way to close a connection, or to
time out a client that does not read. So this module finds the connections among the process's own file descriptors,
which works only on Linux.
"""

import asyncio
import contextlib
import heapq
import os
import resource
import socket
import stat
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from warmforge.cache.http import body

MAX_OPEN = 4096  # Granian's own limit. The limits below keep a port from staying at it for long.
KEPT, KEPT_PER_CALLER = 3072, 1024
# Connections whose client has stopped reading. Each holds an answer in memory.
_STUCK, _STUCK_PER_CALLER = 512, 128
_STUCK_SECONDS = 0.1
_UNCHECKED_PER_CALLER = 192  # connections that got a response after they were last seen with nothing to send

_TICK_SECONDS = 0.1
_QUIET_TICK_SECONDS = 5  # while there are too few connections to reach any limit
_PAUSE_PER_DESCRIPTOR = 50e-6  # seconds, several times what it takes to inspect one
_PER_TURN = 32
# From struct tcp_info: segments in flight, milliseconds since data was sent and since it arrived, bytes not yet sent.
_TCP_INFO = struct.Struct("24xI16xI4xI88xI")
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _SocketState(NamedTuple):
    quiet_seconds: float
    is_holding: bool  # has bytes to send
    unread_seconds: float
    descriptor: int
    client: str


class ConnectionLimiter:
    def __init__(self, address: str, port: int, pause_seconds: float) -> None:
        self.closed = 0
        self._address = address
        self._port = port
        self._stuck_seconds = max(pause_seconds, _STUCK_SECONDS)
        self._callers: dict[str, str] = {}  # by the client's HOST:PORT, for clients that have shown a valid token
        self._answered: dict[str, str] = {}  # clients added to `_unchecked` since the last check, and their callers
        self._unchecked: dict[str, set[str]] = defaultdict(set)
        self._check_wanted = asyncio.Event()
        self._checked = asyncio.Event()

    def note(self, client: str, caller: str) -> None:
        self._callers[client] = caller

    def may_answer(self, client: str) -> bool:
        """If False, call `wait_to_answer`. Unread responses can pile up faster than the regular checks notice."""
        caller = self._callers.get(client, "")
        if self._answered.get(client) == caller:
            return True
        clients = self._unchecked[self._group(client)]
        if len(clients) >= _UNCHECKED_PER_CALLER and client not in clients:
            return False
        if sys.platform == "linux":
            clients.add(client)
            self._answered[client] = caller
        return True

    async def wait_to_answer(self, client: str) -> None:
        while not self.may_answer(client):
            self._check_wanted.set()
            await self._checked.wait()

    async def bound_forever(self) -> None:
        if sys.platform != "linux":
            return
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        due = 0.0
        while True:
            began, descriptors = time.monotonic(), []
            with contextlib.suppress(OSError):
                descriptors = os.listdir("/proc/self/fd")
            if len(descriptors) > _STUCK_PER_CALLER or began > due or self._check_wanted.is_set():
                due = began + _QUIET_TICK_SECONDS
                await self._bound(descriptors)
                self._check_wanted.clear()
                self._checked.set()
                self._checked.clear()
                await asyncio.sleep(len(descriptors) * _PAUSE_PER_DESCRIPTOR)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._check_wanted.wait()

    def _group(self, client: str) -> str:
        """Limits apply per host and caller: an Ingress brings many callers from one host, and jobs share a caller."""
        return f"{client.rpartition(':')[0]} {self._callers.get(client, '')}"

    async def _bound(self, descriptors: list[str]) -> None:
        gone = set(self._callers)
        found: dict[str, list[_SocketState]] = defaultdict(list)
        for count, descriptor in enumerate(descriptors, 1):
            if connection := self._inspect(int(descriptor)):
                gone.discard(connection.client)
                found[self._group(connection.client)].append(connection)
            if count % _PER_TURN == 0:
                await asyncio.sleep(0)
        for client in gone:
            self._callers.pop(client, None)
        holding = [[each for each in group if each.is_holding] for group in found.values()]
        stuck = [[each for each in group if each.unread_seconds >= self._stuck_seconds] for group in holding]
        unwanted = {each for group in stuck for each in group if each.unread_seconds >= body.STALL_SECONDS}
        unwanted.update(_excess(stuck, _STUCK, _STUCK_PER_CALLER))
        unwanted.update(_excess(list(found.values()), KEPT, KEPT_PER_CALLER))
        for count, connection in enumerate(unwanted, 1):
            self._hang_up(connection)
            if count % _PER_TURN == 0:
                await asyncio.sleep(0)
        self._unchecked.clear()
        self._answered.clear()
        for name, group in zip(found, holding, strict=True):
            self._unchecked[name] = {each.client for each in group if each not in unwanted}

    def _inspect(self, descriptor: int) -> _SocketState | None:
        try:
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                return None
            borrowed = socket.socket(fileno=descriptor)
            try:
                client = self._client(borrowed)
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size) if client else b""
            finally:
                borrowed.detach()
        except OSError:
            return None
        if client is None:
            return None
        in_flight, since_sent, since_received, unsent = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
        quiet, unread = min(since_sent, since_received), 0 if in_flight else since_sent
        return _SocketState(quiet / 1000, bool(unsent), unread / 1000, descriptor, client)

    def _client(self, found: socket.socket) -> str | None:
        own = found.getsockname()
        if not isinstance(own, tuple) or own[1] != self._port or self._address not in (own[0], "0.0.0.0", "::"):
            return None
        host, port = found.getpeername()[:2]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def _hang_up(self, connection: _SocketState) -> None:
        """Granian may have closed the descriptor and reused its number, so this checks and closes a duplicate."""
        with contextlib.suppress(OSError):
            if self._inspect(connection.descriptor) is None:
                return  # the number may now be the SQLite index's, and closing a copy would release its locks
            with socket.fromfd(connection.descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                if self._client(copy) == connection.client:
                    copy.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                    copy.shutdown(socket.SHUT_RDWR)
                    self.closed += 1


def _excess(groups: list[list[_SocketState]], total: int, each: int) -> Iterator[_SocketState]:
    """The connections to close so that both limits hold. Each is the longest quiet in the largest group."""
    count = sum(map(len, groups))
    heap = [(-len(group), number) for number, group in enumerate(groups)]
    heapq.heapify(heap)
    ordered: dict[int, list[_SocketState]] = {}
    while heap and (count > total or -heap[0][0] > each):
        size, number = heap[0]
        if number not in ordered:
            ordered[number] = sorted(groups[number])
        yield ordered[number].pop()
        heapq.heapreplace(heap, (size + 1, number))
        count -= 1
