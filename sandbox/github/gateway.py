"""What every REST request goes through: faults, authentication, rate limits, ETags, paging and the request log."""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import Any, NamedTuple, TypeVar

from aiohttp import web
from yarl import URL

from sandbox.github import auth
from sandbox.github.errors import ApiError, not_found
from sandbox.github.limits import CORE
from sandbox.github.load import REQUEST_DEADLINE
from sandbox.github.model import Credential, Exchange, Owner, Repository
from sandbox.github.views import Views, views_at
from sandbox.github.world import World

T = TypeVar("T")

_DEFAULT_PAGE, _LARGEST_PAGE = 30, 100


class Request(NamedTuple):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes = b""


class Answer(NamedTuple):
    status: int  # 0 if the connection is to be cut
    headers: dict[str, str]
    body: bytes
    seconds: float  # how long to wait before sending it


@dataclass
class Call:
    world: World
    request: Request
    path_values: Mapping[str, str]
    views: Views
    credential: Credential = auth.ANONYMOUS
    headers: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0  # of the server's time

    def body(self) -> dict[str, Any]:
        try:
            body = json.loads(self.request.body or b"null")
        except ValueError as error:
            raise ApiError(400, "Problems parsing JSON") from error
        if body is not None and not isinstance(body, dict):
            raise ApiError(400, "Body should be a JSON object")
        return body or {}

    def number(self, name: str) -> int:
        text = self.path_values[name]
        if not text.isdecimal():
            raise not_found()
        return int(text)

    def organization(self) -> Owner:
        owner = self.world.accounts.owners.get(self.path_values["org"].lower())
        if owner is None or owner.type != "Organization":
            raise not_found()
        return owner

    def repository(self) -> Repository:
        """Answers 404 for a private repository that the caller may not see, as GitHub does."""
        name = self.path_values.get("repository_id") or "{owner}/{repo}".format_map(self.path_values)
        accounts = self.world.accounts
        repository = accounts.by_id.get(name) or accounts.repositories.get(name.lower())
        found = repository or accounts.former_names.get(name.lower())
        if found is None or not auth.can_see(self.credential, found):
            raise not_found()
        if repository is None:
            moved = re.sub(
                "^/repos/[^/]+/[^/]+",
                f"/repositories/{found.id}",
                self.request.url.path_qs.removeprefix(self.world.prefix),
            )
            raise ApiError(
                301 if self.request.method == "GET" else 307, "Moved Permanently", {"Location": self.views.api + moved}
            )
        return repository

    def page(self, items: Sequence[T]) -> Sequence[T]:
        size, page = min(self._positive("per_page", _DEFAULT_PAGE), _LARGEST_PAGE), self._positive("page", 1)
        last = max(-(-len(items) // size), 1)
        links = {"prev": page - 1} if page > 1 else {}
        links |= {"next": page + 1, "last": last} if page < last else {}
        links |= {"first": 1} if page > 1 else {}
        if links:
            url = self.request.url
            self.headers["Link"] = ", ".join(f'<{url.update_query(page=n)}>; rel="{rel}"' for rel, n in links.items())
        return items[(page - 1) * size : page * size]

    def _positive(self, name: str, default: int) -> int:
        text = self.request.url.query.get(name, "")
        return (int(text) if text.isdecimal() else 0) or default


class Route(NamedTuple):
    method: str
    path: str  # as in GitHub's OpenAPI description
    answer: Callable[[Call], Any]
    status: int = 200
    resource: str | None = CORE  # the rate limit that the route counts against, if any
    for_apps: bool = False  # takes an App's JWT, and nothing else


def _missing(call: Call) -> None:
    raise not_found()


class Gateway:
    def __init__(self, world: World, routes: Sequence[Route]) -> None:
        self._world = world
        self._routes = [(_pattern(route.path), route) for route in routes]

    async def handle(self, request: web.Request) -> web.StreamResponse:
        url = URL(f"http://{request.host}").join(request.rel_url)
        answer = self.answer(Request(request.method, url, request.headers, await request.read()))
        if answer.seconds:
            await asyncio.sleep(answer.seconds)
        if not answer.status and request.transport:
            request.transport.abort()
        return web.Response(status=answer.status or 502, body=answer.body or None, headers=answer.headers)

    def answer(self, request: Request) -> Answer:
        """Does no I/O and does not wait, so a test on a clock of its own can call it directly."""
        world = self._world
        path = request.url.path.removeprefix(world.prefix)
        route, values = self._find(request.method, path if request.url.path.startswith(world.prefix) else "")
        views = views_at(str(request.url.origin()), world.prefix)
        call = Call(world, request, values, views, seconds=world.load.seconds_per_request)
        subject = f"{request.method} {path}"
        exchange = Exchange(request.method, path, 0, world.clock(), "invalid", dict(request.url.query))
        with world.locked():
            failure = world.faults.take("fail", subject)
            lost = None if failure else world.faults.take("lose", subject)
            delay = world.faults.take("delay", subject)
            status, body = _answer(call, route, exchange, failure.error() if failure else None)
            if delay:
                world.limits.spend_server_time(call.credential, delay.seconds)
                call.seconds += delay.seconds
            if lost:
                status, body = lost.status, _encode(lost.error().body()) if lost.status else b""
            exchange.status, exchange.injected, exchange.seconds = status, bool(failure or lost), call.seconds
            if world.record_bodies:
                exchange.request_body, exchange.response_body = request.body, body
            world.exchanges.append(exchange)
        call.headers["Date"] = formatdate(world.clock(), usegmt=True)
        if body:
            call.headers["Content-Type"] = "application/json; charset=utf-8"
        return Answer(status, call.headers, body, call.seconds)

    def _find(self, method: str, path: str) -> tuple[Route, Mapping[str, str]]:
        for pattern, route in self._routes:
            if route.method == method and (found := pattern.fullmatch(path)):
                return route, {name: value for name, value in found.groupdict().items() if value}
        return Route("*", "*", _missing), {}


def _pattern(path: str) -> re.Pattern[str]:
    """Every route of a repository also answers under its id, which is where a former name redirects to."""
    either = path.replace("/repos/{owner}/{repo}", "(?:/repos/{owner}/{repo}|/repositories/{repository_id})")
    return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", either))


def _answer(call: Call, route: Route, exchange: Exchange, injected: ApiError | None) -> tuple[int, bytes]:
    request, limits = call.request, call.world.limits
    resource, admitted = None, False
    try:
        call.credential = call.world.credentials.identify(request.headers.get("Authorization"))
        exchange.credential = call.credential.name
        if injected and injected.status >= 500:
            raise injected
        _check_caller(call, route)
        resource = route.resource
        if injected:
            raise injected
        if resource:
            limits.admit(call.credential, resource, request.method, route.path)
        admitted = True
        status, body = route.status, _encode(route.answer(call))
        if call.seconds > REQUEST_DEADLINE:
            call.seconds = REQUEST_DEADLINE
            raise ApiError(502, "Server Error")
        if request.method == "GET" and _is_unchanged(call, body):
            status, body = 304, b""
    except ApiError as error:
        status, body = error.status, _encode(error.body())
        call.headers = dict(error.headers)
    if resource:
        limits.spend_server_time(call.credential, call.seconds)
        if admitted and (status != 304 or call.credential is auth.ANONYMOUS):
            limits.charge(call.credential, resource)
        call.headers.update(limits.headers(call.credential, resource))
    if call.credential.kind == "token":
        call.headers["X-OAuth-Scopes"] = ", ".join(sorted(call.credential.scopes))
    return status, body


def _check_caller(call: Call, route: Route) -> None:
    if not call.request.headers.get("User-Agent"):
        raise ApiError(
            403, "Request forbidden by administrative rules. Please make sure your request has a User-Agent header"
        )
    if route.for_apps != (call.credential.kind == "app") and route.answer is not _missing:
        raise ApiError(401, auth.UNDECODABLE_JWT if route.for_apps else "Bad credentials")


def _is_unchanged(call: Call, body: bytes) -> bool:
    """The ETag depends on the token, so a new token voids every ETag. That is the harder case for a client."""
    digest = hashlib.sha256(call.request.headers.get("Authorization", "").encode() + body).hexdigest()
    call.headers["ETag"] = f'W/"{digest}"'
    offered = call.request.headers.get("If-None-Match", "").split(",")
    return f'"{digest}"' in (tag.strip().removeprefix("W/") for tag in offered)


def _encode(body: Any) -> bytes:
    return b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
