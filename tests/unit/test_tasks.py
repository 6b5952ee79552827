"""A handler that waits for something which only it holds must outlast the collector, in each kind of server."""

import asyncio
import gc
import socket
import weakref

import pytest
from aiohttp import web

from tests.support.ports import free_port
from warmforge.cache.http.listener import http_server
from warmforge.tasks import serve_unix, start_task


class Waiter:
    def __init__(self):
        self.waiting = asyncio.Event()

    async def wait(self, *_):
        future = asyncio.get_running_loop().create_future()
        self.future = weakref.ref(future)
        self.waiting.set()
        await future

    async def survives(self):
        await self.waiting.wait()
        gc.collect()
        return self.future() is not None and self.future().cancel()


async def test_a_task_that_its_caller_forgot():
    waiter = Waiter()
    start_task(waiter.wait())
    assert await waiter.survives()


async def test_a_unix_servers_handler_whose_client_closed_its_input(tmp_path):
    async def handle(reader, writer):
        await reader.read()
        await waiter.wait()

    waiter, listener = Waiter(), socket.socket(socket.AF_UNIX)
    listener.bind(str(tmp_path / "s"))
    server = await serve_unix(handle, listener)
    _, writer = await asyncio.open_unix_connection(tmp_path / "s")
    writer.write_eof()
    assert await waiter.survives()
    writer.close()
    server.close()


async def with_granian(handler, port):
    server = http_server(handler, "127.0.0.1", port)
    serving = start_task(server.serve())
    yield
    server.stop()
    await serving


async def with_aiohttp(handler, port):
    application = web.Application()
    application.router.add_post("/", handler)
    runner = web.AppRunner(application)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield
    await runner.cleanup()


@pytest.mark.parametrize("serving", [with_granian, with_aiohttp])
async def test_an_http_handler_whose_client_left(serving):
    waiter, port = Waiter(), free_port()
    async for _ in serving(waiter.wait, port):
        reader, writer = await connect(port)
        writer.write(b"POST / HTTP/1.1\r\nHost: a\r\n\r\n")
        await waiter.waiting.wait()
        writer.write_eof()
        await reader.read()  # until the server has hung up too
        writer.close()
        assert await waiter.survives()


async def connect(port):
    while True:
        try:
            return await asyncio.open_connection("127.0.0.1", port)
        except ConnectionRefusedError:
            await asyncio.sleep(0.01)
