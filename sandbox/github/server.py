"""Serves the stand-in from a thread of its own."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future

import aiohttp
from aiohttp import web

from sandbox.github import pages, tls
from sandbox.github.broker import Broker
from sandbox.github.gateway import Gateway
from sandbox.github.results import Results
from sandbox.github.sources import Sources
from sandbox.github.webhooks import Hook
from sandbox.github.world import World

_TICK_SECONDS = 0.05
_BODY_BYTES = 256 * 2**20


class Server:
    def __init__(self, world: World, gateway: Gateway, host: str, port: int, extra_routes: list[web.RouteDef]) -> None:
        self._world, self._gateway, self._extra_routes = world, gateway, extra_routes
        self._socket = socket.create_server((host, port), backlog=2048)
        self.port: int = self._socket.getsockname()[1]
        self._service_socket = socket.create_server((host, 0), backlog=2048)
        world.service_port = self._service_socket.getsockname()[1]
        self._started: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(target=self._run, name="stand-in GitHub", daemon=True)
        self._thread.start()
        self._request_stop = self._started.result()

    def stop(self) -> None:
        self._request_stop()
        self._thread.join()

    def _run(self) -> None:
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def _serve(self) -> None:
        world, loop, stopping = self._world, asyncio.get_running_loop(), asyncio.Event()
        sources = Sources(world)
        application, for_runners = (web.Application(client_max_size=_BODY_BYTES) for _ in range(2))
        application.add_routes([*self._extra_routes, *sources.web_routes(), *pages.routes(world)])
        application.router.add_route("*", "/{anything:.*}", self._gateway.handle)
        for_runners.add_routes([*Broker(world).routes(), *Results(world).routes(), *sources.runner_routes()])
        certificates = tls.server_context(lambda: list(world.service_hosts))
        sites = [await _start(application, self._socket), await _start(for_runners, self._service_socket, certificates)]

        # No keep-alive: reusing a connection that the receiver has closed would lose a delivery by accident.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
            tasks = {asyncio.create_task(self._tick())}

            def send(hook: Hook) -> None:
                task = asyncio.create_task(world.webhooks.send(hook, session, world.locked))
                tasks.add(task)
                task.add_done_callback(tasks.discard)

            world.webhooks.start_sender = lambda hook: loop.call_soon_threadsafe(send, hook)
            self._started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
            await stopping.wait()
            world.webhooks.start_sender = lambda hook: None
            for task in tasks:
                task.cancel()
            for site in sites:
                await site.cleanup()
            sources.close()

    async def _tick(self) -> None:
        """Applies deadlines and wakes waiting threads regularly, since the clock moves without any request."""
        while True:
            with self._world.locked():
                pass
            await asyncio.sleep(_TICK_SECONDS)


async def _start(
    application: web.Application, listener: socket.socket, certificates: ssl.SSLContext | None = None
) -> web.AppRunner:
    # Cancelling a handler is how a long poll learns that its runner has gone.
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=2048, ssl_context=certificates).start()
    return runner
