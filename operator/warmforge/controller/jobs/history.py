"""Adds each completed RunnerJob to the job history, once. Until then the RunnerJob itself keeps its figures."""

import asyncio

import structlog

from warmforge.api import history
from warmforge.api.history import FinishedJob, MonthHistory, month_number
from warmforge.api.usage import UnknownFormat, month_of
from warmforge.api.values import Json
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import CONFIG_MAPS
from warmforge.controller.background import Background
from warmforge.controller.jobs.timing import SteadyClock
from warmforge.controller.state.objects import JobRecord
from warmforge.controller.state.store import Collection

SAVE_INTERVAL = 300
SAVE_AT_ONCE = 500  # jobs that wait
RETRY_INTERVAL = 30
MAX_WAITING = 4000  # then the cluster is refusing the history, and RunnerJobs must not pile up for ever

log = structlog.get_logger(__name__)


class HistoryKeeper:
    def __init__(
        self, cluster: Cluster, records: Collection[JobRecord], background: Background, clock: SteadyClock
    ) -> None:
        self._cluster, self._records, self._background, self._clock = cluster, records, background, clock
        self._waiting: dict[str, FinishedJob] = {}  # oldest first
        self._settled: set[str] = set()
        self._tried_at = float("-inf")  # monotonic
        records.on_change.append(self._record_changed)
        records.on_gone.append(lambda record: self._settled.discard(record.name))

    def needs(self, record: JobRecord) -> bool:
        """Whether the RunnerJob is still the only stored copy of its figures."""
        return record.name in self._waiting

    def start_due_work(self) -> None:
        interval = RETRY_INTERVAL if len(self._waiting) >= SAVE_AT_ONCE else SAVE_INTERVAL
        if self._waiting and self._clock.monotonic() - self._tried_at >= interval:
            self._background.start("history", "save", self.save)

    async def save(self) -> None:
        self._tried_at = self._clock.monotonic()
        for month in sorted({job.month for job in self._waiting.values()}):
            jobs = [job for job in self._waiting.values() if job.month == month]
            try:
                await self._add(month, jobs)
            except UnknownFormat as error:
                log.error(f"ConfigMap {history.config_map_name(month)} is left alone", problem=str(error))
            except ClusterError as error:
                log.warning("cannot save the job history", month=month, error=str(error))
            else:
                self._settle([job.name for job in jobs])
        if given_up := list(self._waiting)[:-MAX_WAITING]:
            log.error("the job history cannot be saved, and its oldest unsaved jobs are dropped", jobs=len(given_up))
            self._settle(given_up)

    def _record_changed(self, record: JobRecord) -> None:
        if record.finished and record.name not in self._settled:
            self._waiting[record.name] = record.finished

    def _settle(self, names: list[str]) -> None:
        for name in names:
            del self._waiting[name]
        self._settled.update(name for name in names if self._records.get(name))

    async def _add(self, month: str, jobs: list[FinishedJob]) -> None:
        """Reads the month anew each time, and writes only over what it read, so no earlier attempt can be doubled."""
        name, this_month = history.config_map_name(month), month_of(self._clock())
        if month_number(this_month) - month_number(month) >= history.MONTHS:
            return
        stored = await self._cluster.get(CONFIG_MAPS, name)
        known = {record.name for record in self._records} | self._waiting.keys()
        if (packed := await asyncio.to_thread(_with_jobs, stored, month, jobs, known)) is None:
            return
        content: Json = {"binaryData": {history.KEY: packed}}
        if stored is None:
            labels = {history.LABEL: "true", "app.kubernetes.io/managed-by": "warmforge"}
            await self._cluster.create(CONFIG_MAPS, content | {"metadata": {"name": name, "labels": labels}})
            return
        content["metadata"] = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        if await self._cluster.patch(CONFIG_MAPS, name, content) is None:
            raise ClusterError(404, f"ConfigMap {name} was deleted meanwhile.")


def _with_jobs(stored: Json | None, month: str, jobs: list[FinishedJob], known: set[str]) -> str | None:
    """The month's new stored form, or None if it has all of the jobs."""
    figures = MonthHistory.load(stored) if stored else None
    if figures is None or figures.month != month:
        figures = MonthHistory(month)
    if all(job.name in figures.counted for job in jobs):
        return None
    figures.counted &= known
    for job in jobs:
        figures.add(job)
    return figures.pack()
