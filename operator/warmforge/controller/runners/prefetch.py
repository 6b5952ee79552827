"""Has a waiting runner of a container pool pull the image that the pool's trusted jobs use most."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from warmforge.cluster.client import ClusterError
from warmforge.controller.background import Background
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.manifests.container_jobs import prefetching
from warmforge.model import State
from warmforge.policy.images import most_used

REMEMBERED_JOBS = 20
# The kubelet finishes this pull before it starts the job's. So where jobs differ in their image, a job that is already
# queued gets this many seconds to reach the runner first.
QUEUED_JOB_WAIT = 5
_RETRY_INTERVAL = 300
_WRITE_PATIENCE = 2

log = structlog.get_logger(__name__)


class ImagePrefetch:
    def __init__(self, store: ClusterStore, background: Background, clock: Callable[[], float]) -> None:
        self._pools, self._pods, self._background, self._clock = store.pools, store.pods, background, clock
        self._writing = asyncio.Lock()

    async def note_trusted_use(self, pod: RunnerPod, image: str) -> None:
        await self._change_recent(pod, lambda recent: [*recent, image][-REMEMBERED_JOBS:])

    async def note_heartbeat(self, pod: RunnerPod) -> None:
        """Only a pod without a job counts, so that no job can make the pool forget an image."""
        runner, prefetch = pod.runner, pod.prefetch
        if pod.job_sidecar is None or runner.state not in (State.IDLE, State.RETIRING):
            return
        if prefetch and prefetch.fault:
            await self._change_recent(pod, lambda recent: [image for image in recent if image != prefetch.asked])
        elif prefetch is None and runner.state is State.IDLE and (image := self._due_image(pod)):
            work = partial(self._start_pull, pod, image)
            self._background.start(
                "prefetch", runner.name, work, min_interval=_RETRY_INTERVAL, log_fields=pod.log_fields
            )

    def _due_image(self, pod: RunnerPod) -> str | None:
        pool = self._pools.get(pod.runner.pool)
        if not (pool and pool.spec and pool.spec.container_jobs and pool.status):
            return None
        recent = pool.status.recent_images or []
        may_be_wrong = len(set(recent)) > 1 or len(recent) < 2
        if may_be_wrong and self._clock() - pod.runner.state_since < QUEUED_JOB_WAIT:
            return None
        return most_used(recent, pool.spec.container_jobs.images)

    async def _start_pull(self, pod: RunnerPod, image: str) -> None:
        try:
            await self._pods.patch(pod.runner.name, prefetching(pod.uid, image), "ephemeralcontainers")
        except ClusterError as error:  # such as an admission rule against ephemeral containers
            log.warning("cannot pull the usual image ahead of the job", image=image, error=str(error))

    async def _change_recent(self, pod: RunnerPod, change: Callable[[list[str]], list[str]]) -> None:
        """The caller holds the pod's lock, so a slow write is left to finish in the background."""
        runner = pod.runner
        self._background.start("recent-images", runner.name, partial(self._rewrite, runner.pool, change))
        await self._background.wait("recent-images", runner.name, _WRITE_PATIENCE)

    async def _rewrite(self, name: str, change: Callable[[list[str]], list[str]]) -> None:
        async with self._writing:
            pool = self._pools.get(name)
            recent = (pool.status.recent_images if pool and pool.status else None) or []
            if pool is None or (changed := change(recent)) == recent:
                return
            try:
                await self._pools.patch(name, {"status": {"recentImages": changed or None}}, "status")
            except ClusterError as error:
                log.warning("cannot save the pool's recent images", error=str(error))
