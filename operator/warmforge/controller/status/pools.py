"""Keeps each RunnerPool's status, finalizer and PodDisruptionBudget up to date."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial

from warmforge.api import names
from warmforge.api.pool import PoolSpec, PoolStatus, PoolWarning
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Condition
from warmforge.cluster.client import Cluster
from warmforge.cluster.kinds import BUDGETS
from warmforge.controller.background import Background
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.store import Collection
from warmforge.controller.status.conditions import condition
from warmforge.controller.status.events import Events
from warmforge.manifests.pool_objects import disruption_budget
from warmforge.model import Pool
from warmforge.planning.actions import PoolReport
from warmforge.planning.warnings import warnings_for
from warmforge.queue.connections import GitHubConnections

STATUS_INTERVAL = 0.5  # the least time between two writes of a pool's status
DISRUPTION_BUDGET_INTERVAL = 300  # it is applied again this often, in case somebody deleted it
_NORMAL_REASONS = (Reason.READY, Reason.CONNECTING, Reason.DRAINING)  # any other is a Warning event


class PoolReconciler:
    def __init__(
        self,
        *,
        cluster: Cluster,
        pools: Collection[PoolObject],
        connections: GitHubConnections,
        describe_exposure: Callable[[PoolObject], Cause],
        describe_network: Callable[[str, PoolSpec, Iterable[Condition]], Cause | None],
        background: Background,
        events: Events,
        clock: Callable[[], float],
    ) -> None:
        self._cluster, self._pools, self._connections = cluster, pools, connections
        self._describe_exposure, self._describe_network = describe_exposure, describe_network
        self._background, self._events, self._clock = background, events, clock
        self._budget_applied_at: dict[str, float] = {}  # by pool UID
        self._warnings: dict[str, list[Cause]] = {}  # by pool name
        self._warned_generations: dict[str, int] = {}  # by pool UID: the specs from which `_warnings` was made

    def reconcile(
        self, pools: Sequence[PoolObject], planned: Sequence[Pool], reports: Mapping[str, PoolReport], in_use: Set[str]
    ) -> None:
        """`in_use` names the pools that must keep their finalizer: they have pods, or work left from pods."""
        generations = {pool.owner.uid: pool.generation for pool in pools}
        if generations != self._warned_generations:
            self._warned_generations = generations
            self._warnings = {pool.name: list(warnings_for(pool, planned)) for pool in planned}
        for pool in pools:
            self._reconcile_one(pool, reports.get(pool.owner.name), pool.owner.name in in_use)

    def forget(self, pool: PoolObject) -> None:
        self._budget_applied_at.pop(pool.owner.uid, None)

    def _reconcile_one(self, pool: PoolObject, report: PoolReport | None, in_use: bool) -> None:
        name, now = pool.owner.name, self._clock()
        start = partial(self._background.start, log_fields={"pool": name})
        status = self._status(pool, report, now)
        status = status.model_copy(update={"recent_images": pool.status.recent_images if pool.status else None})
        if status != pool.status:
            start("status", name, partial(self._write_status, pool, status), min_interval=STATUS_INTERVAL)
        has_finalizer = names.FINALIZER in pool.finalizers
        if pool.draining(now):
            if has_finalizer and not in_use:
                others = [finalizer for finalizer in pool.finalizers if finalizer != names.FINALIZER]
                start("finalizer", name, partial(self._set_finalizers, pool, others))
        elif not has_finalizer:
            start("finalizer", name, partial(self._set_finalizers, pool, [*pool.finalizers, names.FINALIZER]))
        elif now - self._budget_applied_at.get(pool.owner.uid, 0) > DISRUPTION_BUDGET_INTERVAL:
            start("budget", name, partial(self._apply_disruption_budget, pool))

    async def _apply_disruption_budget(self, pool: PoolObject) -> None:
        await self._cluster.apply(BUDGETS, disruption_budget(pool.owner))
        self._budget_applied_at[pool.owner.uid] = self._clock()

    async def _set_finalizers(self, pool: PoolObject, finalizers: list[str]) -> None:
        metadata = {"finalizers": finalizers, "resourceVersion": pool.version}
        await self._pools.patch(pool.owner.name, {"metadata": metadata})

    async def _write_status(self, pool: PoolObject, status: PoolStatus) -> None:
        written = status.model_copy(update={"recent_images": None}).to_json()  # `ImagePrefetch` writes that field
        await self._pools.patch(pool.owner.name, {"status": written}, "status")
        before = {(old.type, old.reason) for old in pool.status.conditions} if pool.status else set()
        ready = status.conditions[0]
        if (ready.type, ready.reason) not in before and ready.reason != Reason.CONNECTING:
            cause = Cause(Reason(ready.reason), ready.message)  # type: ignore[call-arg]
            self._events.emit(pool.owner.reference(), cause, warning=cause.reason not in _NORMAL_REASONS)
        for new in status.conditions:
            if new.reason == Reason.MACHINES_EXPOSED and (new.type, new.reason) not in before:
                cause = Cause(Reason.MACHINES_EXPOSED, new.message)
                self._events.emit(pool.owner.reference(), cause, warning=True)
        for warning in status.warnings:
            if pool.status is None or warning not in pool.status.warnings:
                cause = Cause(Reason(warning.reason), warning.message)  # type: ignore[call-arg]
                self._events.emit(pool.owner.reference(), cause, warning=True)

    def _status(self, pool: PoolObject, report: PoolReport | None, now: float) -> PoolStatus:
        previous = pool.status.conditions if pool.status else []
        make = partial(condition, previous=previous, now=now, generation=pool.generation)
        if pool.spec is None or report is None:
            assert pool.invalid is not None
            return PoolStatus(observed_generation=pool.generation, conditions=[make("Ready", False, pool.invalid)])
        github = pool.spec.github
        connection = self._connections[github.target]
        github_problem = connection.blocker(github) or connection.polling_problem(github)
        problem = report.problem or github_problem
        connected = Cause(Reason.CONNECTED, f"Watching {github.target.scope} for jobs.")
        ready = Cause(Reason.READY, f"Serves runs-on: {', '.join(pool.spec.own_labels(pool.owner.name))}.")
        exposure = self._describe_exposure(pool)
        network = self._describe_network(pool.owner.name, pool.spec, previous)
        isolated = network and make(names.NETWORK_ISOLATED, network.reason is Reason.NETWORK_POLICY_ENFORCED, network)
        return PoolStatus(
            observed_generation=pool.generation,
            queued_jobs=report.queued,
            starting_runners=report.starting,
            idle_runners=report.idle,
            busy_runners=report.busy,
            volumes=report.volumes,
            warnings=[
                PoolWarning(reason=cause.reason.value, message=cause.message)
                for cause in filter(None, (*self._warnings.get(pool.owner.name, ()), pool.renamed))
            ],
            conditions=[
                make("Ready", problem is None, problem or ready),
                make("GitHubConnected", github_problem is None, github_problem or connected),
                make(
                    "JobsWaiting", report.waiting is not None, report.waiting or Cause(Reason.NO_JOBS, "No job waits.")
                ),
                make("Exposed", exposure.reason is not Reason.NOT_EXPOSED, exposure),
                *([isolated] if isolated else []),
            ],
        )
