"""Creates runner pods in the background, each with its cache volume if the plan asks for a new one.

A pod gets its name when it is planned, and from then on the planner counts it. A request that gets no clear answer is
repeated under the same name, so it cannot lead to a second pod.
"""

import secrets
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from functools import partial

from structlog.contextvars import bound_contextvars

from warmforge.api.pool import Placement, PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, amount
from warmforge.clock import Clock
from warmforge.cluster.client import SERVER_TIMEOUT, ClusterError
from warmforge.controller.background import Background
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle, PodCreation
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.events import Events
from warmforge.manifests.containers import Installation
from warmforge.manifests.owner import SUFFIX_LENGTH, Owner
from warmforge.manifests.pod import Claim, runner_pod
from warmforge.manifests.pool_objects import volume_claim
from warmforge.manifests.revisions import revision
from warmforge.model import Runner, State
from warmforge.planning.actions import Create
from warmforge.telemetry.metrics import OperatorMetrics

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


@dataclass(slots=True)
class _PlannedPod:
    runner: Runner
    owner: Owner
    claim: Claim | None
    creates_claim: bool
    # After a request with no clear answer: that attempt, and the monotonic time until which it may still succeed.
    unanswered: tuple[PodCreation, float] | None = None


class PodCreator:
    def __init__(
        self,
        *,
        store: ClusterStore,
        lifecycle: Lifecycle,
        exposure: Exposure,
        installation: Installation,
        background: Background,
        events: Events,
        metrics: OperatorMetrics,
        wake_loop: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._store, self._lifecycle, self._exposure, self._installation = store, lifecycle, exposure, installation
        self._background, self._events, self._metrics = background, events, metrics
        self._wake_loop, self._clock = wake_loop, clock
        self._planned: dict[str, _PlannedPod] = {}
        self._unwanted: Set[str] = frozenset()

    def planned_runners(self) -> list[Runner]:
        """The pods that are planned, and not in the store yet."""
        return [planned.runner for planned in self._planned.values()]

    def add(self, action: Create) -> None:
        pool = self._store.pools.get(action.pool)
        if pool is None or pool.spec is None:
            return
        claim = Claim(action.volume.name, action.volume.size_bytes) if action.volume else None
        if action.new_volume:
            claim = Claim(pool.owner.volume_name(_random_suffix()), int(amount(pool.spec.cache.volume.size)))
        now = self._clock()
        runner = Runner(
            name=pool.owner.runner_name(_random_suffix()),
            pool=action.pool,
            revision=revision(pool.owner, pool.spec, self._installation),
            state=State.STARTING,
            created_at=now,
            state_since=now,
            placement=action.placement.name if action.placement else "",
            volume=claim.name if claim else None,
            exists=False,
        )
        self._planned[runner.name] = _PlannedPod(runner, pool.owner, claim, action.new_volume)

    def start_due_work(self, unwanted: Set[str]) -> None:
        """`unwanted` names the planned pods that the latest plan would remove."""
        self._unwanted = unwanted
        for name, planned in self._planned.items():
            pool = planned.runner.pool  # a group for each pool, since an admission webhook may be slow for only one
            work = partial(self._attempt, planned)
            self._background.start(f"create in {pool}", name, work, log_fields={"pool": pool, "pod": name})

    def pod_changed(self, pod: RunnerPod) -> None:
        if planned := self._planned.get(pod.runner.name):
            with bound_contextvars(**pod.log_fields):
                self._note_created(planned)

    async def _attempt(self, planned: _PlannedPod) -> None:
        runner = planned.runner
        if runner.name not in self._planned:
            return
        pool = self._store.pools.get(runner.pool)
        if pool and pool.spec and runner.name not in self._unwanted:
            placement = pool.spec.placement_named(runner.placement)
            same_spec = revision(pool.owner, pool.spec, self._installation) == runner.revision
            same_placement = placement is not None or not (runner.placement or pool.spec.placements)
            if same_spec and same_placement and (creation := self._lifecycle.begin_creation(pool)):
                await self._create(planned, pool.spec, placement, creation)
                return
        await self._give_up(planned)

    async def _create(
        self, planned: _PlannedPod, spec: PoolSpec, placement: Placement | None, creation: PodCreation
    ) -> None:
        name, owner = planned.runner.name, planned.owner
        await self._create_claim(planned, spec, creation)
        manifest = partial(
            runner_pod,
            name,
            owner,
            spec,
            self._installation,
            placement=placement,
            claim=planned.claim,
            now=self._clock(),
            avoided_nodes=creation.avoided_nodes,
            exposed_nodes=self._exposure.nodes(),
        )
        try:
            await self._submit(manifest, creation)
        except ClusterError as error:
            if error.status == 409 and planned.unanswered:
                await self._store.pods.refresh(name)
            if name in self._planned:  # otherwise the pod has arrived after all
                await self._note_failure(planned, creation, error)
            return
        creation.accepted()
        self._note_created(planned)

    async def _create_claim(self, planned: _PlannedPod, spec: PoolSpec, creation: PodCreation) -> None:
        if not (planned.claim and planned.creates_claim):
            return
        planned.creates_claim = False
        if creation.may_create_volume:
            try:
                await self._store.volumes.create(volume_claim(planned.claim.name, planned.owner, spec.cache.volume))
                return
            except ClusterError as error:
                creation.volume_refused()
                cause = Cause(Reason.VOLUME_UNAVAILABLE, f"Starting without a cache volume: {error}")
                self._events.emit(planned.owner.reference(), cause, warning=True)
        planned.claim, planned.runner = None, replace(planned.runner, volume=None)

    async def _submit(self, manifest: Callable[..., Json], creation: PodCreation) -> None:
        """Only a refusal reveals the Pod Security level, which the API server's own configuration can set too."""
        restricted = creation.restricted
        try:
            await self._store.pods.create(manifest(restricted=restricted))
        except ClusterError as error:
            if restricted or 'violates PodSecurity "restricted' not in str(error):
                raise
            await self._store.pods.create(manifest(restricted=True))
            creation.found_restricted()

    def _note_created(self, planned: _PlannedPod) -> None:
        runner = planned.runner
        if self._planned.pop(runner.name, None) is None:
            return
        if planned.unanswered:
            planned.unanswered[0].accepted_late()
        where = f" on placement {runner.placement}" if runner.placement else ""
        volume = f"cache volume {runner.volume}" if runner.volume else "no cache volume"
        cause = Cause(Reason.POD_CREATED, f"Created pod {runner.name}{where} with {volume}.")
        self._events.emit(planned.owner.reference(), cause)

    async def _note_failure(self, planned: _PlannedPod, creation: PodCreation, error: ClusterError) -> None:
        # Without the random name, the pool's status stays the same from one refusal to the next.
        answer = str(error).replace(planned.runner.name, "NAME")
        creation.refused(Cause(Reason.POD_REFUSED, f"Kubernetes refused the pod: {answer}"))
        self._metrics.failures.labels(planned.runner.pool).inc()
        if error.may_have_succeeded:
            planned.unanswered = creation, self._clock.monotonic() + SERVER_TIMEOUT
        self._wake_loop()
        await self._give_up(planned)

    async def _give_up(self, planned: _PlannedPod) -> None:
        """Stops counting the pod, once it is certain that no request will still create it."""
        if planned.unanswered:
            if self._clock.monotonic() < planned.unanswered[1]:
                return
            await self._store.pods.refresh(planned.runner.name)  # the watch may be behind
        self._planned.pop(planned.runner.name, None)
        self._wake_loop()


def _random_suffix() -> str:
    number, base = secrets.randbits(64), len(_SUFFIX_LETTERS)
    return "".join(_SUFFIX_LETTERS[number // base**place % base] for place in range(SUFFIX_LENGTH))
