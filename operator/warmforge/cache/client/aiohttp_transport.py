"""The HTTP client of `cache connect`, which reaches the shared cache from any network, perhaps through a proxy."""

import base64
import contextlib
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.http import HttpProcessingError

from warmforge.cache.backend import Chunks
from warmforge.cache.client.transport import BadAnswer
from warmforge.errors import UserError
from warmforge.tasks import start_task

_CHUNK_BYTES = 128 << 10
_MAX_HEADER_BYTES = 64 << 10  # aiohttp's default is 8 KiB, which a gateway's cookie or policy header can exceed
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class HttpsProxy:
    url: str
    headers: Mapping[str, str] = field(repr=False)  # they hold the proxy's password


def proxy_from_environment(url: str) -> HttpsProxy | None:
    """The proxy that HTTPS_PROXY and NO_PROXY choose for `url`.

    An http:// URL never gets a proxy, which could read the token. aiohttp's own `trust_env` would give it one, and
    would also send a password from ~/.netrc to the cache.
    """
    written = getproxies().get("https", "").strip()
    if not written or not url.startswith("https:") or proxy_bypass(urlsplit(url).netloc):
        return None
    try:
        parts = urlsplit(written if "://" in written else f"http://{written}")
        _ = parts.port  # raises if the port is malformed
    except ValueError:
        parts = None
    if parts is None or parts.scheme != "http" or not parts.hostname:
        raise UserError(
            "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST:PORT. Correct it, or add the cache's host to NO_PROXY."
        )
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    headers = {"Proxy-Authorization": f"Basic {login}"} if parts.username else {}
    return HttpsProxy(f"http://{parts.netloc.rpartition('@')[2]}", headers)


class AiohttpTransport:
    """A `CacheTransport`. It follows no redirect: the token must reach no other host, and a login page is no hit."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, proxy: HttpsProxy | None) -> None:
        """Call on the event loop. `tls` replaces the system's certificate authorities."""
        self._url = url.rstrip("/")
        self._proxy = proxy
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or ssl.create_default_context()),
            timeout=aiohttp.ClientTimeout(),  # none, because the caller's deadline grows with an entry's size
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),  # an entry's size must be known before it is stored
            auto_decompress=False,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: Callable[[], Chunks] | None = None
    ) -> "_AiohttpResponse":
        with _as_os_errors():
            response = await self._session.request(
                method,
                f"{self._url}/{path}",
                headers=headers,
                data=body() if body else None,
                allow_redirects=False,
                proxy=self._proxy.url if self._proxy else None,
                proxy_headers=self._proxy.headers if self._proxy else None,
            )
        if response.status in _REDIRECTS:
            response.close()
            raise BadAnswer(f"it answered with a redirect (status {response.status}); connect to the final URL instead")
        return _AiohttpResponse(response)

    def close(self) -> None:
        start_task(self._session.close())


class _AiohttpResponse:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers = {name.lower(): value.lower() for name, value in response.headers.items()}
        self.size = None if "transfer-encoding" in self.headers else response.content_length

    async def chunks(self) -> Chunks:
        has_body = self._response.method != "HEAD" and self.status != 204
        if has_body and self.size is None and self.headers.get("transfer-encoding") != "chunked":
            raise BadAnswer("the answer has no length, so a cut would go unnoticed")
        with _as_os_errors():
            async for chunk in self._response.content.iter_chunked(_CHUNK_BYTES):
                yield chunk

    def close(self) -> None:
        self._response.release()  # keeps the connection only if the body has arrived


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientProxyConnectionError as error:
        raise BadAnswer(f"the proxy in HTTPS_PROXY, {error.host}, cannot be reached") from None
    except aiohttp.ClientHttpProxyError as error:
        raise BadAnswer(f"the proxy in HTTPS_PROXY answered with status {error.status}") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise error.certificate_error from None
    except aiohttp.ClientConnectorError as error:
        raise error.os_error from None
    except aiohttp.ClientPayloadError:
        raise BadAnswer("a download was cut short") from None
    except aiohttp.ClientConnectionError:
        raise ConnectionResetError("the connection was closed") from None
    except (aiohttp.ClientError, HttpProcessingError):
        raise BadAnswer("the answer is not HTTP") from None
