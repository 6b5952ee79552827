"""Conditional reads. A 304 costs no quota, so each answer is kept, already parsed, with its ETag."""

from collections.abc import Callable, MutableMapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from warmforge.api.reasons import Reason
from warmforge.api.values import Json
from warmforge.github.errors import GitHubError
from warmforge.github.session import GitHubSession, permission_error, rest
from warmforge.github.transport import Operation, Reply

PAGE_SIZE = 100
MAX_KEPT_ITEMS = 20_000  # of reads that are not polls: runners, groups and so on, summed over all pages

T = TypeVar("T")


class _Kept(NamedTuple):
    etag: str
    value: Any


Answers = dict[str, _Kept]


@dataclass(slots=True)
class Poll:
    """One of the repeated reads of a list. It is paced, and not retried.

    The caller keeps `answers` for the next read, and so for exactly as long as they are useful. One cache of a
    fixed size would lose each answer just before its next use, once the lists are larger than that cache.
    """

    earlier: Answers
    turn: Callable[[], AbstractAsyncContextManager[None]]  # held during each request
    on_unchanged: Callable[[], None]
    monotonic: Callable[[], float]
    answers: Answers = field(default_factory=dict)
    requests: int = 0
    paid_requests: int = 0  # those that used quota
    seconds: float = 0  # of waiting for GitHub

    async def send(self, session: GitHubSession, operation: Operation) -> Reply:
        async with self.turn():
            began = self.monotonic()
            self.requests, self.paid_requests = self.requests + 1, self.paid_requests + 1
            try:
                reply = await session.call(operation, retry=False)
            finally:
                self.seconds += self.monotonic() - began
        if reply.status == 304:
            self.paid_requests -= 1
            self.on_unchanged()
        return reply


def _item_count(kept: _Kept) -> int:
    return min(1 + (len(kept.value) if isinstance(kept.value, list) else 0), MAX_KEPT_ITEMS)


class ConditionalReader:
    def __init__(self, session: GitHubSession) -> None:
        self._session = session
        self._cache: MutableMapping[str, _Kept] = LRUCache(MAX_KEPT_ITEMS, _item_count)

    async def one(
        self, path: str, parse: Callable[[Any], T], needs: str, query: Json | None = None, poll: Poll | None = None
    ) -> T:
        """Reads one object. `needs` names the permission to grant, for the error if GitHub refuses."""
        key = f"{path}?{query}"
        etag, value = (poll.earlier if poll else self._cache).get(key, _Kept("", None))
        operation = rest("GET", path, query=query, etag=etag)
        reply = await (poll.send(self._session, operation) if poll else self._session.call(operation))
        if reply.status == 200:
            try:
                etag, value = reply.headers.get("etag", ""), parse(reply.data)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                message = f"The answer to {path} is not GitHub's ({error!r}); check github.apiUrl."
                raise GitHubError(Reason.GITHUB_UNAVAILABLE, message) from error
        elif reply.status != 304:
            raise permission_error(reply, f"reading {path}", needs)
        if etag:
            (poll.answers if poll else self._cache)[key] = _Kept(etag, value)
        known: T = value
        return known

    async def all(
        self,
        path: str,
        field: str | None,
        parse: Callable[[Json], T],
        needs: str,
        query: Json | None = None,
        poll: Poll | None = None,
        *,
        page_size: int = PAGE_SIZE,
        max_items: int = 100_000,
    ) -> list[T]:
        """Reads every page of a list. `field` is the key that holds the items, or None if the body is the list."""

        def parse_page(data: Any) -> list[T]:
            return [parse(item) for item in (data[field] if field else data)]

        items: list[T] = []
        for number in range(1, -(-max_items // page_size) + 1):
            paged = (query or {}) | {"per_page": page_size, "page": number}
            page = await self.one(path, parse_page, needs, paged, poll)
            items += page
            # The Link header is no guide: a page can be unchanged (304) although a next page has appeared.
            if len(page) < page_size:
                break
        return items
