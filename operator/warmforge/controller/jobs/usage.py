"""Keeps the usage totals. They live in memory, so a failed save loses nothing.

The whole ledger is saved twice a minute. A pod that ends cannot wait for that, so it goes into a small journal, which
holds what the ended pods have added since. Either write has a pod's meter together with its time.
"""

import asyncio
from collections import defaultdict

import structlog

from warmforge.api import usage
from warmforge.api.usage import Journal, Ledger, Month, UnknownFormat, fingerprint, month_of
from warmforge.api.values import Json
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import CONFIG_MAPS
from warmforge.controller.background import Background
from warmforge.controller.jobs.timing import PodTimer, SteadyClock
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.policy.spending import PodTime, count

COUNT_INTERVAL = 1
SAVE_INTERVAL = 30
ARCHIVE_AFTER = 10 * 86400  # longer than any pod lives

log = structlog.get_logger(__name__)


class UsageTracker:
    def __init__(
        self, cluster: Cluster, pods: Collection[RunnerPod], background: Background, clock: SteadyClock
    ) -> None:
        self._cluster, self._pods, self._background, self._clock = cluster, pods, background, clock
        self.timer = PodTimer(clock)
        self.job_seconds: dict[str, float] = {}  # by pod: for how long it has had a job, at the last count
        self._counted_at = self._saved_at = float("-inf")  # monotonic
        self._ledger = Ledger()
        self._whole_months: set[str] = set()  # the ledger's months of which no part is only in an archive
        self._unsaved = defaultdict[str, Ledger](Ledger)  # by pod: what it has added since the ledger was saved
        self._ended: set[str] = set()  # the pods that belong in the journal
        self._stored: str | None = None  # the saved ledger's fingerprint; None if no journal can build on it
        self._journal_is_due = False
        self._may_save = True
        self._saving = asyncio.Lock()
        clock.on_jump.append(self._shift_meters)

    async def load(self) -> None:
        if stored := await self._cluster.get(CONFIG_MAPS, usage.LEDGER):
            text, journal = usage.text_of(stored), await self._cluster.get(CONFIG_MAPS, usage.JOURNAL)
            try:
                self._ledger = Ledger.load(text)
                self._whole_months = set(self._ledger.months)
                if journal:
                    Journal.load(usage.text_of(journal)).add_to(self._ledger, text)
            except UnknownFormat as error:
                self._may_save = False
                log.error(f"ConfigMap {usage.LEDGER} is left alone, and usage is not saved", problem=str(error))
        now = self._clock()
        self._ledger.meters = {name: meter for name, meter in self._ledger.meters.items() if self._pods.get(name)}
        for meter in self._ledger.meters.values():
            meter.until = min(meter.until, now)  # or a clock that was set back would stop the count

    def this_month(self) -> Month:
        return self._ledger.months.get(month_of(self._clock()), {})

    def update(self) -> None:
        """Counts every pod's time, and starts a save, each if it is due."""
        now = self._clock.monotonic()
        if now - self._counted_at >= COUNT_INTERVAL:
            self._counted_at = now
            self.job_seconds = {pod.runner.name: spent.job_seconds for pod in self._pods if (spent := self._count(pod))}
            self.timer.note_all_seen()
        if now - self._saved_at >= SAVE_INTERVAL:
            self._saved_at = now
            self._background.start("usage", now, self._save_in_turn)

    def count(self, pod: RunnerPod) -> None:
        """For a pod that is ending. The next `save` stores its time."""
        if self._count(pod):
            self._ended.add(pod.runner.name)
            self._journal_is_due = True

    def pod_gone(self, pod: RunnerPod) -> None:
        if self._count(pod) and pod.runner.name in self._unsaved:
            self._ended.add(pod.runner.name)
            self._journal_is_due = True
        self._ledger.meters.pop(pod.runner.name, None)

    async def save(self) -> None:
        """Stores the time of the pods that have ended. Pods that end together share one write."""
        while self._journal_is_due and await self._save_in_turn(whole=False):
            pass

    def _count(self, pod: RunnerPod) -> PodTime | None:
        pod_time = self.timer.time_on_node(pod)
        if pod_time and (added := count(self._ledger, pod_time)).months:
            self._unsaved[pod.runner.name].add(added)
        return pod_time

    def _shift_meters(self, jump: float) -> None:
        for meter in self._ledger.meters.values():
            meter.until += jump
        self._stored, self._saved_at = None, float("-inf")  # a restart would take the jump for time that has passed

    async def _save_in_turn(self, *, whole: bool = True) -> bool:
        """Whether it saved. A failure costs nothing unless the operator also dies before the next save."""
        async with self._saving:
            if not (self._may_save and (whole or self._journal_is_due)):
                return False
            try:
                await (self._save_ledger() if whole or not self._stored else self._save_journal(self._stored))
            except (ClusterError, UnknownFormat) as error:
                self._journal_is_due = True
                log.warning("cannot save the usage totals", error=str(error))
                return False
            return True

    async def _save_journal(self, follows: str) -> None:
        added = Ledger(meters={pod: self._ledger.meters[pod] for pod in self._ended if pod in self._ledger.meters})
        for pod in self._ended & self._unsaved.keys():
            added.add(self._unsaved[pod])
        self._journal_is_due = False
        await self._cluster.apply(CONFIG_MAPS, _config_map(usage.JOURNAL, Journal(follows, added).dump()))

    async def _save_ledger(self) -> None:
        await self._reopen_months()
        await self._archive()
        text, before = self._ledger.dump(), self._stored
        self._stored, self._journal_is_due = None, False  # a write that fails may have been stored all the same
        self._unsaved.clear()
        self._ended.clear()
        if before is None and self._ledger == Ledger():
            return
        if fingerprint(text) != before:
            await self._cluster.apply(CONFIG_MAPS, _config_map(usage.LEDGER, text))
        self._stored = fingerprint(text)

    async def _reopen_months(self) -> None:
        """Takes back a month that was archived too early, because the cluster's clocks were ahead."""
        for month in {month_of(self._clock()), *self._ledger.months} - self._whole_months:
            if archived := await self._cluster.get(CONFIG_MAPS, f"{usage.LEDGER}-{month}"):
                self._ledger.add(Ledger.load(usage.text_of(archived)))
            self._whole_months.add(month)

    async def _archive(self) -> None:
        """Moves each month that no pod can add to any more into a ConfigMap of its own."""
        now = self._clock()
        oldest_open = month_of(min([now, *(meter.until for meter in self._ledger.meters.values())]) - ARCHIVE_AFTER)
        for month in [month for month in self._ledger.months if month < oldest_open]:
            closed = Ledger({month: self._ledger.months[month]})
            try:
                await self._cluster.apply(CONFIG_MAPS, _config_map(f"{usage.LEDGER}-{month}", closed.dump()))
            except ClusterError as error:
                log.warning("cannot archive a month's usage, so it stays in the ledger", month=month, error=str(error))
                return
            del self._ledger.months[month]
            self._whole_months.discard(month)


def _config_map(name: str, text: str) -> Json:
    # The label marks totals. The journal is not that, and means nothing without its ledger.
    labels = {"app.kubernetes.io/managed-by": "warmforge"} | ({} if name == usage.JOURNAL else {usage.LABEL: "true"})
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {usage.KEY: text}}
