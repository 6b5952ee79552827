"""Creates a runner pod, and its cache volume if the plan asks for a new one."""

import secrets
from collections.abc import Callable
from functools import partial

from structlog.contextvars import bound_contextvars

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, amount
from warmforge.cluster.client import ClusterError
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle, PodCreation
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.events import Events
from warmforge.manifests.containers import Installation
from warmforge.manifests.owner import SUFFIX_LENGTH, Owner
from warmforge.manifests.pod import Claim, runner_pod
from warmforge.manifests.pool_objects import volume_claim
from warmforge.planning.actions import Create
from warmforge.telemetry.metrics import OperatorMetrics


class PodCreator:
    def __init__(
        self,
        *,
        store: ClusterStore,
        lifecycle: Lifecycle,
        exposure: Exposure,
        installation: Installation,
        events: Events,
        metrics: OperatorMetrics,
        wake_loop: Callable[[], None],
    ) -> None:
        self._store, self._lifecycle, self._exposure, self._installation = store, lifecycle, exposure, installation
        self._events, self._metrics, self._wake_loop = events, metrics, wake_loop

    async def create(self, action: Create) -> None:
        pool = self._store.pools.get(action.pool)
        if pool and pool.spec and (creation := self._lifecycle.begin_creation(pool)):
            name = pool.owner.runner_name(_random_suffix())
            with bound_contextvars(pool=action.pool, pod=name):
                await self._create_pod(name, action, pool.owner, pool.spec, creation)

    async def _create_pod(self, name: str, action: Create, owner: Owner, spec: PoolSpec, creation: PodCreation) -> None:
        claim = await self._claim(action, owner, spec, creation)
        manifest = partial(
            runner_pod,
            name,
            owner,
            spec,
            self._installation,
            placement=action.placement,
            claim=claim,
            now=creation.began_at,
            avoided_nodes=creation.avoided_nodes,
            exposed_nodes=self._exposure.nodes(),
        )
        try:
            await self._submit(manifest, creation)
        except ClusterError as error:
            # Without the random name, the pool's status stays the same from one refusal to the next.
            creation.refused(
                Cause(Reason.POD_REFUSED, f"Kubernetes refused the pod: {str(error).replace(name, 'NAME')}")
            )
            self._metrics.failures.labels(owner.name).inc()
            self._wake_loop()
            return
        creation.accepted()
        where = f" on placement {action.placement.name}" if action.placement else ""
        volume = f"cache volume {claim.name}" if claim else "no cache volume"
        self._events.emit(owner.reference(), Cause(Reason.POD_CREATED, f"Created pod {name}{where} with {volume}."))

    async def _claim(self, action: Create, owner: Owner, spec: PoolSpec, creation: PodCreation) -> Claim | None:
        if action.volume:
            return Claim(action.volume.name, action.volume.size_bytes)
        if not (action.new_volume and creation.may_create_volume):
            return None
        settings = spec.cache.volume
        claim = Claim(owner.volume_name(_random_suffix()), int(amount(settings.size)))
        try:
            await self._store.volumes.create(volume_claim(claim.name, owner, settings))
        except ClusterError as error:
            creation.volume_refused()
            cause = Cause(Reason.VOLUME_UNAVAILABLE, f"Starting without a cache volume: {error}")
            self._events.emit(owner.reference(), cause, warning=True)
            return None
        return claim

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


def _random_suffix() -> str:
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(SUFFIX_LENGTH))
