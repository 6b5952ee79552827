"""Sends one request through PyGithub, off the event loop, and accounts for it in the rate limits and the log."""

import asyncio
import json
import logging
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import structlog
from github import Auth, Github, GithubIntegration
from github.Requester import Requester

from warmforge.api.reasons import Reason
from warmforge.api.values import Json
from warmforge.clock import Clock
from warmforge.github.credentials import App
from warmforge.github.errors import GitHubError
from warmforge.github.limits import CORE, RateLimits

THREADS = 8
_CLIENT_OPTIONS: Json = {
    "user_agent": "warmforge",
    "api_version": "2022-11-28",
    "lazy": True,  # otherwise get_repo() and the like each cost a request
    # PyGithub's own retries and throttle are off: they sleep for up to an hour, and repeat POSTs.
    "retry": None,
    "seconds_between_requests": None,
    "seconds_between_writes": None,
}
_MEDIA_TYPE = "application/vnd.github+json"
_MANIFEST_CODE = re.compile(r"(?<=^/app-manifests/)[^/]+")  # a secret: it can be traded for the App's private key

# Filtered by the standard library's level, or commands that never configure structlog would print every request.
log = structlog.wrap_logger(logging.getLogger(__name__))

# Makes exactly one request with PyGithub, such as `lambda api: api.get_user("acme")`.
Operation = Callable[[Github], object]


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # names in lower case
    data: Any

    @property
    def message(self) -> str:
        return str(self.data.get("message", "")) if isinstance(self.data, dict) else ""


@dataclass(slots=True)
class _Exchange:
    method: str = ""
    path: str = ""
    seconds: float = 0.0
    response: tuple[int, Json, str] | None = None  # status, headers and body


class _Recorder:
    """Captures the raw response behind a PyGithub method.

    What those methods return is not enough: a delete drops the rate-limit headers, and a re-run gives only a bool.
    """

    def __init__(self, requester: Requester) -> None:
        self._send, self._exchange = requester.requestJson, _Exchange()
        self._moved_repositories = f"{requester.base_url}/repositories/"
        requester.requestJson = self._record  # type: ignore[method-assign]

    def run(self, operation: Callable[[], object], exchange: _Exchange) -> None:
        self._exchange = exchange
        try:
            operation()
        except Exception:
            if exchange.response is None:  # otherwise PyGithub only objects to an answer that the caller will judge
                raise

    def _record(
        self,
        verb: str,
        url: str,
        parameters: Json | None = None,
        headers: Json | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, Json, str]:
        self._exchange.method, self._exchange.path = verb, url
        headers = (headers or {}) | {"Accept": _MEDIA_TYPE}  # some methods ask for a preview of the API
        response = self._send(verb, url, parameters, headers, *args, **kwargs)
        # A renamed repository answers a write with 307. PyGithub follows only a 301, and only to the same host.
        if response[0] == 307 and (moved := response[1].get("location", "")).startswith(self._moved_repositories):
            response = self._send(verb, moved, None, headers, *args, **kwargs)
        self._exchange.response = response
        return response


class _ThreadClient:
    """PyGithub's clients are not thread-safe, so each thread has its own."""

    def __init__(self, api_url: str, token: str | None) -> None:
        self.token = token
        self.api = Github(auth=Auth.Token(token) if token else None, base_url=api_url, **_CLIENT_OPTIONS)
        self.recorder = _Recorder(self.api.requester)


class Transport:
    """Raises GitHubError for a rate limit, a 5xx or no answer, and returns every other reply. It never retries."""

    def __init__(self, api_url: str, limits: RateLimits, clock: Clock) -> None:
        self.limits = limits
        self._api_url, self._clock = api_url, clock
        self._threads = ThreadPoolExecutor(THREADS, "github")
        self._per_thread = threading.local()

    async def send(self, token: str | None, operation: Operation, resource: str = CORE) -> Reply:
        """`resource` names the quota that the request counts against."""

        def request(exchange: _Exchange) -> None:
            client = self._client_of_thread(token)
            client.recorder.run(lambda: operation(client.api), exchange)

        return await self._send(request, resource)

    async def send_as_app(self, app: App, operation: Callable[[GithubIntegration], object]) -> Reply:
        """Authenticates as the App itself, with a JWT that PyGithub signs."""

        def request(exchange: _Exchange) -> None:
            auth = Auth.AppAuth(app.id, app.private_key)
            with closing(GithubIntegration(auth=auth, base_url=self._api_url, **_CLIENT_OPTIONS)) as integration:
                _Recorder(integration.requester).run(lambda: operation(integration), exchange)

        return await self._send(request, CORE)

    def _client_of_thread(self, token: str | None) -> _ThreadClient:
        client: _ThreadClient | None = getattr(self._per_thread, "client", None)
        if client is None or client.token != token:
            if client:
                client.api.close()
            client = self._per_thread.client = _ThreadClient(self._api_url, token)
        return client

    async def _send(self, request: Callable[[_Exchange], None], resource: str) -> Reply:
        limited = GitHubError(Reason.RATE_LIMITED, "GitHub's rate limit is reached; calls resume when it allows them.")
        began, exchange = self._clock.monotonic(), _Exchange()
        if self.limits.wait(resource, began):
            raise limited
        try:
            reply = await self._off_the_loop(request, exchange)
        finally:
            self.limits.note_response_time(exchange.seconds, self._clock.monotonic())
            self._log(exchange, began)
        if self.limits.observe(reply.status, reply.headers, reply.message, self._clock.monotonic()):
            raise limited
        if reply.status >= 500:
            message = f"{self._api_url} answers {reply.status}; the operator keeps trying."
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, message, reply.status)
        return reply

    async def _off_the_loop(self, request: Callable[[_Exchange], None], exchange: _Exchange) -> Reply:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._fetch, request, exchange)

    def _fetch(self, request: Callable[[_Exchange], None], exchange: _Exchange) -> Reply:
        began = self._clock.monotonic()
        try:
            request(exchange)
        except (OSError, RuntimeError) as error:  # from the requests library, or from PyGithub for a bad redirect
            message = f"Cannot reach {self._api_url} ({type(error).__name__}); check github.url and the network."
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from error
        finally:
            exchange.seconds = self._clock.monotonic() - began
        assert exchange.response is not None, "the operation made no request"
        status, headers, text = exchange.response
        try:
            return Reply(status, headers, json.loads(text) if text else None)
        except ValueError:
            if status < 400:
                message = f"{self._api_url} does not answer in JSON; check github.url and github.apiUrl."
                raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from None
            return Reply(status, headers, None)

    def _log(self, exchange: _Exchange, began: float) -> None:
        status, headers, _ = exchange.response or (None, {}, "")
        left = headers.get("x-ratelimit-remaining", "")
        log.debug(
            "called GitHub",
            method=exchange.method,
            path=_MANIFEST_CODE.sub("CODE", exchange.path),
            status=status,
            seconds=round(self._clock.monotonic() - began, 3),
            quota_left=int(left) if left.isdecimal() else None,
        )
