"""One request of the daemon, and our own requests to the host that it is for."""

import contextlib
import re
from collections.abc import AsyncIterator, Mapping

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from warmforge.agent.docker.pulls.hosts import RegistryHost
from warmforge.agent.docker.pulls.outbound import CONNECT_SECONDS, OutboundProxies

LONGEST_HEADER = 1 << 20  # some clouds' tokens and signed addresses are far beyond the usual limit
_FOR_ONE_HOP = {
    *("connection", "expect", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"),
    *("trailer", "transfer-encoding", "upgrade"),
}
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 5


def new_session() -> aiohttp.ClientSession:
    """A client that adds nothing to a request, changes nothing in an answer, and remembers nothing."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        auto_decompress=False,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
    )


def failure_text(url: URL, error: BaseException) -> str:
    """Fit for a status line. It never quotes aiohttp's own text, which can hold a proxy's password or a signed URL."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {error.status}"
    elif isinstance(error, aiohttp.ClientConnectorError):
        cause = str(error.os_error)
    else:
        cause = "" if isinstance(error, aiohttp.ClientError) else str(error)
    return re.sub(r"[^ -~]", " ", f"Cannot reach {url.host_port_subcomponent}: {cause or type(error).__name__}")[:300]


class RegistryExchange:
    def __init__(
        self,
        request: web.BaseRequest,
        url: URL,
        host: RegistryHost,
        proxies: OutboundProxies,
        session: aiohttp.ClientSession,
    ) -> None:
        self.request, self.url, self.host = request, url, host
        self._proxies, self._session = proxies, session
        self.response: web.StreamResponse | None = None

    @property
    def is_misdirected(self) -> bool:
        """Whether the Host header names another host. Registries that share an address are told apart by it."""
        own = (self.url.host_port_subcomponent, f"{self.url.host_subcomponent}:{self.url.port}")
        return self.request.headers.get("Host", "").lower() not in own

    async def send(self) -> aiohttp.ClientResponse:
        """Sends the request as it is."""
        return await self._send(self.url, _passed_on(self.request.headers))

    async def fetch(self, offset: int | None = None) -> aiohttp.ClientResponse:
        """Sends a GET, and follows its redirects. If those fail, it returns the first one for the daemon to follow."""
        headers = _passed_on(self.request.headers)
        headers["Accept-Encoding"] = "identity"
        if offset is not None:
            headers["Range"] = f"bytes={offset}-"
        first = await self._send(self.url, headers)
        if first.status not in _REDIRECTS:
            return first
        await first.read()
        answer, url = first, self.url
        del headers["Host"]
        with contextlib.suppress(aiohttp.ClientError, OSError, KeyError, ValueError):
            for _ in range(_MOST_REDIRECTS):
                url = url.join(URL(answer.headers["Location"], encoded=True))
                if url.origin() != self.url.origin():
                    for secret in ("Authorization", "Cookie"):
                        headers.popall(secret, None)
                answer = await self._send(url, headers)
                if answer.status in (200, 206):
                    return answer
                answer.release()
                if answer.status not in _REDIRECTS:
                    break
        return first

    async def body_of(self, answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        if answer.status in _REDIRECTS:  # `fetch` may have read it already
            yield await answer.read()
        else:
            async for chunk in answer.content.iter_any():
                yield chunk

    async def begin(self, status: int, headers: Mapping[str, str], reason: str | None = None) -> web.StreamResponse:
        self.response = web.StreamResponse(status=status, reason=reason, headers=_passed_on(headers))
        await self.response.prepare(self.request)
        return self.response

    async def _send(self, url: URL, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        has_body = self.request.body_exists
        return await self._session.request(
            self.request.method,
            url,
            headers=headers,
            data=self.request.content.iter_any() if has_body else None,
            ssl=self.host.tls,
            proxy=self._proxies.proxy_for(url),
            allow_redirects=False,
            middlewares=(_only_once,) if has_body else (),
        )


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT after these errors, but the start of its body is gone. The daemon repeats it whole."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError from None


def _passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _FOR_ONE_HOP)
