"""Keeps a pod after its job, for debugging. The hold's start and length stand on the pod."""

from dataclasses import replace

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import precise_timestamp, seconds, timestamp
from warmforge.controller.context import Context
from warmforge.controller.jobs.records import Records, reference
from warmforge.controller.state.pods import RunnerPod
from warmforge.server.agents import NotReadyYet


async def seconds_to_hold(context: Context, records: Records, pod: RunnerPod) -> float:
    """The caller holds the pod's lock."""
    pool, now = context.store.pools.get(pod.runner.pool), context.clock()
    if pool is None or pool.spec is None or pool.draining(now) or context.store.cordoned.get(pod.runner.node or ""):
        return 0
    if pod.runner.held_until is not None:
        return max(0, pod.runner.held_until - now)
    debug, asked = pool.spec.debug, pod.hold_seconds is not None
    length = seconds(debug.hold_for) if pod.hold_seconds is None else pod.hold_seconds
    if not length or (debug.hold == "Never" and not asked):
        return 0
    # A hold ends with the pod's removal, so it must not begin on the word of the job's container alone.
    job = await records.conclusion_of(pod)
    if job is None:
        raise NotReadyYet("GitHub does not have the job's result yet.")
    if not asked and debug.hold == "OnFailure" and job.conclusion not in ("failure", "timed_out"):
        return 0
    await records.note_end(replace(pod, runner=replace(pod.runner, ended_at=now)))
    annotations = {names.HELD_SINCE: precise_timestamp(now), names.HOLD_SECONDS: str(length)}
    await context.store.pods.patch(pod.runner.name, {"metadata": {"annotations": annotations}})
    if record := context.store.records.get(pod.runner.name):
        message = f"Keeping its pod until {timestamp(now + length)}. Enter it with: warmforge shell {job.url}"
        context.events.emit(reference(record), Cause(Reason.POD_HELD, message))
    return length
