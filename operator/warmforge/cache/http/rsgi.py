"""The types of RSGI, Granian's interface to an application. No other module may import Granian's private names."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from granian._granian import RSGIHTTPProtocol, RSGIProtocolClosed, RSGIProtocolError  # noqa: TID251
from granian.rsgi import Scope

Request: TypeAlias = Scope  # the method, path and headers
Reply: TypeAlias = RSGIHTTPProtocol  # sends the response; iterating over it gives the request's body
Application = Callable[[Request, Reply], Awaitable[None]]

CONNECTION_ERRORS = (RSGIProtocolClosed, RSGIProtocolError)
