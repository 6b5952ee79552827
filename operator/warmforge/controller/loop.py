"""The loop: take a snapshot, plan, act and report. It runs on every change, and once a second for deadlines."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.context import Context
from warmforge.controller.jobs.records import Records
from warmforge.controller.jobs.reruns import Reruns
from warmforge.controller.jobs.usage import SAVE_INTERVAL
from warmforge.controller.runners.actions import Actor
from warmforge.controller.runners.cleanup import Endings
from warmforge.controller.runners.sweep import Sweeper
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.status.pools import PoolKeeper
from warmforge.controller.status.queue import BoardKeeper
from warmforge.model import Pool, State
from warmforge.planning.deadlines import REGISTRATION_DEADLINE
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot
from warmforge.planning.unserved import UnservedJobs
from warmforge.planning.warnings import warnings_for

TICK = 1.0
CONNECT_DEADLINE = 90  # for a registered runner to show as online
REST_FACTOR = 3  # planning takes a quarter of the time at most, however fast changes come


class Loop:
    def __init__(self, context: Context, records: Records) -> None:
        self._context, self._records = context, records
        self._endings = Endings(context, records)
        self._actor = Actor(context, self._endings)
        self._keeper = PoolKeeper(context)
        self._sweeper = Sweeper(context)
        self._reruns = Reruns(context)
        self._unserved = UnservedJobs()
        self._board = BoardKeeper(context)
        self._counted_at = self._saved_at = 0.0
        self._faulty_since: dict[str, float] = {}
        self._generations: dict[str, int] = {}
        self._reviewed: dict[str, int] = {}
        self._draining_since: dict[str, float] = {}
        context.store.pools.on_change = self._pool_changed
        context.store.pools.on_gone = self._pool_gone

    async def run(self) -> NoReturn:
        context = self._context
        while True:
            context.changed.clear()
            began = time.monotonic()
            pools = list(context.store.pools)
            self.connect()
            self._count_usage()
            snapshot = context.snapshot = self._unserved.mark(self._snapshot(pools))
            planned = context.plan = plan(snapshot, context.histories)
            self._review(snapshot.pools)
            cost = time.monotonic() - began
            await self._actor.apply(planned.actions)

            self._endings.tend()
            context.exposure.tend(context.clock())
            self._sweeper.tend()
            self._reruns.tend()
            self._board.tend()
            ending = self._endings.pools_with_work()
            in_use = {pod.runner.pool for pod in context.store.pods} | ending | self._records.tend(ending)
            for pool in pools:
                self._keeper.keep(pool, planned.reports.get(pool.owner.name), pool.owner.name in in_use)

            if cost > 0.002:
                await asyncio.sleep(began + cost * (1 + REST_FACTOR) - time.monotonic())
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK):
                    await context.changed.wait()

    def connect(self) -> None:
        context = self._context
        links = [pool.spec.github for pool in context.store.pools if pool.spec]
        one_pod_per_link = {(pod.runner.pool, pod.target): pod for pod in context.store.pods}
        context.sources.configure(links, {context.target_of(pod) for pod in one_pod_per_link.values()})

    def _count_usage(self) -> None:
        context, now = self._context, self._context.clock()
        if abs(now - self._counted_at) >= TICK:
            self._counted_at = now
            for pod in context.store.pods:
                context.usage.count(pod, now)
        if abs(now - self._saved_at) >= SAVE_INTERVAL:
            self._saved_at = now
            context.background.start("usage", now, partial(context.usage.save, now))

    def _review(self, pools: Sequence[Pool]) -> None:
        if self._reviewed != self._generations:
            self._reviewed = dict(self._generations)
            self._keeper.warnings = {pool.name: list(warnings_for(pool, pools)) for pool in pools}

    def _snapshot(self, pools: list[PoolObject]) -> Snapshot:
        context, now = self._context, self._context.clock()
        pods = list(context.store.pods)
        faulty = (pod.runner.name for pod in pods if pod.runner.fault)
        self._faulty_since = {name: self._faulty_since.get(name, now) for name in faulty}
        return Snapshot(
            now=now,
            pools=[self._pool(pool, now) for pool in pools if pool.spec],
            queued=context.sources.queued(),
            runners=[pod.runner for pod in pods],
            volumes=list(context.store.volumes),
            assigned={pod.runner.name: job for pod in pods if pod.runner_id and (job := context.job_of(pod))},
            confirmed_idle=frozenset(context.confirmed_idle),
            unlisted=frozenset(
                pod.runner.name for pod in pods if pod.runner.state is State.IDLE and self._unlisted(pod)
            ),
            runs_with_losses=frozenset(self._reruns.runs_with_losses()),
            faulty_since=self._faulty_since,
            usage=context.usage.this_month(now),
            cordoned=frozenset(context.store.cordoned),
            exposed_volumes=frozenset(v.name for v in context.store.volumes if context.exposure.has_volume(v.name)),
        )

    def _unlisted(self, pod: RunnerPod) -> bool:
        source = self._context.source_of(pod)
        listed = source.registrations.get(pod.runner.name)
        had_time = (source.listed_at or 0) - pod.runner.state_since > CONNECT_DEADLINE
        return had_time and not (listed and listed.online)

    def _pool(self, pool: PoolObject, now: float) -> Pool:
        assert pool.spec is not None
        github, uid = pool.spec.github, pool.owner.uid
        source = self._context.sources[github.target]
        blocked = pool.invalid or source.blocker(github)
        if not blocked and names.FINALIZER not in pool.finalizers:  # without it, deleting the pool would end builds
            blocked = Cause(Reason.CONNECTING, "Setting the pool up.")
        if not pool.draining(now):
            self._draining_since.pop(uid, None)
        return Pool(
            name=pool.owner.name,
            spec=pool.spec,
            revision=self._context.revision(pool),
            blocked=blocked,
            may_register=source.registrations_within(REGISTRATION_DEADLINE * 0.9),
            queue_complete=source.complete(github),
            draining_since=self._draining_since.setdefault(uid, now) if pool.draining(now) else None,
        )

    def _pool_changed(self, pool: PoolObject) -> None:
        if self._generations.get(pool.owner.uid) != pool.generation:
            self._generations[pool.owner.uid] = pool.generation
            self._context.histories.pop(pool.owner.name, None)  # the edit may be the fix, so try at once

    def _pool_gone(self, pool: PoolObject) -> None:
        self._context.histories.pop(pool.owner.name, None)
        self._generations.pop(pool.owner.uid, None)
        self._draining_since.pop(pool.owner.uid, None)
        self._keeper.forget(pool)
