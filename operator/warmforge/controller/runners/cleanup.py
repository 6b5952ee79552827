"""What remains to do when a pod ends, whoever ended it: its record, its volume's warmth and its registration."""

from dataclasses import replace
from functools import partial

from warmforge.api import names
from warmforge.api.reasons import Cause
from warmforge.api.values import Json, precise_timestamp
from warmforge.controller.context import Context
from warmforge.controller.jobs.records import Records
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.status.metrics import count_lookups
from warmforge.model import State


class Endings:
    def __init__(self, context: Context, records: Records) -> None:
        self._context, self._records = context, records
        self._interruptions: dict[str, Cause | None] = {}
        self._settled: dict[str, bool] = {}  # by pod: whether that included the agent's final report
        self._gone: dict[str, RunnerPod] = {}
        context.store.pods.on_change = self._note_interruption
        context.store.pods.on_gone = self._note_gone

    def pools_with_work(self) -> set[str]:
        return {pod.runner.pool for pod in self._gone.values()}

    def tend(self) -> None:
        for name, pod in self._gone.items():
            self._context.background.start("ending", name, partial(self._bury, pod))

    async def settle(self, pod: RunnerPod) -> None:
        """Saves what would be lost with the pod."""
        context, runner = self._context, pod.runner
        await context.exposure.catch_up(pod)
        reported = pod.final_report is not None
        if self._settled.get(runner.name) in (True, reported):
            return
        pod = replace(pod, interruption=self._interruptions.setdefault(runner.name, pod.interruption or pod.suspicion))
        if runner.state is State.BUSY or runner.had_job or context.job_of(pod):
            await self._records.note_end(pod)
        if runner.volume and pod.final_report and pod.final_report.stored_bytes is not None:
            warmth: Json = {
                names.STORED_BYTES: str(pod.final_report.stored_bytes),
                names.LAST_USED: precise_timestamp(context.clock()),
            }
            await context.store.volumes.patch(runner.volume, {"metadata": {"annotations": warmth}})
        if runner.node is not None:
            if context.store.pods.get(runner.name):  # one that is gone was counted then, and has no meter
                context.usage.count(pod, context.clock())
            await context.usage.save(context.clock())
        if pod.final_report:
            count_lookups(context.metrics, runner.pool, pod.final_report)
        self._settled[runner.name] = reported

    def _note_interruption(self, pod: RunnerPod) -> None:
        # The first sign is the true one: a deleted pod later looks like one that simply exited.
        if pod.interruption:
            self._interruptions.setdefault(pod.runner.name, pod.interruption)

    def _note_gone(self, pod: RunnerPod) -> None:
        self._gone[pod.runner.name] = pod
        self._context.usage.count(pod, self._context.clock())
        self._context.usage.forget(pod)
        self._context.confirmed_idle.discard(pod.runner.name)

    async def _bury(self, pod: RunnerPod) -> None:
        context, name = self._context, pod.runner.name
        await self.settle(pod)
        job = context.job_of(pod)
        # GitHub itself removes a runner that finished its job. If this one try fails, the sweep takes over.
        finished = job is not None and self._interruptions.get(name) is None
        deregistered = pod.runner.state is State.RETIRING and name not in context.still_registered
        context.still_registered.discard(name)
        try:
            if pod.runner_id is not None and not deregistered and not finished:
                await context.deregister(pod, pod.runner_id)
        finally:
            del self._gone[name], self._settled[name], self._interruptions[name]
            context.changed.set()
