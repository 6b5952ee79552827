"""Keeps a pod after its job, for debugging. The hold's start and length are stored on the pod."""

from dataclasses import replace

from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import timestamp
from warmforge.controller.jobs.records import Records, reference
from warmforge.controller.jobs.timing import PodTimer
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.events import Events
from warmforge.server.agents import NotReadyYet


class DebugHolds:
    def __init__(
        self, store: ClusterStore, lifecycle: Lifecycle, records: Records, timer: PodTimer, events: Events
    ) -> None:
        self._store, self._lifecycle, self._records, self._events = store, lifecycle, records, events
        self._timer = timer

    async def seconds_to_hold(self, pod: RunnerPod) -> float:
        """Starts a hold if the pod should have one. The caller holds the pod's lock."""
        store, runner = self._store, pod.runner
        pool, cordoned = store.pools.get(runner.pool), bool(store.cordoned.get(runner.node or ""))
        if (remaining := self._lifecycle.remaining_hold(pod, pool, cordoned=cordoned)) is not None:
            return remaining
        assert pool is not None
        assert pool.spec is not None
        job = await self._records.conclusion_of(pod)
        if job is None:
            raise NotReadyYet("GitHub does not have the job's result yet.")
        hold = self._lifecycle.start_hold(pod, pool.spec, job.conclusion)
        if hold is None:
            return 0
        ended_at = self._timer.with_true_end(pod, hold.since).runner.ended_at or hold.since
        self._records.note_end(replace(pod, runner=replace(runner, ended_at=ended_at)))
        await self._records.wait_for_write(pod)
        await store.pods.patch(runner.name, hold.patch)
        if record := store.records.get(runner.name):
            until = timestamp(hold.since + hold.seconds)
            message = f"Keeping its pod until {until}. Enter it with: warmforge shell {job.url}"
            self._events.emit(reference(record), Cause(Reason.POD_HELD, message))
        return hold.seconds
