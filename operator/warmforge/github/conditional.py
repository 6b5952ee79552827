"""Conditional reads. An unchanged answer costs no quota, so each is kept, parsed, beside its ETag."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from warmforge.api.reasons import Reason
from warmforge.api.values import Json
from warmforge.github.errors import GitHubError
from warmforge.github.transport import Reply, Transport

PAGE_SIZE = 100
MAX_REMEMBERED = 20_000  # items; a page counts for as many as it holds

T = TypeVar("T")
# Called before each request. It returns what to call with whether the request used quota.
Pace = Callable[[], Awaitable[Callable[[bool], None]]]


def denied(reply: Reply, doing: str, needs: str) -> GitHubError:
    message = f"GitHub answered {reply.status} ({reply.message}) to {doing}. Check the name, and grant {needs}."
    return GitHubError(Reason.PERMISSION_MISSING, message, reply.status)


class ConditionalReader:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._remembered: OrderedDict[str, tuple[str, Any, int]] = OrderedDict()
        self._weight = 0

    async def one(
        self, path: str, parse: Callable[[Any], T], needs: str, query: Json | None = None, pace: Pace | None = None
    ) -> T:
        key = f"{path}?{query}"
        etag, value, _ = self._remembered.get(key, (None, None, 0))
        account = await pace() if pace else None
        reply = await self._transport.call("GET", path, query=query, etag=etag)
        if account:
            account(reply.status != 304)
        if reply.status == 200:
            try:
                etag, value = reply.headers.get("etag"), parse(reply.data)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                message = f"The answer to {path} is not GitHub's ({error!r}); check github.apiUrl."
                raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from error
        elif reply.status != 304:
            raise denied(reply, f"reading {path}", needs)
        if etag:
            self._remember(key, etag, value)
        known: T = value  # type: ignore[assignment]  # a 304 only follows a remembered answer
        return known

    async def all(
        self,
        path: str,
        field: str | None,
        parse: Callable[[Json], T],
        needs: str,
        query: Json | None = None,
        pace: Pace | None = None,
        max_pages: int = 1000,
    ) -> list[T]:
        def parse_page(data: Any) -> list[T]:
            return [parse(item) for item in (data[field] if field else data)]

        items: list[T] = []
        for number in range(1, max_pages + 1):
            paged = (query or {}) | {"per_page": PAGE_SIZE, "page": number}
            page = await self.one(path, parse_page, needs, paged, pace)
            items += page
            # Not by the Link header: an unchanged page can have gained a successor.
            if len(page) < PAGE_SIZE:
                break
        return items

    def _remember(self, key: str, etag: str, value: Any) -> None:
        weight = 1 + (len(value) if isinstance(value, list) else 0)
        self._weight += weight - self._remembered.pop(key, ("", None, 0))[2]
        self._remembered[key] = (etag, value, weight)
        while self._weight > MAX_REMEMBERED:
            self._weight -= self._remembered.popitem(last=False)[1][2]
