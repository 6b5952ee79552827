"""Keeps the job's container up after its job, for as long as the operator says."""

import asyncio
import contextlib
import time

from warmforge.agent.client import OperatorRefused
from warmforge.agent.job import PodJob
from warmforge.protocol.messages import HOLD_PATH, Hold, HoldRequest

_ANSWER_SECONDS = 10  # the GPU is held meanwhile, so an operator that is away means no hold
_ASK_EVERY_SECONDS = 3


async def wait_out_hold(job: PodJob) -> None:
    job.look_for_worker()
    until = 0.0
    while job.taken.is_set():
        with contextlib.suppress(TimeoutError, OperatorRefused):
            hold = await asyncio.wait_for(job.operator.call(HOLD_PATH, HoldRequest, Hold), _ANSWER_SECONDS)
            until = time.monotonic() + hold.seconds
        if until <= time.monotonic():
            return
        job.stop_writing()
        await asyncio.sleep(min(until - time.monotonic(), _ASK_EVERY_SECONDS))
