"""Answers the agents: late registration, the start of a job, and heartbeats."""

import asyncio
import contextlib
import math
import re
import time

from warmforge.api import names
from warmforge.api.pool import PoolSpec, Trust
from warmforge.api.reasons import Cause
from warmforge.controller.context import Context
from warmforge.controller.jobs import records
from warmforge.controller.jobs.records import Records
from warmforge.controller.runners import holds, network
from warmforge.controller.runners.actions import set_state
from warmforge.controller.runners.grants import Grants
from warmforge.controller.runners.identity import Identifier
from warmforge.controller.runners.reservations import Turns
from warmforge.controller.state.pods import RunnerPod
from warmforge.github.errors import GitHubError
from warmforge.manifests.owner import Owner
from warmforge.model import State
from warmforge.policy import gpus, trust
from warmforge.protocol.messages import (
    GpuProbe,
    Grant,
    Heartbeat,
    Hold,
    HoldRequest,
    Instruction,
    JobReport,
    RegisterRequest,
    Registration,
    Verdict,
)
from warmforge.queue.connection import GitHubConnection
from warmforge.server.agents import Dismissed, NotReadyYet
from warmforge.server.authentication import PodIdentity

IDLE_HEARTBEAT = 3.0
BUSY_HEARTBEAT = 60.0
IDENTITY_DEADLINE = 45  # for GitHub's lists to catch up; inside the minute that the hook waits
IMAGE_ID_LOOKS, IMAGE_ID_PAUSE = 60, 0.025
PROVEN_AFTER = 30  # a runner that stays up this long shows that its pool works again
_UNKNOWN_POOL = Trust(events=[], allow_forks=False)


class Agents:
    def __init__(self, context: Context, job_records: Records, grants: Grants | None) -> None:
        self._context, self._records, self._grants = context, job_records, grants
        self._identifier = Identifier(context)
        self._shares = Turns(context)
        self._doubted_since: dict[str, float] = {}
        self._turns: dict[str, float] = {}  # by pod: when it may register

    async def register(self, identity: PodIdentity, request: RegisterRequest) -> Registration:
        context = self._context
        async with context.lock(identity.name):
            pod = await self._pod(identity)
            pool = context.store.pools.get(pod.runner.pool)
            if pod.runner.state not in (State.STARTING, State.IDLE) or pod.runner.deleted_at is not None:
                raise Dismissed("This pod has had its runner, or is being removed.")
            if pool is None or pool.spec is None or pool.draining(context.clock()):
                raise NotReadyYet("The pool takes no new runners.", after=5)
            if pod.runner.revision != context.revision(pool):
                raise NotReadyYet("The pool has changed, and this pod will be replaced.", after=5)
            checked = await self._check_gpus(pod, pool.owner, pool.spec, request.gpus)
            source = context.source_of(pod)
            self._await_turn(identity.name, source)
            await context.exposure.admit(pod)  # before the config leaves: a job may start while no operator runs
            try:
                runner = await self._shares.register(pod, pool.owner, pool.spec, source)
                notes = {
                    names.RUNNER_ID: str(runner.id),
                    names.GPUS: checked,
                    names.RESERVED_FOR: runner.reserved_for or None,
                }
                # The config leaves only once the pod is marked, so a pod that is `starting` can never have a job.
                marked = await set_state(context, pod, State.IDLE, notes)
            except GitHubError as error:
                source.check_soon()
                if not error.transient and pod.runner.state is State.STARTING:
                    await self._give_up(pod, error.cause)
                raise
            finally:
                self._shares.release(pod)
            if marked is None:
                await source.client.deregister(runner.id, runner.reserved_for)
                raise Dismissed("This pod is gone.")
            return Registration(jit_config=runner.config)

    async def job_started(self, identity: PodIdentity, report: JobReport) -> Verdict:
        async with self._context.lock(identity.name):
            pod = await self._pod(identity)
            verdict = pod.verdict or await self._admit(pod, report)
            return verdict.model_copy(update={"grant": self._grant(await self._pod(identity))})

    async def heartbeat(self, identity: PodIdentity, beat: Heartbeat) -> Instruction:
        context = self._context
        async with context.lock(identity.name):
            pod = await self._pod(identity)
            context.network.note(pod, beat.network_open)
            if beat.has_job and pod.runner.state is not State.BUSY:
                pod = await self._mark_busy(pod, {})
            runner = pod.runner
            if runner.state is State.BUSY:
                return Instruction(next_seconds=BUSY_HEARTBEAT, grant=self._grant(pod))
            if runner.state is State.IDLE and context.clock() - runner.state_since > PROVEN_AFTER:
                context.histories[runner.pool].note_success(runner.created_at)
            if runner.state is State.RETIRING and beat.confirms_idle:
                context.confirmed_idle.add(runner.name)
                context.changed.set()
            return Instruction(next_seconds=IDLE_HEARTBEAT, deregistered=runner.state is State.RETIRING)

    async def hold(self, identity: PodIdentity, _: HoldRequest) -> Hold:
        async with self._context.lock(identity.name):
            return Hold(seconds=await holds.seconds_to_hold(self._context, self._records, await self._pod(identity)))

    async def _check_gpus(self, pod: RunnerPod, owner: Owner, spec: PoolSpec, probe: GpuProbe | None) -> str | None:
        """Returns their description. A pod that has registered may be running a job, whose word counts for nothing."""
        if probe is None or pod.runner.state is not State.STARTING:
            return pod.gpus or None
        finding = gpus.judge(probe, spec, pod.runner.node)
        if isinstance(finding, gpus.Healthy):
            return finding.description
        if pod.runner.node:
            self._context.histories[owner.name].note_bad_node(pod.runner.node, self._context.clock())
        self._context.events.emit(owner.reference(), finding, warning=True)
        await self._give_up(pod, finding)
        raise Dismissed(finding.message)

    async def _pod(self, identity: PodIdentity) -> RunnerPod:
        pods = self._context.store.pods
        pod = pods.get(identity.name)
        if pod is None or pod.runner.node is None:  # its agent runs, so the watch is behind
            pod = await pods.refresh(identity.name)
        if pod is None or pod.uid != identity.uid:
            raise Dismissed("This is not a runner pod.")
        return pod

    async def _mark_busy(self, pod: RunnerPod, annotations: dict[str, str]) -> RunnerPod:
        self._context.histories[pod.runner.pool].note_success(pod.runner.created_at)
        self._context.confirmed_idle.discard(pod.runner.name)
        marked = await set_state(self._context, pod, State.BUSY, annotations)
        if marked is None:
            raise Dismissed("This pod is gone.")
        return marked

    def _await_turn(self, pod_name: str, source: GitHubConnection) -> None:
        now = time.monotonic()
        turn = self._turns.pop(pod_name, None) or now + source.client.limits.reserve_write("register", now)
        if turn > now:
            if len(self._turns) > len(self._context.store.pods):
                self._turns = {name: at for name, at in self._turns.items() if self._context.store.pods.get(name)}
            self._turns[pod_name] = turn
            raise NotReadyYet("Registrations are paced to GitHub's limits.", after=math.ceil(turn - now))

    def _grant(self, pod: RunnerPod) -> Grant | None:
        """Made anew for each answer, and never stored: whoever can read pods must not learn it."""
        if self._context.exposure.reason(pod) and not pod.stays_in_pool:
            return None  # exposed since its verdict, so another job may have the pod's token
        return self._grants.issue(pod) if self._grants else None

    async def _admit(self, pod: RunnerPod, report: JobReport) -> Verdict:
        if pod.runner_id is None:
            raise Dismissed("This pod never registered, so it cannot have a job.")
        if pod.report is None:
            pod = await self._mark_busy(pod, {names.JOB_REPORT: report.model_dump_json()})
        await self._shield(pod)
        verdict = await self._judge(pod, pod.report or report)
        self._doubted_since.pop(pod.runner.name, None)
        if verdict.access and self._grants and self._grants.ambiguous(pod.target):
            note = f"The shared cache is off, because pools serve {pod.target.owner} on more than one GitHub host."
            verdict = verdict.model_copy(update={"explanation": f"{verdict.explanation} {note}"})
        pod = self._context.store.pods.get(pod.runner.name) or pod  # with its image's digest by now
        verdict = verdict.model_copy(update={"machine": self._describe_machine(pod)})
        await self._records.open(pod, verdict)
        job = self._context.job_of(pod)
        annotations = {names.VERDICT: verdict.model_dump_json(), names.JOB_ID: str(job.id) if job else None}
        if self._grants and verdict.access:
            annotations[names.VERDICT_SEAL] = self._grants.seal(pod, verdict.access)
        await self._context.store.pods.patch(pod.runner.name, {"metadata": {"annotations": annotations}})
        return verdict

    def _describe_machine(self, pod: RunnerPod) -> str:
        runner, pool = pod.runner, self._context.store.pools.get(pod.runner.pool)
        parts = [f"Pool {runner.pool} on node {runner.node}{f' ({runner.placement})' if runner.placement else ''}"]
        if pool and pool.spec:
            size = pool.spec.resources
            parts += [f"{size.cpu or 'unlimited'} CPU, {size.memory or 'unlimited'} memory"]
            parts += [f"GPU: {pod.gpus or (f'{size.gpu} {size.gpu_resource_name}' if size.gpu else 'none')}"]
        return f"{'; '.join(parts)}; image {pod.image_id or 'unknown'}."

    async def _shield(self, pod: RunnerPod) -> None:
        """A second owner keeps the pod alive should its pool be deleted in the foreground, as Argo CD does."""
        record = await self._records.open(pod, None)
        if record and records.reference(record) not in pod.owners:
            owners = [*pod.owners, records.reference(record)]
            await self._context.store.pods.patch(pod.runner.name, {"metadata": {"ownerReferences": owners}})

    async def _judge(self, pod: RunnerPod, report: JobReport) -> Verdict:
        context, name = self._context, pod.runner.name
        pool = context.store.pools.get(pod.runner.pool)
        if report.lacks_isolation:  # its hook waits, however late this is
            context.network.note(pod, is_open=True)
            with contextlib.suppress(GitHubError):
                await self._identifier.identify(pod, report)  # only so that its record names the job
            return network.FORK_REFUSED
        rules = _UNKNOWN_POOL.model_copy(update={"refuse_untrusted": pod.trusted_only})
        if pool and pool.spec:
            rules = pool.spec.trust.for_kind(pod.kind)
        if not pod.awaits_verdict and context.clock() - pod.runner.state_since > IDENTITY_DEADLINE:
            # Its steps may be running by now.
            rules = rules.model_copy(update={"allow_forks": True, "refuse_untrusted": False})
        hook_failed = not report.run_id  # so a step may have begun before the job could be refused
        why = await context.exposure.admit(pod, untrusted=hook_failed or not rules.refuse_untrusted)
        exposed = trust.Exposed(pod.runner.pool, why) if why else None

        def ask_again_for_a_while(why: str) -> None:
            self._doubted_since = {
                other: at for other, at in self._doubted_since.items() if context.store.pods.get(other)
            }
            if context.clock() - self._doubted_since.setdefault(name, context.clock()) < IDENTITY_DEADLINE:
                raise NotReadyYet(why)

        try:
            run = await self._identifier.identify(pod, report)
            doubt = "GitHub shows no job on its runner."
        except GitHubError as error:
            if error.status not in (403, 404):
                raise
            run, doubt = None, str(error)
        if run is None:
            ask_again_for_a_while(doubt)
            return trust.unidentified(doubt, rules)
        pod = await self._with_image_id(pod)
        digest = re.search(r"[0-9a-f]{64}$", pod.image_id)
        verdict = trust.decide(report, run, digest[0] if digest else "", rules, exposed)
        if verdict.access and exposed and not pod.knows_pool_scopes:  # its agent would reject the answer for ever
            return Verdict(access=None, explanation="This job has no cache: its pod is older than the operator.")
        if verdict.access and digest is None:
            ask_again_for_a_while("The kubelet has not reported the digest of the job's image.")
            return Verdict(access=None, explanation="This job has no cache: the digest of its image is unknown.")
        return verdict

    async def _with_image_id(self, pod: RunnerPod) -> RunnerPod:
        """A job can start before the kubelet has posted the status of its container, which takes up to a second."""
        for _ in range(IMAGE_ID_LOOKS):
            pod = self._context.store.pods.get(pod.runner.name) or pod
            if pod.image_id:
                break
            await asyncio.sleep(IMAGE_ID_PAUSE)
        return pod

    async def _give_up(self, pod: RunnerPod, cause: Cause) -> None:
        """The cause will not pass by itself, and the pod holds a GPU meanwhile."""
        context = self._context
        context.histories[pod.runner.pool].note_failure(cause, pod.runner.created_at, context.clock())
        context.metrics.failures.labels(pod.runner.pool).inc()
        await context.store.pods.delete(pod.runner.name, {"uid": pod.uid})
