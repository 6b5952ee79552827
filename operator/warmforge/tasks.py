"""Starts tasks and stream servers so that the garbage collector cannot end them.

The event loop keeps only a weak reference to a task, and asyncio's servers drop their reference to a handler once the
client has closed its side. So lint allows only these functions, or a TaskGroup, to start a task or a server.
"""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]

_running: set[asyncio.Task[Any]] = set()


def start_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


async def serve_unix(handler: Handler, listener: socket.socket) -> asyncio.Server:
    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        start_task(handler(reader, writer))

    # When a Unix socket's queue is full, Go's clients fail instead of waiting.
    return await asyncio.start_unix_server(accept, sock=listener, backlog=socket.SOMAXCONN)
