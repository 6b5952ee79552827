"""Runs work that must not hold up the loop, such as a call to GitHub or to the API server."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import nullcontext, suppress

import structlog
from cachetools import TLRUCache

from warmforge.clock import Clock
from warmforge.cluster.client import ClusterError
from warmforge.github.errors import GitHubError

RETRY_DELAY = 3.0
CONFLICT_RETRY_DELAY = 0.2
CONCURRENCY = 16  # per group

Work = Callable[[], Awaitable[object]]

log = structlog.get_logger(__name__)


class Background:
    """The loop asks for unfinished work again in every round, so a task that fails needs no retry logic of its own."""

    def __init__(self, tasks: asyncio.TaskGroup, clock: Clock | None = None) -> None:
        self._tasks, self._clock = tasks, clock or Clock()
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        # Each entry expires at its value, which is the time from which the task may start again.
        self._paused = TLRUCache[Hashable, float](math.inf, lambda _, until, _now: until, self._clock.monotonic)
        self._slots: dict[str, asyncio.Semaphore] = {}

    def start(
        self,
        group: str,
        name: Hashable,
        work: Work,
        *,
        min_interval: float = 0,
        limited: bool = True,
        log_fields: Mapping[str, object] | None = None,
    ) -> None:
        """Does nothing if the task with this group and name is running, or started less than `min_interval` ago.

        Each group has its own concurrency limit, unless `limited` is false, so a slow group delays no other.
        `log_fields` are added to every line that the task logs.
        """
        if (group, name) not in self._running and (group, name) not in self._paused:
            run = self._run(group, name, work, min_interval, limited, log_fields or {})
            self._running[group, name] = self._tasks.create_task(run)

    async def wait(self, group: str, name: Hashable, seconds: float) -> None:
        """Waits at most `seconds` for the task, if it is running. The task carries on after that."""
        if seconds > 0 and (task := self._running.get((group, name))):
            with suppress(TimeoutError):
                async with self._clock.timeout(seconds):
                    await asyncio.wait([task])

    async def _run(
        self, group: str, name: Hashable, work: Work, min_interval: float, limited: bool, fields: Mapping[str, object]
    ) -> None:
        structlog.contextvars.bind_contextvars(**fields)  # the task has its own copy of the context
        earliest_restart, retry_delay = self._clock.monotonic() + min_interval, 0.0
        try:
            async with self._slots.setdefault(group, asyncio.Semaphore(CONCURRENCY)) if limited else nullcontext():
                await work()
        except (ClusterError, GitHubError) as error:
            if isinstance(error, ClusterError) and error.status == 409:  # our copy of the object was out of date
                retry_delay = CONFLICT_RETRY_DELAY
            else:
                log.warning("will try again", task=group, name=name, error=str(error))
                retry_delay = RETRY_DELAY
        except Exception:
            log.exception("unexpected failure", task=group, name=name)
            retry_delay = RETRY_DELAY
        del self._running[group, name]
        self._paused[group, name] = max(self._clock.monotonic() + retry_delay, earliest_restart)
