"""Runs work that must not hold up the loop, such as a call to GitHub or a status update."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping

import structlog

from warmforge.cluster.client import ClusterError
from warmforge.github.errors import GitHubError

RETRY_DELAY = 3.0
CONFLICT_RETRY_DELAY = 0.2
CONCURRENCY = 16  # per group

Work = Callable[[], Awaitable[object]]

log = structlog.get_logger(__name__)


class Background:
    """The loop asks for unfinished work again in every round, so a task that fails needs no retry logic of its own."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._taken: set[Hashable] = set()
        self._slots: dict[str, asyncio.Semaphore] = {}

    def start(
        self,
        group: str,
        name: Hashable,
        work: Work,
        *,
        min_interval: float = 0,
        log_fields: Mapping[str, object] | None = None,
    ) -> None:
        """Does nothing if the task with this group and name is running, or started less than `min_interval` ago.

        Each group has its own concurrency limit, so a slow group delays no other. `log_fields` are added to every
        line that the task logs.
        """
        if (group, name) not in self._taken:
            self._taken.add((group, name))
            with structlog.contextvars.bound_contextvars(**log_fields or {}):  # the task copies the context
                self._tasks.create_task(self._run(group, name, work, min_interval))

    async def _run(self, group: str, name: Hashable, work: Work, min_interval: float) -> None:
        loop = asyncio.get_running_loop()
        earliest_restart, retry_delay = loop.time() + min_interval, 0.0
        try:
            async with self._slots.setdefault(group, asyncio.Semaphore(CONCURRENCY)):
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
        loop.call_later(max(retry_delay, earliest_restart - loop.time()), self._taken.discard, (group, name))
