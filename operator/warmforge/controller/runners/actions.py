"""Carries out the planner's actions."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import structlog

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, amount, precise_timestamp
from warmforge.cluster.client import ClusterError
from warmforge.controller.context import Context
from warmforge.controller.runners.cleanup import Endings
from warmforge.controller.state.pods import RunnerPod
from warmforge.github.errors import GitHubError
from warmforge.manifests.owner import SUFFIX_LENGTH
from warmforge.manifests.pod import Claim, runner_pod
from warmforge.manifests.pool_objects import volume_claim
from warmforge.model import State
from warmforge.planning.actions import Action, Create, DeleteVolume, Remove, Retire
from warmforge.planning.deadlines import RESERVATION
from warmforge.planning.history import History

CONCURRENT_CREATES = 16
RETIRE_REST = 5  # after GitHub refused, as it does for a runner that has just been given a job
_SETBACKS = (
    Reason.VOLUME_UNAVAILABLE,
    Reason.PLACEMENT_EXHAUSTED,
    Reason.RUNNER_HUNG,
    Reason.JOB_TOO_LONG,
    Reason.NODE_LOST,
    Reason.JOB_NOT_ASSIGNED,
    Reason.RUNNER_NOT_LISTED,
)

log = structlog.get_logger(__name__)


def _suffix() -> str:
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(SUFFIX_LENGTH))


async def set_state(
    context: Context, pod: RunnerPod, state: State, annotations: Json | None = None
) -> RunnerPod | None:
    """The caller holds the pod's lock. None if the pod is gone."""
    since = {names.STATE_SINCE: precise_timestamp(context.clock())} if state is not pod.runner.state else {}
    metadata = {"uid": pod.uid, "labels": {names.STATE: state.value}, "annotations": since | (annotations or {})}
    return await context.store.pods.patch(pod.runner.name, {"metadata": metadata})


class Actor:
    def __init__(self, context: Context, endings: Endings) -> None:
        self._context, self._endings = context, endings

    async def apply(self, actions: Sequence[Action]) -> None:
        """Returns once every new pod is in the store, so that the next plan counts it. The rest goes on meanwhile."""
        background = self._context.background
        creates: list[Create] = []
        for action in actions:
            match action:
                case Create():
                    creates.append(action)
                case Retire():
                    background.start("retire", action.runner.name, partial(self._retire, action), rest=RETIRE_REST)
                case Remove():
                    background.start("remove", action.runner.name, partial(self._remove, action))
                case DeleteVolume():
                    await self._delete_volume(action)
        pending = iter(creates)

        async def create_some() -> None:
            for action in pending:
                await self._create(action)

        await asyncio.gather(*(create_some() for _ in creates[:CONCURRENT_CREATES]))

    async def _create(self, action: Create) -> None:
        context = self._context
        pool, history, now = context.store.pools.get(action.pool), context.histories[action.pool], context.clock()
        if pool is None or pool.spec is None or pool.draining(now) or history.retry_at > now:
            return
        owner, claim = pool.owner, None
        if action.volume:
            claim = Claim(action.volume.name, action.volume.size_bytes)
        elif action.new_volume and history.volumes_paused_until <= now:
            settings = pool.spec.cache.volume
            claim = Claim(owner.volume_name(_suffix()), int(amount(settings.size)))
            try:
                await context.store.volumes.create(volume_claim(claim.name, owner, settings))
            except ClusterError as error:
                claim = None
                history.note_volume_trouble(None, now)
                cause = Cause(Reason.VOLUME_UNAVAILABLE, f"Starting without a cache volume: {error}")
                context.events.emit(owner.reference(), cause, warning=True)
        name = owner.runner_name(_suffix())
        pod = partial(
            runner_pod,
            name,
            owner,
            pool.spec,
            context.installation,
            placement=action.placement,
            claim=claim,
            now=now,
            avoided_nodes=history.bad_nodes(now),
            exposed_nodes=context.exposure.nodes(),
        )
        try:
            await self._submit(pod, history)
        except ClusterError as error:
            cause = Cause(Reason.POD_REFUSED, f"Kubernetes refused the pod: {str(error).replace(name, 'NAME')}")
            history.note_failure(cause, now, context.clock())
            context.metrics.failures.labels(owner.name).inc()
            context.changed.set()
            return
        history.note_accepted(now)
        where = f" on placement {action.placement.name}" if action.placement else ""
        volume = f"cache volume {claim.name}" if claim else "no cache volume"
        context.events.emit(owner.reference(), Cause(Reason.POD_CREATED, f"Created pod {name}{where} with {volume}."))

    async def _submit(self, pod: Callable[..., Json], history: History) -> None:
        """Only a refusal tells the Pod Security level: it can also come from the API server's own configuration."""
        restricted = history.restricted
        try:
            await self._context.store.pods.create(pod(restricted=restricted))
        except ClusterError as error:
            if restricted or 'violates PodSecurity "restricted' not in str(error):
                raise
            await self._context.store.pods.create(pod(restricted=True))
            history.restricted = True

    async def _retire(self, action: Retire) -> None:
        context = self._context
        async with context.lock(action.runner.name):
            pod = context.store.pods.get(action.runner.name)
            if pod is None or pod.runner.state is not State.IDLE or pod.runner_id is None:
                return
            try:
                if not await context.deregister(pod, pod.runner_id):
                    return
            except GitHubError:
                if not action.without_github:
                    raise
                context.still_registered.add(pod.runner.name)
            if pod.runner.reserved_for and context.clock() - pod.runner.state_since > RESERVATION:
                context.pause_reservations(pod.runner.reserved_for)  # its job may name a group
            await set_state(context, pod, State.RETIRING)
        self._announce(action, "Deregistered idle runner", warning=action.cause.reason in _SETBACKS)

    async def _remove(self, action: Remove) -> None:
        context, planned = self._context, action.runner
        async with context.lock(planned.name):
            pod = context.store.pods.get(planned.name)
            if pod is None or (pod.runner.deleted_at is not None and not action.force):
                return
            if pod.runner.state is not planned.state or (
                action.cause.reason is Reason.NOT_NEEDED and context.job_of(pod)
            ):
                return  # it registered or got a job after the plan was made
            await self._endings.settle(
                replace(pod, interruption=action.cause) if action.cause.reason is Reason.JOB_TOO_LONG else pod
            )
            if action.failed:
                context.metrics.failures.labels(planned.pool).inc()
            context.histories[planned.pool].note_removal(action, context.clock())
            await context.store.pods.delete(planned.name, {"uid": pod.uid}, force=action.force)
        if action.cause.reason is not Reason.JOB_ENDED:
            self._announce(action, "Removed pod", warning=action.failed or action.cause.reason in _SETBACKS)

    async def _delete_volume(self, action: DeleteVolume) -> None:
        try:
            await self._context.store.volumes.delete(action.volume.name)
        except ClusterError as error:
            log.warning("cannot delete a volume", volume=action.volume.name, error=str(error))
            return
        if pool := self._context.store.pools.get(action.volume.pool):
            self._context.events.emit(pool.owner.reference(), action.cause)

    def _announce(self, action: Retire | Remove, did: str, *, warning: bool) -> None:
        if pool := self._context.store.pools.get(action.runner.pool):
            cause = Cause(action.cause.reason, f"{did} {action.runner.name}. {action.cause.message}")
            self._context.events.emit(pool.owner.reference(), cause, warning=warning)
