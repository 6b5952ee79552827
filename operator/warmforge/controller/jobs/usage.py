"""Keeps the usage totals. They live in memory, and each save writes all of them, so a failed save loses nothing."""

import asyncio
import math
from collections.abc import Callable

import structlog

from warmforge.api import usage
from warmforge.api.usage import Ledger, Month, UnknownFormat, month_of
from warmforge.api.values import Json
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import CONFIG_MAPS
from warmforge.controller.background import Background
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.model import State
from warmforge.policy.spending import PodTime, count

COUNT_INTERVAL = 1
SAVE_INTERVAL = 30
ARCHIVE_AFTER = 10 * 86400  # longer than any pod lives

log = structlog.get_logger(__name__)


def time_on_node(pod: RunnerPod, now: float) -> PodTime | None:
    """The pod's time on a node so far. None until it has a node."""
    runner = pod.runner
    if runner.scheduled_at is None:
        return None
    return PodTime(
        pod=runner.name,
        pool=runner.pool,
        since=runner.scheduled_at,
        until=min(now, runner.ended_at or math.inf),
        gpus=pod.gpu_count,
        price_per_hour=pod.price_per_hour or 0,
        busy_since=runner.state_since if runner.state is State.BUSY else None,
        repository=runner.repository,
    )


class UsageTracker:
    def __init__(
        self, cluster: Cluster, pods: Collection[RunnerPod], background: Background, clock: Callable[[], float]
    ) -> None:
        self._cluster, self._pods, self._background, self._clock = cluster, pods, background, clock
        self._counted_at = self._saved_at = 0.0
        self._ledger, self._saved = Ledger(), Ledger().dump()
        self._may_save = True
        self._saving = asyncio.Lock()

    async def load(self) -> None:
        if stored := await self._cluster.get(CONFIG_MAPS, usage.LEDGER):
            try:
                self._ledger = Ledger.load(stored.get("data", {}).get(usage.KEY, ""))
            except UnknownFormat as error:
                self._may_save = False
                log.error(f"ConfigMap {usage.LEDGER} is left alone, and usage is not saved", problem=str(error))
        self._ledger.meters = {name: meter for name, meter in self._ledger.meters.items() if self._pods.get(name)}

    def this_month(self, now: float) -> Month:
        return self._ledger.months.get(month_of(now), {})

    def update(self) -> None:
        """Counts every pod's time, and starts a save, each if it is due."""
        now = self._clock()
        if abs(now - self._counted_at) >= COUNT_INTERVAL:  # abs, because the clock can jump backwards
            self._counted_at = now
            for pod in self._pods:
                self.count(pod)
        if abs(now - self._saved_at) >= SAVE_INTERVAL:
            self._saved_at = now
            self._background.start("usage", now, self.save)

    def count(self, pod: RunnerPod) -> None:
        if pod_time := time_on_node(pod, self._clock()):
            count(self._ledger, pod_time)

    def pod_gone(self, pod: RunnerPod) -> None:
        self.count(pod)
        self._ledger.meters.pop(pod.runner.name, None)

    async def save(self) -> None:
        """A failure costs nothing unless the operator also dies before the next save."""
        try:
            async with self._saving:
                if self._may_save:
                    await self._archive(self._clock())
                    if (text := self._ledger.dump()) != self._saved:
                        await self._cluster.apply(CONFIG_MAPS, _config_map(usage.LEDGER, text))
                        self._saved = text
        except ClusterError as error:
            log.warning("cannot save the usage totals", error=str(error))

    async def _archive(self, now: float) -> None:
        """Moves each month that no pod can add to any more into a ConfigMap of its own."""
        oldest_open = month_of(min([now, *(meter.until for meter in self._ledger.meters.values())]) - ARCHIVE_AFTER)
        for month in [month for month in self._ledger.months if month < oldest_open]:
            closed = Ledger({month: self._ledger.months[month]})
            await self._cluster.apply(CONFIG_MAPS, _config_map(f"{usage.LEDGER}-{month}", closed.dump()))
            del self._ledger.months[month]


def _config_map(name: str, text: str) -> Json:
    metadata = {"name": name, "labels": {usage.LABEL: "true", "app.kubernetes.io/managed-by": "warmforge"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {usage.KEY: text}}
