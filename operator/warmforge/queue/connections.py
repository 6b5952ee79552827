"""All connections to GitHub, one for each target.

Connections to the same host share one view of its jobs, and those with the same credential share its rate limits.
"""

import asyncio
import contextvars
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from warmforge.api.pool import GitHub
from warmforge.api.published_queue import PublishedQueue
from warmforge.api.target import Target
from warmforge.clock import Clock
from warmforge.cluster.client import Cluster
from warmforge.github.credentials import App, Credentials
from warmforge.model import Job
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.pacing import PollPacer
from warmforge.queue.poller import Poller
from warmforge.queue.view import JobView


class GitHubConnections:
    def __init__(self, cluster: Cluster, tasks: asyncio.TaskGroup, changed: Callable[[], None], clock: Clock) -> None:
        self._cluster, self._tasks, self._changed, self._clock = cluster, tasks, changed, clock
        self._running: dict[Target, tuple[GitHubConnection, asyncio.Task[None]]] = {}
        self._views: dict[str, JobView] = {}
        self._former_names: dict[str, dict[str, str]] = {}  # by the API's URL
        self._pacers = WeakValueDictionary[Hashable, PollPacer]()
        self._labels: frozenset[str] = frozenset()
        self.refused_webhook_at: float | None = None
        self.on_rename: list[Callable[[str, str, str], None]] = []  # called with the API's URL and both names

    def __iter__(self) -> Iterator[GitHubConnection]:
        return iter([connection for connection, _ in self._running.values()])

    def __getitem__(self, target: Target) -> GitHubConnection:
        if target not in self._running:
            view = self.view(target)
            poller = Poller(view, self._serves, self._changed, partial(self._note_rename, target), self._clock)
            poller.reader.former_names = self._former_names.setdefault(target.api_url, {})
            pacer_for = partial(self._pacer, target)
            connection = GitHubConnection(target, self._cluster, view, poller, pacer_for, self._changed, self._clock)
            # With an empty context, or all its log lines would name the pod whose call happened to start it.
            self._running[target] = connection, self._tasks.create_task(connection.run(), context=contextvars.Context())
        return self._running[target][0]

    def view(self, target: Target) -> JobView:
        if target.api_url not in self._views:
            self._views[target.api_url] = JobView(self._changed)
        return self._views[target.api_url]

    def configure(self, pools: Iterable[GitHub], labels: frozenset[str], still_used: Iterable[Target]) -> None:
        """Opens and closes connections.

        `labels` are the pools' own, in lower case. `still_used` are the targets of existing runners.
        """
        wanted: dict[Target, list[GitHub]] = {target: [] for target in still_used}
        for pool in pools:
            wanted.setdefault(pool.target, []).append(pool)
        for target in self._running.keys() - wanted.keys():
            self._running.pop(target)[1].cancel()
        gained, self._labels = labels - self._labels, labels
        for target, its_pools in wanted.items():
            self[target].configure(its_pools)
            if gained:
                self[target].poller.watchlist.look_again()
        for view in self._views.values():
            for repository in view.repositories():
                covering = [one for one in self if one.view is view and one.target.covers(repository)]
                if not covering:
                    view.forget(repository)
                elif not any(connection.wants(repository) for connection in covering):
                    for run_id in view.unfinished_runs(repository):  # a job that has begun may be on a pod of ours
                        view.drop_unstarted(repository, run_id)

    def resume(self, published: PublishedQueue) -> None:
        """After a start: has each connection read first what an earlier operator knew to matter."""
        jobs = [
            Job(job_id, group.api_url, group.repository, run_id, 1, frozenset(group.labels), "queued", queued_at)
            for group in published.groups
            for job_id, run_id, queued_at in group.jobs
        ]
        for connection in self:
            api_url, wants = connection.target.api_url, connection.wants
            connection.poller.reader.resume(
                [job for job in jobs if job.api_url == api_url and wants(job.repository) and self._serves(job)],
                [(name, path) for host, name, path in published.workflows if host == api_url and wants(name)],
            )

    def queued(self) -> list[Job]:
        return [job for view in self._views.values() for job in view.queued.values()]

    def unconfirmed(self) -> list[Job]:
        return list({job.id: job for one in self for job in one.poller.reader.unconfirmed_jobs()}.values())

    def _serves(self, job: Job) -> bool:
        return not self._labels.isdisjoint(job.labels)

    def _pacer(self, target: Target, credentials: Credentials) -> PollPacer:
        """An App has one installation for each owner, and each has limits of its own."""
        key = target.api_url, ((credentials.id, target.owner) if isinstance(credentials, App) else credentials)
        return self._pacers.setdefault(key, PollPacer(self._clock))

    def _note_rename(self, target: Target, old: str, new: str) -> None:
        """The names are the same if a former name is in use again."""
        former = self._former_names[target.api_url]
        former |= {name: new for name, current in former.items() if current == old} | {old: new}
        former.pop(new, None)
        for listener in self.on_rename:
            listener(target.api_url, old, new)
