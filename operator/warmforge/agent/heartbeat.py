"""Tells the operator whether the runner has a job, so that the operator never removes a busy runner's pod."""

import asyncio
import contextlib

import structlog

from warmforge.agent.client import OperatorClient, OperatorRefused
from warmforge.agent.job import PodJob
from warmforge.clock import Clock
from warmforge.protocol.messages import HEARTBEAT_PATH, Heartbeat, Instruction

_MIN_INTERVAL_SECONDS = 0.05

log = structlog.get_logger(__name__)


async def send_heartbeats(job: PodJob, operator: OperatorClient, late_job_seconds: float, clock: Clock) -> None:
    waited_for_late_job = False
    sent = Heartbeat(has_job=False)

    def current() -> Heartbeat:
        nonlocal sent
        job.look_for_worker()
        job.network.changed.clear()
        has_job = job.taken.is_set()
        sent = Heartbeat(
            has_job=has_job,
            confirms_idle=waited_for_late_job and not has_job,
            network_open=job.network.is_open,
            connection=job.runner_connection(),
        )
        return sent

    await job.registered.wait()
    while True:
        grant_counts = not job.awaits_container
        try:
            instruction = await operator.call(HEARTBEAT_PATH, current, Instruction)
        except OperatorRefused as refusal:
            log.info("the operator wants no more heartbeats", reason=str(refusal))
            return
        await job.accept_grant(instruction.grant if grant_counts else None)
        pause = max(instruction.next_seconds, _MIN_INTERVAL_SECONDS)
        if sent.has_job:
            # A new network finding is sent at once, because a short job may end before the next regular heartbeat.
            await _wait_at_most(pause, job.network.changed, clock)
            continue
        if instruction.deregistered and not waited_for_late_job:
            pause = late_job_seconds  # GitHub may have sent a job just before it removed the runner
        await _wait_at_most(pause, job.taken, clock)
        waited_for_late_job = instruction.deregistered


async def _wait_at_most(seconds: float, event: asyncio.Event, clock: Clock) -> None:
    with contextlib.suppress(TimeoutError):
        async with clock.timeout(seconds):
            await event.wait()
