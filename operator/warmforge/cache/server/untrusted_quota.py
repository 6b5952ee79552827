"""Limits how much each repository's untrusted jobs keep in the bucket.

Replicas do not talk to each other. Each lists a repository's untrusted entries before its first write to them, and
again whenever it has written a tenth of the limit. It then deletes enough to leave room for the next tenth.
"""

import asyncio
import contextlib
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from warmforge.cache.http.shares import FairShares
from warmforge.cache.server.bucket import CacheBucket, ListedObject, is_untrusted

_MAX_OBJECTS = 200_000  # which bounds the memory and the time of a listing
_STEP = 0.1


@dataclass
class _Account:
    allowed: float = 0  # how much may still be written before the next listing
    arriving: float = 0
    listing: asyncio.Lock = field(default_factory=asyncio.Lock)


class UntrustedQuota:
    """Amounts are fractions of the limit. An entry counts as at least 1 / `_MAX_OBJECTS`, which limits their number."""

    def __init__(self, bucket: CacheBucket, max_bytes: int, on_delete: Callable[[], None]) -> None:
        self._bucket = bucket
        self._max_bytes = max_bytes
        self._on_delete = on_delete
        self._accounts: dict[str, _Account] = defaultdict(_Account)
        self._listings = FairShares(4)

    @contextlib.asynccontextmanager
    async def room_for(self, repository: str, path: str, size: int) -> AsyncIterator[None]:
        if not is_untrusted(path):
            yield
            return
        account, amount = self._accounts[repository], self._amount(size)
        async with account.listing:
            if account.allowed < amount:
                step = max(amount, _STEP)
                async with self._listings.hold():
                    await self._trim(repository, 1 - step - account.arriving)
                account.allowed = step
            account.allowed -= amount
        account.arriving += amount
        try:
            yield
        finally:
            account.arriving -= amount

    async def _trim(self, repository: str, most: float) -> None:
        """Deletes from the scope that holds the most, so that one pull request does not push out the others."""
        scopes: dict[str, list[ListedObject]] = defaultdict(list)
        held: dict[str, float] = defaultdict(float)
        async for found in self._bucket.untrusted(repository):
            scopes[found.scope].append(found)
            held[found.scope] += self._amount(found.size)
        total = sum(held.values())
        if total <= most:
            return
        paths = await asyncio.to_thread(self._choose, scopes, held, total - most)
        try:
            await self._bucket.delete(paths)
        finally:
            self._on_delete()

    def _choose(self, scopes: dict[str, list[ListedObject]], held: dict[str, float], excess: float) -> list[str]:
        for entries in scopes.values():
            entries.sort(key=lambda found: -found.written)
        largest = [(-amount, scope) for scope, amount in held.items()]
        heapq.heapify(largest)
        paths = []
        while excess > 0 and largest:
            negated, scope = heapq.heappop(largest)
            oldest = scopes[scope].pop()
            paths.append(oldest.path)
            excess -= self._amount(oldest.size)
            if scopes[scope]:
                heapq.heappush(largest, (negated + self._amount(oldest.size), scope))
        return paths

    def _amount(self, size: int) -> float:
        return max(size / self._max_bytes, 1 / _MAX_OBJECTS)
