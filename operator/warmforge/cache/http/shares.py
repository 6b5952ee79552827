"""Divides a scarce resource, such as memory or connections to a bucket, fairly between a server's callers."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextvars import ContextVar

# Whose request the running task works on. Empty if it has no valid token, or if it is the server's own work.
CALLER: ContextVar[str] = ContextVar("caller", default="")


class FairShares:
    """A semaphore of which a caller may hold half of what the others leave, so a new caller always finds room."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._taken = 0
        self._held: dict[str, int] = {}
        self._waiting: dict[str, OrderedDict[asyncio.Future[None], int]] = {}

    def try_take(self, caller: str, amount: int) -> bool:
        return caller not in self._waiting and self._take_if_free(caller, amount)

    async def take(self, caller: str, amount: int) -> None:
        """Waits behind the caller's own earlier requests. The caller sets the deadline."""
        if self.try_take(caller, amount):
            return
        granted = asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(caller, OrderedDict())
        queue[granted] = amount
        try:
            await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                queue.pop(granted, None)
                self._wake()
            else:
                self.give_back(caller, amount)
            raise

    def give_back(self, caller: str, amount: int) -> None:
        self._taken -= amount
        if held := self._held.pop(caller) - amount:
            self._held[caller] = held
        if self._waiting:
            self._wake()

    @contextlib.asynccontextmanager
    async def hold(self, amount: int = 1) -> AsyncIterator[None]:
        caller = CALLER.get()
        await self.take(caller, amount)
        try:
            yield
        finally:
            self.give_back(caller, amount)

    def _take_if_free(self, caller: str, amount: int) -> bool:
        held, free = self._held.get(caller, 0), self.total - self._taken
        if amount > free or (held and 2 * (held + amount) > free + held):
            return False
        self._held[caller] = held + amount
        self._taken += amount
        return True

    def _wake(self) -> None:
        for caller in sorted(self._waiting, key=lambda name: self._held.get(name, 0)):
            queue = self._waiting.pop(caller)
            while queue:
                granted, amount = next(iter(queue.items()))
                if not granted.cancelled():
                    if not self._take_if_free(caller, amount):
                        self._waiting[caller] = queue
                        break
                    granted.set_result(None)
                del queue[granted]
