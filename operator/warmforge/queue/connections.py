"""All connections to GitHub, one for each target. Connections to the same host share one view of its jobs."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable, Iterator

from warmforge.api.pool import GitHub
from warmforge.api.target import Target
from warmforge.clock import Clock
from warmforge.cluster.client import Cluster
from warmforge.model import Job
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.view import JobView


class GitHubConnections:
    def __init__(self, cluster: Cluster, tasks: asyncio.TaskGroup, changed: Callable[[], None], clock: Clock) -> None:
        self._cluster, self._tasks, self._changed, self._clock = cluster, tasks, changed, clock
        self._running: dict[Target, tuple[GitHubConnection, asyncio.Task[None]]] = {}
        self._views: dict[str, JobView] = {}
        self.refused_webhook_at: float | None = None

    def __iter__(self) -> Iterator[GitHubConnection]:
        return iter([connection for connection, _ in self._running.values()])

    def __getitem__(self, target: Target) -> GitHubConnection:
        if target not in self._running:
            connection = GitHubConnection(target, self._cluster, self.view(target), self._changed, self._clock)
            # With an empty context, or all its log lines would name the pod whose call happened to start it.
            self._running[target] = connection, self._tasks.create_task(connection.run(), context=contextvars.Context())
        return self._running[target][0]

    def view(self, target: Target) -> JobView:
        if target.api_url not in self._views:
            self._views[target.api_url] = JobView(self._changed)
        return self._views[target.api_url]

    def configure(self, pools: Iterable[GitHub], still_used: Iterable[Target]) -> None:
        """Opens and closes connections. `still_used` are the targets of existing runners, even of edited pools."""
        wanted: dict[Target, list[GitHub]] = {target: [] for target in still_used}
        for pool in pools:
            wanted.setdefault(pool.target, []).append(pool)
        for target in self._running.keys() - wanted.keys():
            self._running.pop(target)[1].cancel()
        for target, its_pools in wanted.items():
            self[target].configure(its_pools)
        for view in self._views.values():
            for repository in view.repositories():
                if not any(connection.view is view and connection.target.covers(repository) for connection in self):
                    view.forget(repository)

    def queued(self) -> list[Job]:
        return [job for view in self._views.values() for job in view.queued.values()]
