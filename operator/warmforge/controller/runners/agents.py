"""Answers the calls of a pod's agent. Each finds the pod, takes its lock, and passes it to the part in charge."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from structlog.contextvars import bound_contextvars

from warmforge.controller.runners.admission import JobAdmission
from warmforge.controller.runners.holds import DebugHolds
from warmforge.controller.runners.job_containers import JobContainers
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.locks import PodLocks
from warmforge.controller.runners.network import NetworkFindings
from warmforge.controller.runners.prefetch import ImagePrefetch
from warmforge.controller.runners.registration import Registrar
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.model import State
from warmforge.protocol.messages import (
    ContainerAnswer,
    ContainerRequest,
    Heartbeat,
    Hold,
    HoldRequest,
    Instruction,
    JobReport,
    RegisterRequest,
    Registration,
    Verdict,
)
from warmforge.server.agents import Dismissed
from warmforge.server.authentication import PodIdentity

IDLE_HEARTBEAT = 3.0
BUSY_HEARTBEAT = 60.0


class AgentCalls:
    def __init__(
        self,
        *,
        pods: Collection[RunnerPod],
        locks: PodLocks,
        lifecycle: Lifecycle,
        registrar: Registrar,
        admission: JobAdmission,
        containers: JobContainers,
        prefetch: ImagePrefetch,
        holds: DebugHolds,
        network: NetworkFindings,
        wake_loop: Callable[[], None],
    ) -> None:
        self._pods, self._locks, self._lifecycle, self._registrar = pods, locks, lifecycle, registrar
        self._admission, self._holds, self._network, self._wake_loop = admission, holds, network, wake_loop
        self._containers, self._prefetch = containers, prefetch

    async def register(self, identity: PodIdentity, request: RegisterRequest) -> Registration:
        async with self._locked(identity) as pod:
            return await self._registrar.register(pod, request.gpus)

    async def job_started(self, identity: PodIdentity, report: JobReport) -> Verdict:
        async with self._locked(identity) as pod:
            verdict = pod.verdict or await self._admission.admit(pod, report)
            return verdict.model_copy(update={"grant": self._admission.grant_for(await self._find(identity))})

    async def container(self, identity: PodIdentity, request: ContainerRequest) -> ContainerAnswer:
        async with self._locked(identity) as pod:
            answer = await self._containers.answer(pod, request)
            grant = self._admission.grant_for(await self._find(identity)) if answer.access else None
            return answer.model_copy(update={"grant": grant})

    async def heartbeat(self, identity: PodIdentity, beat: Heartbeat) -> Instruction:
        async with self._locked(identity) as pod:
            self._network.note(pod, beat.network_open)
            if patch := self._lifecycle.heartbeat(pod, beat):
                updated = await self._pods.patch(identity.name, patch)
                if updated is None:
                    raise Dismissed("This pod is gone.")
                pod = updated
            if pod.runner.state is State.BUSY:
                return Instruction(next_seconds=BUSY_HEARTBEAT, grant=self._admission.grant_for(pod))
            await self._prefetch.note_heartbeat(pod)
            retiring = pod.runner.state is State.RETIRING
            if retiring and beat.confirms_idle:
                self._wake_loop()  # the pod can be removed now
            return Instruction(next_seconds=IDLE_HEARTBEAT, deregistered=retiring)

    async def hold(self, identity: PodIdentity, _: HoldRequest) -> Hold:
        async with self._locked(identity) as pod:
            return Hold(seconds=await self._holds.seconds_to_hold(pod))

    @asynccontextmanager
    async def _locked(self, identity: PodIdentity) -> AsyncIterator[RunnerPod]:
        async with self._locks[identity.name]:
            pod = await self._find(identity)
            with bound_contextvars(**pod.log_fields):
                yield pod

    async def _find(self, identity: PodIdentity) -> RunnerPod:
        pod = self._pods.get(identity.name)
        if pod is None or pod.runner.node is None:  # the pod's agent is running, so the watch is behind
            pod = await self._pods.refresh(identity.name)
        if pod is None or pod.uid != identity.uid:
            raise Dismissed("This is not a runner pod.")
        return pod
