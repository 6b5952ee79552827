"""A web page on 127.0.0.1 that posts the App's manifest to GitHub, and receives GitHub's redirect afterwards."""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from html import escape

from aiohttp import web

from warmforge.api.values import Json

_STYLE = "body{font:16px/1.5 system-ui;max-width:42em;margin:3em auto;padding:0 1em}button{font:inherit;margin:.3em 0}"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
}


def _html(body: str, status: int = 200) -> web.Response:
    text = f'<!doctype html><html lang="en"><title>Warmforge</title><style>{_STYLE}</style><h1>Warmforge</h1>{body}'
    return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS)


class LocalPage:
    def __init__(self, listener: socket.socket, manifest: Json, lines: list[str], buttons: Mapping[str, str]) -> None:
        """`buttons` maps each button's text to the URL on GitHub that the button posts to."""
        self.port: int = listener.getsockname()[1]
        # The page contains the `state` token, so its path must be unguessable for other local users and other sites.
        self._path, self._state = f"/{secrets.token_urlsafe(16)}", secrets.token_urlsafe(32)
        self.address = f"http://127.0.0.1:{self.port}{self._path}"
        self._manifest = manifest | {"redirect_url": f"http://127.0.0.1:{self.port}/created"}
        self._listener, self._lines, self._buttons = listener, lines, buttons
        self.code: asyncio.Future[str] = asyncio.Future()
        self._answered = asyncio.Event()
        self._answer = "<p>That did not work. The terminal says why, and what to do."

    def succeed(self, message: str, install_url: str) -> None:
        self._answer = f'<p>{escape(message)}<p>Next, <a href="{escape(install_url)}">install the App</a>.'

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        application = web.Application()
        application.add_routes([web.get(self._path, self._start), web.get("/created", self._created)])
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        try:
            yield
        finally:
            self._answered.set()
            await runner.cleanup()

    async def _start(self, request: web.Request) -> web.Response:
        field = f'<input type="hidden" name="manifest" value="{escape(json.dumps(self._manifest))}">'
        forms = (
            f'<form method="post" action="{escape(url)}?state={self._state}">{field}'
            f"<button>{escape(text)}</button></form>"
            for text, url in self._buttons.items()
        )
        return _html("".join([*(f"<p>{escape(line)}</p>" for line in self._lines), *forms]))

    async def _created(self, request: web.Request) -> web.Response:
        state, code = request.query.get("state", ""), request.query.get("code")
        if not code or not secrets.compare_digest(state.encode(errors="replace"), self._state.encode()):
            return _html("<p>This answer is not for the running command. Open the address that it printed.", 400)
        if not self.code.done():
            self.code.set_result(code)
        await self._answered.wait()
        return _html(self._answer)
