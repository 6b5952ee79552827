"""The start of a job: gathers the facts, has `warmforge.policy.admission` judge them, and stores the verdict."""

import contextlib

import structlog
from cachetools import LRUCache

from warmforge.clock import Clock
from warmforge.controller.jobs.records import Records
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.grants import GrantIssuer
from warmforge.controller.runners.identity import JobIdentifier
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.network import NetworkFindings
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.github.errors import GitHubError
from warmforge.policy import admission as policy
from warmforge.policy.trust import Exposed
from warmforge.protocol.messages import Grant, JobReport, Verdict
from warmforge.server.agents import Dismissed, NotReadyYet

IMAGE_ID_ATTEMPTS, IMAGE_ID_INTERVAL = 60, 0.025

log = structlog.get_logger(__name__)


class JobAdmission:
    def __init__(
        self,
        *,
        pools: Collection[PoolObject],
        pods: Collection[RunnerPod],
        links: GitHubLinks,
        lifecycle: Lifecycle,
        identifier: JobIdentifier,
        records: Records,
        exposure: Exposure,
        network: NetworkFindings,
        grants: GrantIssuer | None,
        clock: Clock,
    ) -> None:
        self._pools, self._pods, self._links, self._lifecycle = pools, pods, links, lifecycle
        self._identifier, self._records, self._exposure, self._network = identifier, records, exposure, network
        self._grants, self._clock = grants, clock
        # By pod: when a missing fact first delayed its verdict. Bounded, since a pod can vanish while it is judged.
        self._waiting_since: LRUCache[str, float] = LRUCache(100_000)

    async def admit(self, pod: RunnerPod, report: JobReport) -> Verdict:
        """For a pod that has no verdict yet. The caller holds the pod's lock."""
        name = pod.runner.name
        if pod.runner_id is None:
            raise Dismissed("This pod never registered, so it cannot have a job.")
        if patch := self._lifecycle.job_reported(pod, report):
            updated = await self._pods.patch(name, patch)
            if updated is None:
                raise Dismissed("This pod is gone.")
            pod = updated
        await self._records.open(pod, None)
        verdict = self._accept_or_wait(name, await self._judge(pod, pod.report or report))
        if verdict.access and self._grants and self._grants.ambiguous(pod.target):
            note = f"The shared cache is off, because pools serve {pod.target.owner} on more than one GitHub host."
            verdict = verdict.model_copy(update={"explanation": f"{verdict.explanation} {note}"})
        pod = self._pods.get(name) or pod  # the newest copy has the image's digest
        job = self._links.job_of(pod)
        name_key = policy.name_key(pod.report or report, job.name if job else "")
        verdict = verdict.model_copy(update={"machine": self._describe_machine(pod), "name_key": name_key})
        await self._records.open(pod, verdict)
        seal = self._grants.seal(pod, verdict.access) if self._grants and verdict.access else None
        await self._pods.patch(name, self._lifecycle.job_judged(pod, verdict, job.id if job else None, seal))
        return verdict

    def grant_for(self, pod: RunnerPod) -> Grant | None:
        """A grant is made anew for each answer and never stored, or anyone who can read pods could use it."""
        if self._exposure.reason(pod) and not pod.stays_in_pool:
            return None  # exposed since its verdict, so another job may have stolen the pod's token
        return self._grants.issue(pod) if self._grants else None

    def forget(self, pod: RunnerPod) -> None:
        self._waiting_since.pop(pod.runner.name, None)

    async def _judge(self, pod: RunnerPod, report: JobReport) -> policy.Ruling:
        if report.lacks_isolation:  # the hook of such a job waits for the verdict, however late it comes
            self._network.note(pod, is_open=True)
            with contextlib.suppress(GitHubError):
                await self._identifier.identify(pod, report)  # only so that the RunnerJob names the job
            return policy.Ruling(policy.NOT_ISOLATED)
        pool = self._pools.get(pod.runner.pool)
        rules = policy.rules_for(pool.spec if pool else None, pod.traits, self._clock() - pod.runner.state_since)
        why_exposed = await self._exposure.admit(pod, untrusted=policy.may_run_untrusted_code(report, rules))
        try:
            run = await self._identifier.identify(pod, report)
        except GitHubError as error:
            if error.status not in (403, 404):
                raise
            return policy.judge_unreadable(str(error), rules)
        if run is None:
            return policy.judge_unlisted(rules)
        exposed = Exposed(pod.runner.pool, why_exposed) if why_exposed else None
        return policy.judge(report, run, await self._await_image_id(pod), pod.traits, rules, exposed)

    def _accept_or_wait(self, pod_name: str, ruling: policy.Ruling) -> Verdict:
        if ruling.waiting_for:
            if pod_name not in self._waiting_since:
                log.debug("verdict delayed", why=ruling.waiting_for)
            now = self._clock.monotonic()
            if now - self._waiting_since.setdefault(pod_name, now) < ruling.patience:
                raise NotReadyYet(ruling.waiting_for)
        self._waiting_since.pop(pod_name, None)
        return ruling.verdict

    async def _await_image_id(self, pod: RunnerPod) -> str:
        """A job can start before the kubelet has posted the status of its container, which takes up to a second."""
        for _ in range(IMAGE_ID_ATTEMPTS):
            pod = self._pods.get(pod.runner.name) or pod
            if pod.image_id or pod.traits.kind.takes_job_image:
                break
            await self._clock.sleep(IMAGE_ID_INTERVAL)
        return pod.image_id

    def _describe_machine(self, pod: RunnerPod) -> str:
        runner, pool = pod.runner, self._pools.get(pod.runner.pool)
        parts = [f"Pool {runner.pool} on node {runner.node}{f' ({runner.placement})' if runner.placement else ''}"]
        if pool and pool.spec:
            size = pool.spec.resources
            parts += [f"{size.cpu or 'unlimited'} CPU, {size.memory or 'unlimited'} memory"]
            parts += [f"GPU: {pod.gpus or (f'{size.gpu} {size.gpu_resource_name}' if size.gpu else 'none')}"]
        if not pod.traits.kind.takes_job_image:
            parts += [f"image {pod.image_id or 'unknown'}"]
        return f"{'; '.join(parts)}."
