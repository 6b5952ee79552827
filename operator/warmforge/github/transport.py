"""Authenticated REST calls through PyGithub, off the event loop.

PyGithub's own throttle and retries are off: they sleep for up to an hour, and repeat POSTs.
"""

import asyncio
import json
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import tenacity
from github import Auth, Github

from warmforge.api.reasons import Reason
from warmforge.api.target import Target
from warmforge.api.values import Json
from warmforge.clock import Clock
from warmforge.github.credentials import App, Credentials, Token
from warmforge.github.errors import GitHubError
from warmforge.github.limits import CORE, RateLimits

THREADS = 8
TOKEN_LIFE = 50 * 60  # GitHub's last an hour
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    data: Any

    @property
    def message(self) -> str:
        return str(self.data.get("message", "")) if isinstance(self.data, dict) else ""


def _unavailable(error: BaseException) -> bool:
    return isinstance(error, GitHubError) and error.cause.reason is Reason.GITHUB_UNAVAILABLE


class Transport:
    def __init__(self, target: Target, credentials: Credentials | None, clock: Clock) -> None:
        self.target = target
        self.credentials = credentials
        self._clock = clock
        self.limits = RateLimits()
        self.app_permissions: Mapping[str, str] = {}  # those of the latest installation token
        self._threads = ThreadPoolExecutor(THREADS, "github")
        self._per_thread = threading.local()  # a PyGithub client is not thread-safe
        self._token_lock = asyncio.Lock()
        self._token = ""
        self._token_expires = 0.0

    async def call(
        self,
        verb: str,
        path: str,
        *,
        query: Json | None = None,
        body: Json | None = None,
        etag: str | None = None,
        bucket: str = CORE,
    ) -> Reply:
        """Returns any answer but a refused credential, a 5xx or a rate limit, which it raises."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_unavailable),
            stop=tenacity.stop_after_attempt(1 if verb == "POST" else 3),
            wait=tenacity.wait_random_exponential(0.2),
            sleep=self._clock.sleep,
            reraise=True,
        )

        async def attempt() -> Reply:
            return await self._send(verb, path, await self._bearer(), query, body, etag, bucket)

        reply: Reply = await retrying(attempt)
        if reply.status == 401 and isinstance(self.credentials, App):
            self._token_expires = 0.0
            reply = await retrying(attempt)
        if reply.status == 401 and self.credentials:
            raise self._refused(reply, "Store a token that has not expired or been revoked.")
        return reply

    async def _bearer(self) -> str:
        if self.credentials is None:
            return ""
        if isinstance(self.credentials, Token):
            return self.credentials.value
        async with self._token_lock:
            if self._clock.monotonic() >= self._token_expires:
                self._token = await self._installation_token(self.credentials)
                self._token_expires = self._clock.monotonic() + TOKEN_LIFE
            return self._token

    async def _installation_token(self, app: App) -> str:
        jwt = await asyncio.to_thread(Auth.AppAuth(app.id, app.private_key).create_jwt)

        async def as_app(verb: str, path: str, if_absent: str) -> Any:
            reply = await self._send(verb, path, jwt)
            if reply.status == 401:
                raise self._refused(reply, "Check that github_app_private_key is a current key of github_app_id.")
            if reply.status >= 300:
                message = f"GitHub App {app.id} {if_absent} (GitHub answered {reply.status} {reply.message})."
                raise GitHubError(Reason.APP_NOT_INSTALLED, message)
            return reply.data

        installation = app.installation_id
        if installation is None:
            absent = f"is not installed on {self.target.scope}: install it there, or correct github.url"
            installation = (await as_app("GET", f"{self.target.path}/installation", absent))["id"]
        absent = f"cannot use installation {installation}: correct or remove github_app_installation_id"
        issued = await as_app("POST", f"/app/installations/{installation}/access_tokens", absent)
        self.app_permissions = issued.get("permissions") or {}
        return str(issued["token"])

    def _refused(self, reply: Reply, fix: str) -> GitHubError:
        message = f"GitHub refused the credential in Secret {self.target.secret_name} ({reply.message}). {fix}"
        return GitHubError(Reason.CREDENTIAL_REFUSED, message, reply.status)

    async def _send(
        self,
        verb: str,
        path: str,
        bearer: str,
        query: Json | None = None,
        body: Json | None = None,
        etag: str | None = None,
        bucket: str = CORE,
    ) -> Reply:
        limited = GitHubError(Reason.RATE_LIMITED, "GitHub's rate limit is reached; calls resume when it allows them.")
        if self.limits.wait(bucket, self._clock.monotonic()):
            raise limited
        headers = _HEADERS | ({"Authorization": f"Bearer {bearer}"} if bearer else {})
        headers |= {"If-None-Match": etag} if etag else {}
        loop = asyncio.get_running_loop()
        reply = await loop.run_in_executor(self._threads, self._request, verb, path, query, headers, body)
        if self.limits.observe(reply.status, reply.headers, reply.message, self._clock.monotonic()):
            raise limited
        if reply.status >= 500:
            message = f"{self.target.api_url} answers {reply.status}; the operator keeps trying."
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, message, reply.status)
        return reply

    def _request(self, verb: str, path: str, query: Json | None, headers: Json, body: Json | None) -> Reply:
        if not hasattr(self._per_thread, "client"):
            self._per_thread.client = Github(
                base_url=self.target.api_url,
                user_agent="warmforge",
                retry=None,
                seconds_between_requests=None,
                seconds_between_writes=None,
            )
        try:
            status, received, text = self._per_thread.client.requester.requestJson(verb, path, query, headers, body)
        except (OSError, RuntimeError) as error:  # requests' errors, and PyGithub's for odd redirects
            message = f"Cannot reach {self.target.api_url} ({type(error).__name__}); check github.url and the network."
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from error
        try:
            return Reply(status, received, json.loads(text) if text else None)
        except ValueError:
            if status < 400:
                message = f"{self.target.api_url} does not answer in JSON; check github.url and github.apiUrl."
                raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from None
            return Reply(status, received, None)
