"""What reaches each side of the relay. tests/equivalence/test_docker.py runs it before a real daemon."""

import asyncio
import contextlib
import gc
import socket
from functools import partial

import pytest

from warmforge.agent.docker.relay import relay
from warmforge.tasks import serve_unix

ATTACH = b"POST /exec/a/start HTTP/1.1\r\nUpgrade: tcp\r\n\r\n"
CHUNKED = b"POST %s HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\nT: v\r\n\r\n"
EDITED = b"POST /edit HTTP/1.1\r\nContent-Length: 3\r\n\r\nABC"


class Capitals:
    def concerns(self, method, target):
        return target == "/edit"

    def edit(self, target, body):
        return body.upper()


@pytest.fixture
async def ends(tmp_path):
    """The client's reader and writer, and the daemon's socket."""
    with socket.socket(socket.AF_UNIX) as daemon, socket.socket(socket.AF_UNIX) as proxy:
        daemon.bind(str(tmp_path / "d"))
        daemon.listen()
        proxy.bind(str(tmp_path / "p"))
        server = await serve_unix(partial(relay, str(tmp_path / "d"), Capitals()), proxy)
        reader, writer = await asyncio.open_unix_connection(tmp_path / "p")
        connection, _ = await asyncio.to_thread(daemon.accept)
        with connection, contextlib.closing(server), contextlib.closing(writer):
            yield reader, writer, connection


async def read_all(connection):
    with connection.makefile("rb") as file:
        return await asyncio.to_thread(file.read)


async def test_output_outlasts_the_clients_input_and_the_collector(ends):
    reader, writer, daemon = ends
    writer.write(ATTACH)
    writer.write_eof()
    assert await read_all(daemon) == ATTACH
    gc.collect()
    daemon.sendall(b"output")
    daemon.close()
    assert await reader.read() == b"output"


async def test_output_arrives_though_the_daemon_stopped_reading(ends):
    reader, writer, daemon = ends
    daemon.shutdown(socket.SHUT_RD)
    writer.write(ATTACH + bytes(1 << 20))
    arrived = asyncio.create_task(reader.read())
    await asyncio.to_thread(daemon.sendall, bytes(4 << 20))
    daemon.close()
    assert len(await arrived) == 4 << 20


SENT = {
    "chunks": (CHUNKED % b"/build" + CHUNKED % b"/edit", CHUNKED % b"/build" + EDITED),
    "a length": (EDITED.replace(b"ABC", b"abc") * 2, EDITED * 2),
    "bare line feeds": (b"GET /_ping HTTP/1.0\n\n", None),
    "a long header": (b"POST /build HTTP/1.1\r\nX-Registry-Config: %s\r\n\r\n" % (b"a" * 200_000), None),
    "a body too large to edit": (b"POST /edit HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n" + b"a" * 9_000_000, None),
    "a negative length": (b"POST /edit HTTP/1.1\r\nContent-Length: -1\r\n\r\nabc", None),
    "half a head": (b"GET /_ping HTTP/1.1\r\nHo", None),
    "half a body": (b"POST /edit HTTP/1.1\r\nContent-Length: 9\r\n\r\nabc", None),
    "no HTTP": (b"hello\r\n\r\nworld", None),
}


@pytest.mark.parametrize("name", SENT)
async def test_the_daemon_gets_each_byte_that_was_not_edited(name, ends):
    (sent, expected), (_, writer, daemon) = SENT[name], ends
    writer.write(sent)
    writer.write_eof()
    assert await read_all(daemon) == (expected or sent)
