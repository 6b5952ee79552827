"""What remains to do when a pod ends, whoever ended it: update its RunnerJob and its volume, and deregister it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from warmforge.api.reasons import Cause
from warmforge.controller.background import Background
from warmforge.controller.jobs.record_writer import PATIENCE
from warmforge.controller.jobs.records import Records
from warmforge.controller.jobs.usage import UsageTracker
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.volumes import VolumeUpkeep
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.metrics import count_lookups
from warmforge.model import State
from warmforge.telemetry.metrics import OperatorMetrics

_SAVING_USAGE = "usage", "pod ended"


class PodCleanup:
    def __init__(
        self,
        *,
        store: ClusterStore,
        links: GitHubLinks,
        lifecycle: Lifecycle,
        records: Records,
        usage: UsageTracker,
        volumes: VolumeUpkeep,
        exposure: Exposure,
        background: Background,
        metrics: OperatorMetrics,
        wake_loop: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._store, self._links, self._lifecycle, self._records = store, links, lifecycle, records
        self._usage, self._exposure, self._background, self._metrics = usage, exposure, background, metrics
        self._volumes, self._wake_loop, self._clock = volumes, wake_loop, clock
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
        """Call before deleting the pod. Fails only if the pod has exposed a node or a volume, and that is not stored.

        The pod is the only lasting proof of an exposure. Everything else gets `PATIENCE` seconds, and is then kept in
        memory until the API server takes it.
        """
        await self._exposure.catch_up(pod)
        if self._note_results(pod):
            await asyncio.gather(
                self._records.wait_for_write(pod),
                self._volumes.wait_for_note(pod.runner.volume, PATIENCE),
                self._background.wait(*_SAVING_USAGE, PATIENCE),
            )

    def _note_results(self, pod: RunnerPod) -> bool:
        """Starts to save what would be lost with the pod. A second call does so only if the final report is new."""
        runner, report = pod.runner, pod.final_report
        if self._saved.get(runner.name) in (True, report is not None):
            return False
        pod = replace(pod, interruption=self._interruptions.setdefault(runner.name, pod.interruption or pod.suspicion))
        if runner.state is State.BUSY or runner.had_job or self._links.job_of(pod):
            self._records.note_end(self._usage.timer.with_true_end(pod, self._clock()))
        if runner.volume and report and report.stored_bytes is not None:
            self._volumes.note_use(runner.volume, report.stored_bytes, self._clock())
        if runner.node is not None:
            if self._store.pods.get(runner.name):  # a deleted pod was counted when it went, and has no meter any more
                self._usage.count(pod)
            self._background.start(*_SAVING_USAGE, self._usage.save)
        if report:
            count_lookups(self._metrics, runner.pool, report)
        self._saved[runner.name] = report is not None
        return True

    async def _clean_up_after(self, pod: RunnerPod) -> None:
        name = pod.runner.name
        self._note_results(pod)
        await self._exposure.catch_up(pod)
        finished_job = self._links.job_of(pod) is not None and self._interruptions.get(name) is None
        runner_id = self._lifecycle.take_leftover_runner(pod, finished_job=finished_job)
        try:
            if runner_id is not None:
                await self._links.deregister(pod, runner_id)  # tried once; after a failure the sweep removes it
        finally:
            del self._gone[name], self._saved[name], self._interruptions[name]
            self._wake_loop()
