"""Keeps each pool's own object in order: status, finalizer and disruption budget."""

from functools import partial

from warmforge.api import names
from warmforge.api.pool import PoolStatus, PoolWarning
from warmforge.api.reasons import Cause, Reason
from warmforge.cluster.kinds import BUDGETS
from warmforge.controller.context import Context
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.status.conditions import condition
from warmforge.manifests.pool_objects import disruption_budget
from warmforge.planning.actions import PoolReport

STATUS_REST = 0.5
BUDGET_REST = 300  # applied again now and then, in case somebody deleted it
_CALM = (Reason.READY, Reason.CONNECTING, Reason.DRAINING)


class PoolKeeper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._protected: dict[str, float] = {}  # by UID: when its disruption budget was last applied
        self.warnings: dict[str, list[Cause]] = {}  # by pool

    def keep(self, pool: PoolObject, report: PoolReport | None, in_use: bool) -> None:
        """`in_use`: the pool still has pods, or work left from them."""
        context, name = self._context, pool.owner.name
        now = context.clock()
        status = self._status(pool, report, now)
        if status != pool.status:
            context.background.start("status", name, partial(self._write_status, pool, status), rest=STATUS_REST)
        held = names.FINALIZER in pool.finalizers
        if pool.draining(now):
            if held and not in_use:
                others = [finalizer for finalizer in pool.finalizers if finalizer != names.FINALIZER]
                context.background.start("finalizer", name, partial(self._set_finalizers, pool, others))
        elif not held:
            context.background.start(
                "finalizer", name, partial(self._set_finalizers, pool, [*pool.finalizers, names.FINALIZER])
            )
        elif now - self._protected.get(pool.owner.uid, 0) > BUDGET_REST:
            context.background.start("budget", name, partial(self._protect, pool))

    def forget(self, pool: PoolObject) -> None:
        self._protected.pop(pool.owner.uid, None)

    async def _protect(self, pool: PoolObject) -> None:
        await self._context.cluster.apply(BUDGETS, disruption_budget(pool.owner))
        self._protected[pool.owner.uid] = self._context.clock()

    async def _set_finalizers(self, pool: PoolObject, finalizers: list[str]) -> None:
        metadata = {"finalizers": finalizers, "resourceVersion": pool.version}
        await self._context.store.pools.patch(pool.owner.name, {"metadata": metadata})

    async def _write_status(self, pool: PoolObject, status: PoolStatus) -> None:
        await self._context.store.pools.patch(pool.owner.name, {"status": status.to_json()}, "status")
        before = {(old.type, old.reason) for old in pool.status.conditions} if pool.status else set()
        ready = status.conditions[0]
        if (ready.type, ready.reason) not in before and ready.reason != Reason.CONNECTING:
            cause = Cause(Reason(ready.reason), ready.message)  # type: ignore[call-arg]
            self._context.events.emit(pool.owner.reference(), cause, warning=cause.reason not in _CALM)
        for new in status.conditions:
            if new.reason == Reason.MACHINES_EXPOSED and (new.type, new.reason) not in before:
                cause = Cause(Reason.MACHINES_EXPOSED, new.message)
                self._context.events.emit(pool.owner.reference(), cause, warning=True)
        for warning in status.warnings:
            if pool.status is None or warning not in pool.status.warnings:
                cause = Cause(Reason(warning.reason), warning.message)  # type: ignore[call-arg]
                self._context.events.emit(pool.owner.reference(), cause, warning=True)

    def _status(self, pool: PoolObject, report: PoolReport | None, now: float) -> PoolStatus:
        previous = pool.status.conditions if pool.status else []
        make = partial(condition, previous=previous, now=now, generation=pool.generation)
        if pool.spec is None or report is None:
            assert pool.invalid is not None
            return PoolStatus(observed_generation=pool.generation, conditions=[make("Ready", False, pool.invalid)])
        github = pool.spec.github
        source = self._context.sources[github.target]
        broken_link = source.blocker(github) or source.polling_problem(github)
        problem = report.problem or broken_link
        connected = Cause(Reason.CONNECTED, f"Watching {github.target.scope} for jobs.")
        ready = Cause(Reason.READY, f"Serves runs-on: {', '.join(pool.spec.own_labels(pool.owner.name))}.")
        exposure = self._context.exposure.describe(pool)
        network = self._context.network.describe(pool.owner.name, pool.spec, previous)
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
                for cause in self.warnings.get(pool.owner.name, ())
            ],
            conditions=[
                make("Ready", problem is None, problem or ready),
                make("GitHubConnected", broken_link is None, broken_link or connected),
                make(
                    "JobsWaiting", report.waiting is not None, report.waiting or Cause(Reason.NO_JOBS, "No job waits.")
                ),
                make("Exposed", exposure.reason is not Reason.NOT_EXPOSED, exposure),
                *([isolated] if isolated else []),
            ],
        )
