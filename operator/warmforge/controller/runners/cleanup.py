"""What remains to do when a pod ends, whoever ended it: update its RunnerJob and its volume, and deregister it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from warmforge.api import names
from warmforge.api.reasons import Cause
from warmforge.api.values import precise_timestamp
from warmforge.controller.background import Background
from warmforge.controller.jobs.records import Records
from warmforge.controller.jobs.usage import UsageTracker
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.metrics import count_lookups
from warmforge.model import State
from warmforge.telemetry.metrics import OperatorMetrics


class PodCleanup:
    def __init__(
        self,
        *,
        store: ClusterStore,
        links: GitHubLinks,
        lifecycle: Lifecycle,
        records: Records,
        usage: UsageTracker,
        exposure: Exposure,
        background: Background,
        metrics: OperatorMetrics,
        wake_loop: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._store, self._links, self._lifecycle, self._records = store, links, lifecycle, records
        self._usage, self._exposure, self._background, self._metrics = usage, exposure, background, metrics
        self._wake_loop, self._clock = wake_loop, clock
        self._interruptions: dict[str, Cause | None] = {}
        self._saved: dict[str, bool] = {}  # by pod: whether the saved results included the agent's final report
        self._gone: dict[str, RunnerPod] = {}  # deleted, and not yet cleaned up after

    def pod_changed(self, pod: RunnerPod) -> None:
        # Keep the first cause seen: a deleted pod later looks like one that simply exited.
        if pod.interruption:
            self._interruptions.setdefault(pod.runner.name, pod.interruption)

    def pod_gone(self, pod: RunnerPod) -> None:
        self._gone[pod.runner.name] = pod

    def pools_with_work(self) -> set[str]:
        return {pod.runner.pool for pod in self._gone.values()}

    def start_due_work(self) -> None:
        for name, pod in self._gone.items():
            self._background.start("cleanup", name, partial(self._clean_up_after, pod), log_fields=pod.log_fields)

    async def save_results(self, pod: RunnerPod) -> None:
        """Saves what would be lost with the pod. A second call does so again only if the final report is new."""
        runner, report = pod.runner, pod.final_report
        await self._exposure.catch_up(pod)
        if self._saved.get(runner.name) in (True, report is not None):
            return
        pod = replace(pod, interruption=self._interruptions.setdefault(runner.name, pod.interruption or pod.suspicion))
        if runner.state is State.BUSY or runner.had_job or self._links.job_of(pod):
            await self._records.note_end(self._usage.timer.with_true_end(pod, self._clock()))
        if runner.volume and report and report.stored_bytes is not None:
            last_use = {names.STORED_BYTES: str(report.stored_bytes), names.LAST_USED: precise_timestamp(self._clock())}
            await self._store.volumes.patch(runner.volume, {"metadata": {"annotations": last_use}})
        if runner.node is not None:
            if self._store.pods.get(runner.name):  # a deleted pod was counted when it went, and has no meter any more
                self._usage.count(pod)
            await self._usage.save()
        if report:
            count_lookups(self._metrics, runner.pool, report)
        self._saved[runner.name] = report is not None

    async def _clean_up_after(self, pod: RunnerPod) -> None:
        name = pod.runner.name
        await self.save_results(pod)
        finished_job = self._links.job_of(pod) is not None and self._interruptions.get(name) is None
        runner_id = self._lifecycle.take_leftover_runner(pod, finished_job=finished_job)
        try:
            if runner_id is not None:
                await self._links.deregister(pod, runner_id)  # tried once; after a failure the sweep removes it
        finally:
            del self._gone[name], self._saved[name], self._interruptions[name]
            self._wake_loop()
