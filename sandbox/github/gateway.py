"""What every REST request goes through: faults, authentication, rate limits, ETags, paging and the request log."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from aiohttp import web
from yarl import URL

from sandbox.github import auth
from sandbox.github.errors import ApiError, not_found
from sandbox.github.limits import CORE
from sandbox.github.model import Credential, Exchange, Owner, Repository
from sandbox.github.views import Views, views_at
from sandbox.github.world import World

T = TypeVar("T")

_DEFAULT_PAGE, _LARGEST_PAGE = 30, 100


@dataclass
class Call:
    world: World
    request: web.Request
    raw_body: bytes
    views: Views
    credential: Credential = auth.ANONYMOUS
    headers: dict[str, str] = field(default_factory=dict)

    def body(self) -> dict[str, Any]:
        try:
            body = json.loads(self.raw_body or b"null")
        except ValueError as error:
            raise ApiError(400, "Problems parsing JSON") from error
        if body is not None and not isinstance(body, dict):
            raise ApiError(400, "Body should be a JSON object")
        return body or {}

    def number(self, name: str) -> int:
        text = self.request.match_info[name]
        if not text.isdecimal():
            raise not_found()
        return int(text)

    def organization(self) -> Owner:
        owner = self.world.accounts.owners.get(self.request.match_info["org"].lower())
        if owner is None or owner.type != "Organization":
            raise not_found()
        return owner

    def repository(self) -> Repository:
        """Answers 404 for a private repository that the caller may not see, as GitHub does."""
        name = "{owner}/{repo}".format_map(self.request.match_info)
        repository = self.world.accounts.repositories.get(name.lower())
        if repository is None or not auth.can_see(self.credential, repository):
            raise not_found()
        return repository

    def page(self, items: Sequence[T]) -> Sequence[T]:
        size, page = min(self._positive("per_page", _DEFAULT_PAGE), _LARGEST_PAGE), self._positive("page", 1)
        last = max(-(-len(items) // size), 1)
        links = {"prev": page - 1} if page > 1 else {}
        links |= {"next": page + 1, "last": last} if page < last else {}
        links |= {"first": 1} if page > 1 else {}
        if links:
            url = URL(self.views.web).join(self.request.rel_url)
            self.headers["Link"] = ", ".join(f'<{url.update_query(page=n)}>; rel="{rel}"' for rel, n in links.items())
        return items[(page - 1) * size : page * size]

    def _positive(self, name: str, default: int) -> int:
        text = self.request.query.get(name, "")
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


def install(application: web.Application, world: World, routes: Sequence[Route]) -> None:
    for route in routes:
        application.router.add_route(route.method, world.prefix + route.path, _handler(world, route))
    application.router.add_route("*", "/{anything:.*}", _handler(world, Route("*", "*", _missing)))


def _handler(world: World, route: Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(request: web.Request) -> web.StreamResponse:
        call = Call(world, request, await request.read(), views_at(f"http://{request.host}", world.prefix))
        path = request.path.removeprefix(world.prefix)
        subject = f"{request.method} {path}"
        exchange = Exchange(request.method, path, 0, world.clock(), "invalid", dict(request.query))
        with world.locked():
            failure = world.faults.take("fail", subject)
            lost = None if failure else world.faults.take("lose", subject)
            delay = world.faults.take("delay", subject)
            status, body = _answer(call, route, exchange, failure.error() if failure else None)
            if lost:
                status, body = lost.status, _encode(lost.error().body()) if lost.status else b""
            exchange.status, exchange.injected = status, bool(failure or lost)
            if world.record_bodies:
                exchange.request_body, exchange.response_body = call.raw_body, body
            world.exchanges.append(exchange)
        if delay:
            await asyncio.sleep(delay.seconds)
        if not status and request.transport:
            request.transport.abort()
        if body:
            call.headers["Content-Type"] = "application/json; charset=utf-8"
        return web.Response(status=status or 502, body=body or None, headers=call.headers)

    return handle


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
        if request.method == "GET" and _is_unchanged(call, body):
            status, body = 304, b""
    except ApiError as error:
        status, body = error.status, _encode(error.body())
        call.headers = dict(error.headers)
    if resource:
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
