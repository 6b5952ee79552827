"""Notices an out-of-memory kill inside one of the job's containers, which Kubernetes cannot see."""

import asyncio
import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from warmforge.protocol.pod import OUT_OF_MEMORY

# HTTP/1.0, so that each event is a plain line. `since` replays the events from before this connection.
_REQUEST = f"GET /events?since=1&filters={quote(json.dumps({'event': ['oom']}))} HTTP/1.0\r\n\r\n".encode()
_RETRY_SECONDS = 1


async def report_first_kill(daemon_socket: str, files: Iterable[Path]) -> None:
    while not await _await_kill(daemon_socket):  # noqa: ASYNC110 - the daemon starts later, and may restart
        await asyncio.sleep(_RETRY_SECONDS)
    for file in files:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(file.write_text, OUT_OF_MEMORY)


async def _await_kill(daemon_socket: str) -> bool:
    """Waits for the daemon's first `oom` event. False if the connection ends before one comes."""
    with contextlib.suppress(OSError, EOFError):
        reader, writer = await asyncio.open_unix_connection(daemon_socket)
        with contextlib.closing(writer):
            writer.write(_REQUEST)
            head = await reader.readuntil(b"\r\n\r\n")
            return head.split()[1] == b"200" and bool(await reader.read(1))
    return False
