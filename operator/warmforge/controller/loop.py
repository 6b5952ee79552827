"""One round of the operator: take a snapshot, plan, act and report. A round follows every change, and every second."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from warmforge.clock import Clock
from warmforge.controller.jobs.records import Records
from warmforge.controller.jobs.usage import UsageTracker
from warmforge.controller.runners.actions import ActionExecutor
from warmforge.controller.runners.cleanup import PodCleanup
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.snapshots import Snapshots
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.decisions import DecisionLog
from warmforge.controller.status.pools import PoolReconciler
from warmforge.controller.status.queue import QueuePublisher
from warmforge.planning.plan import plan

TICK = 1.0  # the longest wait between rounds, so that deadlines are noticed
MAX_PLANNING_SHARE = 0.25  # of the time, however fast changes come
BACKLOG_INTERVAL = 0.5  # between rounds while many pods wait to be created; each new pod would otherwise cause a round


@dataclass(frozen=True, kw_only=True)
class Loop:
    store: ClusterStore
    links: GitHubLinks
    usage: UsageTracker
    snapshots: Snapshots
    lifecycle: Lifecycle
    decisions: DecisionLog
    executor: ActionExecutor
    cleanup: PodCleanup
    records: Records
    housekeeping: Sequence[Callable[[], None]]  # each starts the background work that is due, and returns at once
    queue_publisher: QueuePublisher
    pool_reconciler: PoolReconciler
    clock: Clock

    async def run(self, changed: asyncio.Event) -> NoReturn:
        while True:
            changed.clear()
            began = self.clock.monotonic()
            self.run_round()
            if (took := self.clock.monotonic() - began) > 0.002:
                await self.clock.sleep(self._interval(took) - took)
            with suppress(TimeoutError):
                async with self.clock.timeout(TICK):
                    await changed.wait()

    def _interval(self, took: float) -> float:
        """The least time from the start of a round to that of the next."""
        usual = took / MAX_PLANNING_SHARE
        return max(usual, BACKLOG_INTERVAL) if self.executor.has_backlog() else usual

    def run_round(self) -> None:
        """Waits for nothing."""
        self.links.connect()
        self.usage.update()
        snapshot = self.executor.with_unconfirmed(self.snapshots.take())
        planned = plan(snapshot, self.lifecycle.histories)
        self.decisions.planned(planned)

        self.executor.apply(planned.actions)

        self.cleanup.start_due_work()
        for start_due_work in self.housekeeping:
            start_due_work()
        self.queue_publisher.publish(snapshot, planned.admission)
        cleaning_up = self.cleanup.pools_with_work()
        in_use = {runner.pool for runner in snapshot.runners} | cleaning_up | self.records.start_due_work(cleaning_up)
        self.pool_reconciler.reconcile(list(self.store.pools), snapshot.pools, planned.reports, in_use)
