"""Conditional reads. A 304 costs no quota, so each answer is cached, already parsed, with its ETag."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from warmforge.api.reasons import Reason
from warmforge.api.values import Json
from warmforge.github.errors import GitHubError
from warmforge.github.session import GitHubSession, permission_error, rest

PAGE_SIZE = 100
MAX_CACHED_ITEMS = 20_000  # runs, jobs and so on, summed over all cached pages

T = TypeVar("T")
# Awaited before each request, to slow the caller down. It returns a callback, which is told if the request used quota.
Pace = Callable[[], Awaitable[Callable[[bool], None]]]


class _Cached(NamedTuple):
    etag: str
    value: Any


def _item_count(cached: _Cached) -> int:
    return min(1 + (len(cached.value) if isinstance(cached.value, list) else 0), MAX_CACHED_ITEMS)


class ConditionalReader:
    def __init__(self, session: GitHubSession) -> None:
        self._session = session
        self._cache: LRUCache[str, _Cached] = LRUCache(MAX_CACHED_ITEMS, _item_count)

    async def one(
        self, path: str, parse: Callable[[Any], T], needs: str, query: Json | None = None, pace: Pace | None = None
    ) -> T:
        """Reads one object. `needs` names the permission to grant, for the error if GitHub refuses."""
        key = f"{path}?{query}"
        etag, value = self._cache.get(key, _Cached("", None))
        account = await pace() if pace else None
        reply = await self._session.call(rest("GET", path, query=query, etag=etag))
        if account:
            account(reply.status != 304)
        if reply.status == 200:
            try:
                etag, value = reply.headers.get("etag", ""), parse(reply.data)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                message = f"The answer to {path} is not GitHub's ({error!r}); check github.apiUrl."
                raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from error
        elif reply.status != 304:
            raise permission_error(reply, f"reading {path}", needs)
        if etag:
            self._cache[key] = _Cached(etag, value)
        known: T = value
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
        """Reads every page of a list. `field` is the key that holds the items, or None if the body is the list."""

        def parse_page(data: Any) -> list[T]:
            return [parse(item) for item in (data[field] if field else data)]

        items: list[T] = []
        for number in range(1, max_pages + 1):
            paged = (query or {}) | {"per_page": PAGE_SIZE, "page": number}
            page = await self.one(path, parse_page, needs, paged, pace)
            items += page
            # The Link header is no guide: a page can be unchanged (304) although a next page has appeared.
            if len(page) < PAGE_SIZE:
                break
        return items
