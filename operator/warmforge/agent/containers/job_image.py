"""The agent's part in a container pool: it asks the operator for the job's image, and passes failures on to it.

Job code can call these routes too. So only the first image is ever asked for, and only the first failure is sent.
"""

import asyncio
import contextlib

from warmforge.agent.client import OperatorRefused
from warmforge.agent.job import PodJob
from warmforge.agent.state import StateFolder
from warmforge.clock import Clock
from warmforge.protocol.messages import CONTAINER_PATH, ContainerAnswer, ContainerFailure, ContainerRequest

_REQUEST = "container-request.json"
_ANSWER_SECONDS = 30  # after this, the hook says that it is waiting, and asks again
_REPORT_SECONDS = 8


class JobImage:
    def __init__(self, job: PodJob, state: StateFolder, clock: Clock) -> None:
        self._job, self._state, self._clock = job, state, clock
        self._request = state.load(_REQUEST, ContainerRequest)
        self._requested = asyncio.Event()
        self._failure: ContainerFailure | None = None
        self._failed, self._failure_sent = asyncio.Event(), asyncio.Event()

    async def answer_hook(self, request: ContainerRequest) -> tuple[int, str]:
        """200 once the container runs, 403 if it never will, and 503 while the hook should ask again."""
        if not self._job.reported.is_set():
            return 403, "The job's container cannot start, because the job was never reported. Run the job again."
        if self._request is None:
            self._request = request
            with contextlib.suppress(OSError):  # the operator too accepts only one image
                self._state.save(_REQUEST, request)
        self._requested.set()
        try:
            async with self._clock.timeout(_ANSWER_SECONDS):
                await self._job.container_decided.wait()
        except TimeoutError:
            return 503, f"Still waiting for {'the node to pull the image' if self._job.verdict else 'the operator'}."
        answer = self._job.container
        assert answer is not None
        if answer.failure:
            return 403, answer.failure.message
        if not answer.digest:
            return 200, f"The container runs {answer.image}. The node reports no digest, so the job has no cache."
        return 200, f"The container runs {answer.image}, with the digest {answer.digest}."

    async def obtain(self) -> None:
        await self._requested.wait()
        await self._job.decided.wait()
        request, verdict = self._request, self._job.verdict
        assert request is not None
        assert verdict is not None
        if self._job.container is not None:
            return
        try:
            if verdict.refused:
                raise OperatorRefused(verdict.explanation)
            answer = await self._job.operator.call(CONTAINER_PATH, lambda: request, ContainerAnswer)
        except OperatorRefused as refusal:
            message = f"The operator did not start the job's container: {refusal}"[:4096]
            answer = ContainerAnswer(failure=ContainerFailure(reason="ContainerFailed", message=message))
        await self._job.accept_container(answer)

    async def note_failure(self, failure: ContainerFailure | None) -> None:
        """Waits a while for the operator to have it, because the pod may end soon."""
        if failure is None:
            return
        self._failure = self._failure or failure
        self._failed.set()
        with contextlib.suppress(TimeoutError):
            async with self._clock.timeout(_REPORT_SECONDS):
                await self._failure_sent.wait()

    async def send_failure(self) -> None:
        await self._failed.wait()
        request = ContainerRequest(failure=self._failure)
        with contextlib.suppress(OperatorRefused):
            await self._job.operator.call(CONTAINER_PATH, lambda: request, ContainerAnswer)
        self._failure_sent.set()
