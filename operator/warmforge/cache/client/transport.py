"""What `SharedCacheClient` needs from an HTTP client. The agent uses `connections.py`, and `cache connect` aiohttp."""

from collections.abc import Callable, Mapping
from typing import Protocol

from warmforge.cache.backend import Chunks


class BadAnswer(OSError):
    """The server, or a proxy on the way, did not give a usable response."""


class TransportResponse(Protocol):
    """The caller must `close` a response."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Names and values are in lower case."""

    @property
    def size(self) -> int | None:
        """The body's length, if the response states it."""

    def chunks(self) -> Chunks:
        """The body. Raises OSError unless all of it arrives."""

    def close(self) -> None: ...


class CacheTransport(Protocol):
    """Requests to paths under one URL. Every failure is an OSError, and the caller sets the deadline."""

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: Callable[[], Chunks] | None = None
    ) -> TransportResponse:
        """`body` may be called twice, to send the request again on a new connection."""

    def close(self) -> None: ...
