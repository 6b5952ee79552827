"""Carries out the planner's actions."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from warmforge.api.reasons import Cause, Reason
from warmforge.controller.background import CONCURRENCY, Background
from warmforge.controller.runners.cleanup import PodCleanup
from warmforge.controller.runners.creation import PodCreator
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.locks import PodLocks
from warmforge.controller.runners.reservations import Reservations
from warmforge.controller.runners.volumes import VolumeUpkeep
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.pods import log_fields_of
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.events import Events
from warmforge.github.errors import GitHubError
from warmforge.planning.actions import Action, Create, DeleteVolume, Remove, Retire
from warmforge.planning.snapshot import Snapshot
from warmforge.telemetry.metrics import OperatorMetrics

BACKLOG = 4 * CONCURRENCY  # planned pods
RETIRE_INTERVAL = 5  # between attempts; GitHub refuses to deregister a runner that has just been given a job
_WARNING_REASONS = (
    Reason.VOLUME_UNAVAILABLE,
    Reason.PLACEMENT_EXHAUSTED,
    Reason.RUNNER_HUNG,
    Reason.JOB_TOO_LONG,
    Reason.NODE_LOST,
    Reason.JOB_NOT_ASSIGNED,
    Reason.RUNNER_NOT_LISTED,
    Reason.RUNNER_CANNOT_CONNECT,
)


class ActionExecutor:
    def __init__(
        self,
        *,
        store: ClusterStore,
        links: GitHubLinks,
        locks: PodLocks,
        lifecycle: Lifecycle,
        creator: PodCreator,
        cleanup: PodCleanup,
        volumes: VolumeUpkeep,
        reservations: Reservations,
        background: Background,
        events: Events,
        metrics: OperatorMetrics,
    ) -> None:
        self._store, self._links, self._locks, self._lifecycle = store, links, locks, lifecycle
        self._creator, self._cleanup, self._reservations = creator, cleanup, reservations
        self._background, self._events, self._metrics = background, events, metrics
        self._volumes, self._deleting = volumes, asyncio.Semaphore(CONCURRENCY)

    def with_unconfirmed(self, snapshot: Snapshot) -> Snapshot:
        """Adds the creations and deletions that are on their way, so that the planner does not repeat them."""
        runners = [*snapshot.runners, *self._creator.planned_runners()]
        return replace(snapshot, runners=runners, volumes=[self._volumes.as_planned(v) for v in snapshot.volumes])

    def has_backlog(self) -> bool:
        return len(self._creator.planned_runners()) > BACKLOG

    def apply(self, actions: Sequence[Action]) -> None:
        """Returns at once: every action is carried out in the background."""
        unwanted = set()
        for action in actions:
            match action:
                case Create():
                    self._creator.add(action)
                case Retire(runner=runner):
                    work, fields = partial(self._retire, action), log_fields_of(runner)
                    self._background.start("retire", runner.name, work, min_interval=RETIRE_INTERVAL, log_fields=fields)
                case Remove(runner=runner) if not runner.exists:
                    unwanted.add(runner.name)
                case Remove(runner=runner):
                    # Not limited, or the pods would take turns at waiting for their results to be saved.
                    work, fields = partial(self._remove, action), log_fields_of(runner)
                    self._background.start("remove", runner.name, work, limited=False, log_fields=fields)
                case DeleteVolume():
                    self._volumes.delete(action)
        self._creator.start_due_work(unwanted)
        self._volumes.start_due_work()

    async def _retire(self, action: Retire) -> None:
        name = action.runner.name
        async with self._locks[name]:
            pod = self._store.pods.get(name)
            if pod is None or (runner_id := self._lifecycle.runner_to_retire(pod)) is None:
                return
            try:
                if not await self._links.deregister(pod, runner_id):
                    return
                deregistered = True
            except GitHubError:
                if not action.without_github:
                    raise
                deregistered = False
            self._reservations.note_retired(pod.runner)
            await self._store.pods.patch(name, self._lifecycle.retired(pod, deregistered=deregistered))
        if action.cause.reason is Reason.RUNNER_CANNOT_CONNECT:
            self._metrics.failures.labels(action.runner.pool).inc()
        self._emit_event(action, "Deregistered idle runner", warning=action.cause.reason in _WARNING_REASONS)

    async def _remove(self, action: Remove) -> None:
        name, reason = action.runner.name, action.cause.reason
        async with self._locks[name]:
            pod = self._store.pods.get(name)
            if pod is None or not self._lifecycle.may_remove(pod, action, assigned_job=bool(self._links.job_of(pod))):
                return
            if reason is Reason.JOB_TOO_LONG:
                pod = replace(pod, interruption=action.cause)
            await self._cleanup.save_results(pod)
            self._lifecycle.removing(action)
            async with self._deleting:
                await self._store.pods.delete(name, {"uid": pod.uid}, force=action.force)
        if action.failed:
            self._metrics.failures.labels(action.runner.pool).inc()
        if reason is not Reason.JOB_ENDED:
            self._emit_event(action, "Removed pod", warning=action.failed or reason in _WARNING_REASONS)

    def _emit_event(self, action: Retire | Remove, what_happened: str, *, warning: bool) -> None:
        if pool := self._store.pools.get(action.runner.pool):
            cause = Cause(action.cause.reason, f"{what_happened} {action.runner.name}. {action.cause.message}")
            self._events.emit(pool.owner.reference(), cause, warning=warning)
