"""Registers a pod's runner with GitHub. This happens only once the pod runs and its GPUs have passed their check."""

import math
from collections.abc import Callable

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.clock import Clock
from warmforge.cluster.client import ClusterError
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.reservations import ReservationChoice, Reservations
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.controller.status.events import Events
from warmforge.github.errors import GitHubError
from warmforge.manifests.containers import Installation
from warmforge.manifests.owner import Owner
from warmforge.manifests.revisions import revision
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot
from warmforge.protocol.messages import GpuProbe, Registration
from warmforge.queue.connection import GitHubConnection
from warmforge.server.agents import Dismissed, NotReadyYet
from warmforge.telemetry.metrics import OperatorMetrics


class Registrar:
    def __init__(
        self,
        *,
        pools: Collection[PoolObject],
        pods: Collection[RunnerPod],
        links: GitHubLinks,
        lifecycle: Lifecycle,
        reservations: Reservations,
        take_snapshot: Callable[[], Snapshot],
        exposure: Exposure,
        installation: Installation,
        events: Events,
        metrics: OperatorMetrics,
        clock: Clock,
    ) -> None:
        self._pools, self._pods, self._links, self._lifecycle = pools, pods, links, lifecycle
        self._reservations, self._take_snapshot, self._exposure = reservations, take_snapshot, exposure
        self._installation, self._events, self._metrics, self._clock = installation, events, metrics, clock
        self._slots: dict[str, float] = {}  # by pod: the monotonic time at which GitHub's rate limit lets it register

    async def register(self, pod: RunnerPod, probe: GpuProbe | None) -> Registration:
        """The caller holds the pod's lock."""
        pool = self._pools.get(pod.runner.pool)
        current = revision(pool.owner, pool.spec, self._installation) if pool and pool.spec else ""
        if refusal := self._lifecycle.refuse_registration(pod, pool, current):
            raise Dismissed(refusal.message) if refusal.final else NotReadyYet(refusal.message, after=5)
        assert pool is not None
        assert pool.spec is not None
        checked = self._lifecycle.check_gpus(pod, pool.spec, probe)
        if isinstance(checked, Cause):
            self._events.emit(pool.owner.reference(), checked, warning=True)
            await self._delete_failed(pod)
            raise Dismissed(checked.message)
        connection = self._links.of_pod(pod)
        self._require_slot(pod.runner.name, connection)
        await self._record_exposure(pod)  # now, because the job may start while no operator runs
        try:
            runner_id, config, reserved_for = await self._register_on_github(pod, pool.owner, pool.spec, connection)
            patch = self._lifecycle.registered(pod, pool.spec, runner_id, checked, reserved_for)
            updated = await self._pods.patch(pod.runner.name, patch)
        except GitHubError as error:
            connection.check_soon()
            if not error.transient and self._lifecycle.registration_failed(pod, error.cause):
                await self._delete_failed(pod)
            raise
        finally:
            self._reservations.release(pod.runner)
        if updated is None:
            await connection.client.deregister(runner_id, reserved_for)
            raise Dismissed("This pod is gone.")
        return Registration(jit_config=config)

    def forget(self, pod: RunnerPod) -> None:
        self._slots.pop(pod.runner.name, None)

    async def _record_exposure(self, pod: RunnerPod) -> None:
        try:
            await self._exposure.admit(pod)
        except ClusterError as error:
            message = (
                f"The operator cannot mark node {pod.runner.node} as exposed, so no privileged job may run there. "
                f"Allow it to patch nodes and ConfigMaps. Kubernetes said: {error}"
            )
            is_refusal = error.status in (403, 422)
            if is_refusal and self._lifecycle.registration_failed(pod, Cause(Reason.REGISTRATION_FAILED, message)):
                await self._delete_failed(pod)
            raise

    def _require_slot(self, pod_name: str, connection: GitHubConnection) -> None:
        """A pod that has to wait keeps its slot, so that asking again does not send it to the back of the line."""
        now = self._clock.monotonic()
        slot = self._slots.pop(pod_name, None) or now + connection.client.limits.reserve_write("register", now)
        if slot > now:
            self._slots[pod_name] = slot
            raise NotReadyYet("Registrations are paced to GitHub's limits.", after=math.ceil(slot - now))

    async def _register_on_github(
        self, pod: RunnerPod, owner: Owner, spec: PoolSpec, connection: GitHubConnection
    ) -> tuple[int, str, str]:
        """Returns the runner's id, its just-in-time config, and the repository that it is reserved for, if any."""
        name, labels, client = pod.runner.name, spec.runner_labels(owner.name), connection.client
        choice = self._choose_repository(pod)
        if choice.must_wait:
            raise NotReadyYet("Only a job that is over its budget would get this runner.", after=3)
        obstacle = choice.obstacle
        if repository := choice.repository:
            try:
                if await client.default_group_admits(repository):
                    return *await client.register(name, labels, repository=repository), repository
                obstacle = "the default runner group is restricted"
            except GitHubError as error:
                if error.transient:
                    raise
                obstacle = f"GitHub answered {error.status}; an App needs Administration: write for that"
            self._reservations.pause(repository)
        if obstacle:
            message = "Sharing and limits per repository are approximate, because runners cannot be reserved"
            cause = Cause(Reason.SHARING_APPROXIMATE, f"{message}: {obstacle}.")
            self._events.emit(owner.reference(), cause, warning=True)
        return *await client.register(name, labels, connection.group_id(spec.github)), ""

    def _choose_repository(self, pod: RunnerPod) -> ReservationChoice:
        if pod.target.is_repository:
            return ReservationChoice()
        snapshot = self._take_snapshot()
        has_limits = any(pool.spec.budget.per_repository for pool in snapshot.pools)
        admission = plan(snapshot, self._lifecycle.histories).admission if has_limits else AdmittedJobs()
        return self._reservations.choose(pod.runner, snapshot, admission)

    async def _delete_failed(self, pod: RunnerPod) -> None:
        self._metrics.failures.labels(pod.runner.pool).inc()
        await self._pods.delete(pod.runner.name, {"uid": pod.uid})
