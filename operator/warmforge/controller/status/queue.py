"""Publishes the queued jobs and the state of each GitHub credential in a ConfigMap, for `status` and `why`."""

import heapq
from collections import defaultdict
from functools import partial

from warmforge.api.published_queue import MAX_JOBS, MAX_WORKFLOWS, CredentialStatus, JobGroup, PublishedQueue
from warmforge.api.reasons import Cause
from warmforge.cluster.client import Cluster
from warmforge.cluster.state import publish_queue
from warmforge.controller.background import Background
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.deadlines import NOT_ASSIGNED
from warmforge.planning.snapshot import Snapshot
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.connections import GitHubConnections

MIN_INTERVAL = 1.0  # between writes, plus a second for each thousand queued jobs
QUOTA_STEP = 50  # smaller changes of the quota are not worth a write


class QueuePublisher:
    def __init__(self, cluster: Cluster, connections: GitHubConnections, background: Background) -> None:
        self._cluster, self._connections, self._background = cluster, connections, background
        self._published: PublishedQueue | None = None

    def publish(self, snapshot: Snapshot, admission: AdmittedJobs) -> None:
        interval = MIN_INTERVAL + len(snapshot.queued) / 1000
        self._background.start("queue", "", partial(self._write, snapshot, admission), min_interval=interval)

    async def _write(self, snapshot: Snapshot, admission: AdmittedJobs) -> None:
        queue = self._describe(snapshot, admission)
        if queue != self._published:
            await publish_queue(self._cluster, queue)
            self._published = queue

    def _describe(self, snapshot: Snapshot, admission: AdmittedJobs) -> PublishedQueue:
        groups: defaultdict[tuple[str, str, frozenset[str], Cause | None], list[tuple[int, int, int]]] = defaultdict(
            list
        )
        # Jobs from before a restart stay until their runs are read, in case the operator restarts again.
        queued = {job.id: job for job in (*snapshot.unconfirmed, *snapshot.queued)}
        workflows = {
            (connection.target.api_url, *workflow)
            for connection in self._connections
            for workflow in connection.poller.watchlist.workflows.ours()
        }
        for job in heapq.nsmallest(MAX_JOBS, queued.values(), key=lambda job: (job.created_at, job.id)):
            cause = NOT_ASSIGNED if job.id in snapshot.set_aside else admission.held_back.get(job.id)
            groups[job.api_url, job.repository, job.labels, cause].append((job.id, job.run_id, int(job.created_at)))
        return PublishedQueue(
            groups=[
                JobGroup(
                    api_url=api_url,
                    repository=repository,
                    labels=sorted(labels),
                    reason=cause.reason.value if cause else None,
                    message=cause.message if cause else "",
                    jobs=jobs,
                )
                for (api_url, repository, labels, cause), jobs in groups.items()
            ],
            left_out=max(0, len(queued) - MAX_JOBS),
            workflows=sorted(workflows)[:MAX_WORKFLOWS],
            links=[_credential_status(connection) for connection in self._connections],
            refused_webhook_at=_to_the_minute(self._connections.refused_webhook_at),
        )


def _credential_status(connection: GitHubConnection) -> CredentialStatus:
    quota, lag = connection.hourly_quota(), connection.poller.lag()
    return CredentialStatus(
        api_url=connection.target.api_url,
        scope=connection.target.scope,
        secret_name=connection.target.secret_name,
        quota=quota.limit if quota else None,
        quota_left=quota.remaining // QUOTA_STEP * QUOTA_STEP if quota else None,
        webhook_at=_to_the_minute(connection.webhook_at),
        polling_behind_seconds=_roughly(lag.behind),
        quiet_repositories=lag.quiet_repositories,
        quiet_round_seconds=_roughly(lag.quiet_round),
    )


def _roughly(seconds: float) -> int:
    step = 10 if seconds < 120 else 60
    return int(seconds // step * step)


def _to_the_minute(at: float | None) -> int | None:
    return None if at is None else int(at // 60 * 60)
