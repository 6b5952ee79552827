"""Tells the operator whether the runner has a job, so that it never removes a busy one."""

import asyncio
import contextlib

import structlog

from warmforge.agent.client import OperatorClient, OperatorRefused
from warmforge.agent.job import PodJob
from warmforge.protocol.messages import HEARTBEAT_PATH, Heartbeat, Instruction

_MIN_INTERVAL_SECONDS = 0.05

log = structlog.get_logger(__name__)


async def send_heartbeats(job: PodJob, operator: OperatorClient, late_job_seconds: float) -> None:
    waited_for_late_job = False
    sent = Heartbeat(has_job=False)

    def current() -> Heartbeat:
        nonlocal sent
        job.look_for_worker()
        job.network.changed.clear()
        has_job = job.taken.is_set()
        sent = Heartbeat(
            has_job=has_job, confirms_idle=waited_for_late_job and not has_job, network_open=job.network.is_open
        )
        return sent

    await job.registered.wait()
    while True:
        try:
            instruction = await operator.call(HEARTBEAT_PATH, current, Instruction)
        except OperatorRefused as refusal:
            log.info("the operator wants no more heartbeats", reason=str(refusal))
            return
        await job.accept_grant(instruction.grant)
        pause = max(instruction.next_seconds, _MIN_INTERVAL_SECONDS)
        if sent.has_job:
            with contextlib.suppress(TimeoutError):  # many a job ends before the next regular one
                await asyncio.wait_for(job.network.changed.wait(), pause)
            continue
        if instruction.deregistered and not waited_for_late_job:
            pause = late_job_seconds  # GitHub may have sent a job just before it removed the runner
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(job.taken.wait(), pause)
        waited_for_late_job = instruction.deregistered
