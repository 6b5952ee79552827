"""Gives a container pool's job its image: checks the request, patches the sidecar `job`, and waits for it to run."""

import re
from typing import Any

from cachetools import LRUCache

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, parse_time
from warmforge.clock import Clock
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.controller.jobs.records import Records
from warmforge.controller.runners.grants import GrantIssuer
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.prefetch import ImagePrefetch
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.policy import job_container as policy
from warmforge.policy.images import ImageName, check_image, full_name
from warmforge.policy.job_container import ImageChange, JobSidecar, KubeletWarning
from warmforge.protocol.messages import ContainerAnswer, ContainerFailure, ContainerRequest, Verdict
from warmforge.protocol.scopes import TRUSTED
from warmforge.server.agents import Dismissed, NotReadyYet

# In seconds. An image that the node holds starts within EAGER, so for that long a call waits instead of returning.
EAGER, STATUS_INTERVAL, EVENTS_INTERVAL = 4, 0.025, 1
SETTLING = 3  # for the kubelet to replace a container that it restarted on the old image
_SLOWEST_RETRY = 5
_NO_CONTAINERS = Cause(
    Reason.CONTAINER_UNSUPPORTED,
    "This pool does not run `container:` jobs. Use a container pool or a Docker pool, or remove `container:`.",
)


class JobContainers:
    def __init__(
        self,
        *,
        cluster: Cluster,
        store: ClusterStore,
        lifecycle: Lifecycle,
        records: Records,
        prefetch: ImagePrefetch,
        grants: GrantIssuer | None,
        clock: Clock,
    ) -> None:
        self._cluster, self._pools, self._pods, self._lifecycle = cluster, store.pools, store.pods, lifecycle
        self._records, self._prefetch, self._grants, self._clock = records, prefetch, grants, clock
        self._first_seen: LRUCache[str, float] = LRUCache(10_000)  # by id of a container that may be a restart

    async def answer(self, pod: RunnerPod, request: ContainerRequest) -> ContainerAnswer:
        """The answer lacks the grant. The caller holds the pod's lock."""
        # The runner fails a job that has no `container:` before any hook, so that job never gets a verdict.
        if pod.verdict is None and not request.failure:
            raise NotReadyYet("The job has no verdict yet.")
        if pod.verdict and pod.verdict.refused:
            raise Dismissed("The pool refused this job.")
        if pod.container_failure:
            return _failed(pod.container_failure)
        if request.failure:
            return await self._fail(pod, Cause(Reason(request.failure.reason), request.failure.message))  # type: ignore[call-arg]
        if pod.image_change and pod.image_change.image != full_name(request.image):
            raise Dismissed(f"A pod gets only one image, and this one has asked for {pod.image_change.image}.")
        try:
            outcome = (None if pod.image_change else await self._begin(pod, request)) or await self._follow(pod)
        except ClusterError as error:
            if error.status not in (400, 403, 422) or error.lacks_right:
                raise
            fix = "Use another image, or have an admin change that rule."
            outcome = Cause(Reason.IMAGE_NOT_ALLOWED, f"Kubernetes refused the image: {str(error)[:800]}. {fix}")
        return await self._fail(pod, outcome) if isinstance(outcome, Cause) else outcome

    async def _begin(self, pod: RunnerPod, request: ContainerRequest) -> Cause | None:
        if (sidecar := pod.job_sidecar) is None:
            return _NO_CONTAINERS
        image = self._check(pod, request.image)
        if isinstance(image, Cause):
            return image
        if not sidecar.container_id:
            raise NotReadyYet("The kubelet has not reported the container `job` yet.")
        change = ImageChange(
            image=str(image),
            has_credentials=request.has_credentials,
            asked_at=self._clock(),
            old_image=sidecar.image,
            old_container_id=sidecar.container_id,
            old_image_id=sidecar.image_id,
            old_started_at=sidecar.started_at,
        )
        await self._patch(pod, self._lifecycle.image_changed(pod, change, change.image))
        return None

    def _check(self, pod: RunnerPod, image: str) -> ImageName | Cause:
        pool = self._pools.get(pod.runner.pool)
        if not (pool and pool.spec and pool.spec.container_jobs):
            return Cause(Reason.IMAGE_NOT_ALLOWED, "The job's pool is no longer a container pool. Run the job again.")
        return check_image(image, pool.spec.container_jobs.images, pod.runner.pool)

    async def _follow(self, pod: RunnerPod) -> ContainerAnswer | Cause:
        events_due = self._clock.monotonic() + EVENTS_INTERVAL
        while True:
            pod = self._current(pod)
            change, sidecar = pod.image_change, pod.job_sidecar
            if change is None or sidecar is None or pod.runner.ended_at or pod.runner.deleted_at:
                raise Dismissed("The job is over.")
            if outcome := await self._advance(pod, change, sidecar):
                return outcome
            waited = self._clock() - change.asked_at
            eager = 0 <= waited < EAGER
            if not eager or self._clock.monotonic() > events_due:
                if cause := await self._why_stuck(pod, change, sidecar):
                    return cause
                events_due = self._clock.monotonic() + EVENTS_INTERVAL
            if not eager:  # listing Events is costly, so a long pull is looked at less often
                raise NotReadyYet(f"Pulling {change.image}.", min(1 + int(abs(waited) / 20), _SLOWEST_RETRY))
            await self._clock.sleep(STATUS_INTERVAL)

    async def _advance(
        self, pod: RunnerPod, change: ImageChange, sidecar: JobSidecar
    ) -> ContainerAnswer | Cause | None:
        if change.container_id:
            alive = sidecar.running and sidecar.container_id == change.container_id
            return await self._running(pod, change) if alive else policy.why_ended(change, sidecar)
        if change.detour == "none" and sidecar.image == change.old_image:
            leaving = change.model_copy(update={"detour": "leaving"})
            await self._patch(pod, self._lifecycle.image_changed(pod, leaving, sidecar.agent_image))
        elif change.detour == "leaving":
            if policy.has_left(change, sidecar):
                # Checked again, because the pod's node can edit the stored request.
                if isinstance(image := self._check(pod, change.image), Cause):
                    return image
                returned = change.model_copy(update={"detour": "returned"})
                await self._patch(pod, self._lifecycle.image_changed(pod, returned, str(image)))
        elif policy.is_new(change, sidecar) and self._has_settled(change, sidecar):
            return await self._started(pod, change, sidecar) if sidecar.running else policy.why_ended(change, sidecar)
        return None

    def _has_settled(self, change: ImageChange, sidecar: JobSidecar) -> bool:
        if not policy.may_be_restart(change, sidecar):
            return True
        now = self._clock()
        return now - self._first_seen.setdefault(sidecar.container_id, now) > SETTLING

    async def _why_stuck(self, pod: RunnerPod, change: ImageChange, sidecar: JobSidecar) -> Cause | None:
        if self._clock() - change.asked_at > policy.PULL_DEADLINE:
            return policy.PULL_TIMED_OUT
        if change.detour == "leaving":
            return None
        if pod.prefetch and pod.prefetch.fault and pod.prefetch.image == sidecar.image:
            # The two containers share one back-off, so the kubelet makes no attempt for the job's.
            return policy.pull_failure(change, pod.prefetch.fault, pod.runner.pool)
        container = f"spec.initContainers{{{names.JOB_CONTAINER}}}"
        fields = f"involvedObject.uid={pod.uid},involvedObject.fieldPath={container},type=Warning"
        pages = self._cluster.pages(kinds.EVENTS, fields=fields)
        warnings = [_warning(event) async for page in pages for event in page["items"]]
        return policy.why_stuck(change, sidecar, warnings, pod.runner.pool)

    async def _started(self, pod: RunnerPod, change: ImageChange, sidecar: JobSidecar) -> ContainerAnswer:
        change = change.model_copy(update={"container_id": sidecar.container_id, "image_id": sidecar.image_id})
        verdict = _keyed_by(pod.verdict, _digest(change))
        seal = None
        if self._grants and verdict.access and self._grants.is_sealed(pod):  # never seal what a node has edited
            seal = self._grants.seal(pod, verdict.access)
        await self._patch(pod, self._lifecycle.container_started(pod, change, verdict, seal))
        if verdict.access and verdict.access.write == TRUSTED:
            await self._prefetch.note_trusted_use(pod, change.image)
        return await self._running(self._current(pod), change)

    async def _running(self, pod: RunnerPod, change: ImageChange) -> ContainerAnswer:
        await self._records.open(pod, pod.verdict)
        digest = _digest(change)
        access = pod.verdict.access if pod.verdict else None
        return ContainerAnswer(image=change.image, digest=digest and f"sha256:{digest}", access=access)

    async def _fail(self, pod: RunnerPod, cause: Cause) -> ContainerAnswer:
        await self._patch(pod, self._lifecycle.container_failed(pod, _failure(cause)))
        return _failed(cause)

    async def _patch(self, pod: RunnerPod, patch: Json) -> None:
        await self._pods.patch(pod.runner.name, patch, strategic=True)

    def _current(self, pod: RunnerPod) -> RunnerPod:
        if (current := self._pods.get(pod.runner.name)) is None:
            raise Dismissed("This pod is gone.")
        return current


def _keyed_by(verdict: Verdict | None, digest: str) -> Verdict:
    assert verdict is not None
    if verdict.access is None:
        return verdict
    changes: dict[str, Any] = {"access": verdict.access.model_copy(update={"toolchain": digest})}
    if not digest:
        changes = {"access": None, "explanation": "This job has no cache: the digest of its image is unknown."}
    return verdict.model_copy(update=changes)


def _digest(change: ImageChange) -> str:
    found = re.search(r"[0-9a-f]{64}$", change.image_id)
    return found[0] if found else ""


def _warning(event: Json) -> KubeletWarning:
    return KubeletWarning(event.get("message", ""), event.get("count") or 1, parse_time(event.get("lastTimestamp")))


def _failure(cause: Cause) -> ContainerFailure:
    return ContainerFailure.model_validate({"reason": cause.reason.value, "message": cause.message})


def _failed(cause: Cause) -> ContainerAnswer:
    return ContainerAnswer(failure=_failure(cause))
