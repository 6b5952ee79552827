"""The port that the daemon uses as its HTTP and HTTPS proxy."""

import asyncio
import contextlib
import logging
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from cachetools import LRUCache
from yarl import URL

from warmforge.agent.docker.pulls.authority import PodAuthority
from warmforge.agent.docker.pulls.blobs import KeptBlobs
from warmforge.agent.docker.pulls.build_registry import BuildCacheRegistry
from warmforge.agent.docker.pulls.exchange import LONGEST_HEADER, RegistryExchange, failure_text, new_session
from warmforge.agent.docker.pulls.hosts import RegistryHost, RegistryHosts
from warmforge.agent.docker.pulls.outbound import OutboundProxies, open_tunnel
from warmforge.agent.docker.pulls.registry import RegistryRelay
from warmforge.agent.docker.pulls.totals import PullTotals
from warmforge.protocol import layers
from warmforge.tasks import start_task

_HEAD_SECONDS = 30
_BLOCK_BYTES = 256 << 10
_CONNECTED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_CHALLENGE = {"Proxy-Authenticate": 'Basic realm="warmforge"'}
_SILENT = logging.Logger("pulls", logging.CRITICAL)  # aiohttp would quote a malformed request, with its credentials

_Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class PullProxy:
    def __init__(
        self, private: Path, public: Path, daemon_info: Callable[[], dict[str, Any]], *, keeps_builds: bool = False
    ) -> None:
        """`private` is shared with the agent alone, and `public` with the daemon and the job."""
        self.authority = PodAuthority(private)
        self.session = new_session()
        self.totals = PullTotals(private / layers.TOTALS)
        self._hosts = RegistryHosts(public / "trust", self.session, daemon_info)
        self.blobs = KeptBlobs(private / layers.SOCKET)
        self._relay = RegistryRelay(self.blobs, self.totals)
        builds = BuildCacheRegistry(self.blobs, self.totals, self._relay.source_of, public / "build-faults")
        self._builds = builds if keeps_builds else None
        self._contexts: LRUCache[str, ssl.SSLContext] = LRUCache(64)

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # out of descriptors, for now
            else:
                start_task(self._take(client))

    async def _take(self, client: socket.socket) -> None:
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                head = await _connect_head(client)
            await (_serve_http(client, self._answer_plain) if head is None else self._connect(client, head))
        except Exception as error:
            client.close()
            if not isinstance(error, OSError):
                print(f"A connection of the daemon failed: {type(error).__name__}", file=sys.stderr)

    async def _connect(self, client: socket.socket, head: list[str]) -> None:
        loop = asyncio.get_running_loop()
        origin = URL(f"https://{head[0].split()[1]}").origin()
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in head[1:])}
        proxies = OutboundProxies.from_header(headers.get("proxy-authorization", ""))
        if proxies is None:  # git sends its password only when asked
            await _refuse(client, "407 Proxy Authentication Required", _CHALLENGE)
            return
        # The daemon's helper programs, such as git, get its variables but may not trust our certificates.
        is_daemon = headers.get("user-agent", "").startswith("Go-http-client")
        host = await self._hosts.over_tls(origin, proxies) if is_daemon else None
        if host is None or (tls := self._context_for(str(origin.raw_host))) is None:
            await self._tunnel(client, origin, proxies)
        else:
            await loop.sock_sendall(client, _CONNECTED)
            await _serve_http(client, partial(self._answer, host, proxies), tls)

    def _context_for(self, name: str) -> ssl.SSLContext | None:
        if name not in self._contexts:
            with contextlib.suppress(OSError, ValueError):
                self._contexts[name] = self.authority.context_for(name)
        return self._contexts.get(name)

    async def _answer(
        self, host: RegistryHost, proxies: OutboundProxies, request: web.BaseRequest
    ) -> web.StreamResponse:
        url = URL(f"{host.origin}{request.rel_url.raw_path_qs}", encoded=True)
        return await self._relay.answer(RegistryExchange(request, url, host, proxies, self.session))

    async def _answer_plain(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._builds and request.raw_path.startswith("/"):
            return await self._builds.answer(request)
        proxies = OutboundProxies.from_header(request.headers.get("Proxy-Authorization", ""))
        if proxies is None or not request.raw_path.startswith("http://"):
            return web.Response(status=407, headers=_CHALLENGE)
        return await self._answer(await self._hosts.over_http(URL(request.raw_path).origin()), proxies, request)

    async def _tunnel(self, client: socket.socket, origin: URL, proxies: OutboundProxies) -> None:
        loop, proxy = asyncio.get_running_loop(), proxies.proxy_for(origin)
        try:
            from_host, to_host = await open_tunnel(origin, proxy)
        except (OSError, EOFError) as error:
            # containerd tries an insecure registry's port 80 if port 443 refuses it, or if it answers in plain HTTP.
            # Only the second can be told through a proxy.
            if proxy is None and origin.is_default_port() and await self._hosts.is_insecure(origin):
                await loop.sock_sendall(client, _CONNECTED)
                await loop.sock_recv(client, _BLOCK_BYTES)
            await _refuse(client, f"502 {failure_text(origin, error)}", {})
            return

        async def send() -> None:
            with contextlib.suppress(OSError):
                while chunk := await loop.sock_recv(client, _BLOCK_BYTES):
                    to_host.write(chunk)
                    await to_host.drain()
            to_host.close()

        with client, contextlib.closing(to_host):
            await loop.sock_sendall(client, _CONNECTED)
            sending = start_task(send())
            try:
                while chunk := await from_host.read(_BLOCK_BYTES):
                    self.totals.add_direct(str(origin.host_port_subcomponent), len(chunk))
                    await loop.sock_sendall(client, chunk)
            finally:
                sending.cancel()
                await asyncio.wait([sending])


async def _connect_head(client: socket.socket) -> list[str] | None:
    """The lines of a CONNECT request. For any other request None, and nothing has been read."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(client)
    if client.recv(2, socket.MSG_PEEK) != b"CO":
        return None
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if len(head) > LONGEST_HEADER or not (chunk := await loop.sock_recv(client, _BLOCK_BYTES)):
            raise ConnectionError
        head += chunk
    return head.decode("latin-1").split("\r\n")


async def _serve_http(client: socket.socket, handler: _Handler, tls: ssl.SSLContext | None = None) -> None:
    server = web.Server(
        handler,
        handler_cancellation=True,
        access_log=None,
        logger=_SILENT,
        auto_decompress=False,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    )
    await asyncio.get_running_loop().connect_accepted_socket(server, client, ssl=tls)


async def _refuse(client: socket.socket, status: str, headers: dict[str, str]) -> None:
    fields = (f"{name}: {value}" for name, value in headers.items())
    lines = [f"HTTP/1.1 {status}", *fields, "Content-Length: 0", "Connection: close", "", ""]
    with client:
        await asyncio.get_running_loop().sock_sendall(client, "\r\n".join(lines).encode())
