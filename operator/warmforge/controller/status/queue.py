"""Publishes the queue and the state of the links to GitHub."""

import heapq
from collections import defaultdict

from warmforge.api.published_queue import MAX_JOBS, CredentialStatus, JobGroup, PublishedQueue
from warmforge.api.reasons import Cause
from warmforge.cluster.state import publish_queue
from warmforge.controller.context import Context
from warmforge.planning.deadlines import NOT_ASSIGNED
from warmforge.queue.connection import GitHubConnection

REST = 1.0  # and a second more for each thousand jobs
QUOTA_STEP = 50  # smaller changes are not worth a write


class BoardKeeper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._published: PublishedQueue | None = None

    def tend(self) -> None:
        self._context.background.start(
            "queue", "", self._publish, rest=REST + len(self._context.snapshot.queued) / 1000
        )

    async def _publish(self) -> None:
        queue = self._current()
        if queue != self._published:
            await publish_queue(self._context.cluster, queue)
            self._published = queue

    def _current(self) -> PublishedQueue:
        context, snapshot = self._context, self._context.snapshot
        groups: defaultdict[tuple[str, str, frozenset[str], Cause | None], list[tuple[int, int, int]]] = defaultdict(
            list
        )
        for job in heapq.nsmallest(MAX_JOBS, snapshot.queued, key=lambda job: (job.created_at, job.id)):
            cause = NOT_ASSIGNED if job.id in snapshot.set_aside else context.plan.admission.held_back.get(job.id)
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
            left_out=max(0, len(snapshot.queued) - MAX_JOBS),
            links=[_link(source) for source in context.sources],
            refused_webhook_at=_to_the_minute(context.sources.refused_webhook_at),
        )


def _link(source: GitHubConnection) -> CredentialStatus:
    quota = source.hourly_quota()
    return CredentialStatus(
        api_url=source.target.api_url,
        scope=source.target.scope,
        secret_name=source.target.secret_name,
        quota=quota.limit if quota else None,
        quota_left=quota.remaining // QUOTA_STEP * QUOTA_STEP if quota else None,
        webhook_at=_to_the_minute(source.webhook_at),
    )


def _to_the_minute(moment: float | None) -> int | None:
    return None if moment is None else int(moment // 60 * 60)
