"""The pod that the operator would create, tried on the API server as a dry run."""

import contextlib
import time
from functools import partial
from importlib.metadata import version

from warmforge.api.names import DEFAULT_DOCKER_IMAGE, OFFICIAL_RUNNER_IMAGE
from warmforge.api.pool import Placement, PoolSpec
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.controller.state.objects import PoolObject
from warmforge.diagnosis.doctor.findings import Result, Verdict
from warmforge.diagnosis.doctor.installation import deployment_of
from warmforge.manifests.containers import Installation
from warmforge.manifests.pod import runner_pod


async def pod_settings(cluster: Cluster) -> Installation:
    """Reads the images from the operator's Deployment, if there is one, because admission rules often check images."""
    flags: dict[str, str] = {}
    with contextlib.suppress(ClusterError):
        if deployment := await deployment_of(cluster, "operator"):
            arguments = deployment["spec"]["template"]["spec"]["containers"][0].get("args", [])
            flags = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    return Installation(
        agent_image=flags.get("--image", f"warmforge:{version('warmforge')}"),
        runner_image=flags.get("--runner-image", OFFICIAL_RUNNER_IMAGE),
        operator_url=flags.get("--agent-url", ""),
        operator_certificate="",
        image_pull_policy=flags.get("--image-pull-policy"),
        docker_image=flags.get("--docker-image", DEFAULT_DOCKER_IMAGE),
    )


class PodDryRun:
    def __init__(
        self, cluster: Cluster, pool: PoolObject, spec: PoolSpec, settings: Installation, placement: Placement | None
    ) -> None:
        self._cluster, self._status = cluster, pool.status
        name = pool.owner.runner_name("doctor")
        self._build = partial(
            runner_pod, name, pool.owner, spec, settings, placement=placement, claim=None, now=time.time()
        )
        self.pod = self._build()  # `admission` replaces this with the pod as LimitRanges and webhooks changed it
        self.malformed = False

    async def admission(self) -> Verdict:
        try:
            return Result.OK, await self._submit()
        except ClusterError as error:
            if error.lacks_right or not error.status:
                raise
            self.malformed = error.status in (400, 422)
            status = self._status
            if (
                "exceeded quota" in str(error)
                and status
                and status.starting_runners + status.idle_runners + status.busy_runners
            ):
                return Result.WARNING, f"No further pod fits the quota: {error}. Raise the quota, or lower maxRunners."
            return Result.FAILURE, f"Kubernetes refuses the pod: {error}. Change that rule, or the pool."

    async def _submit(self) -> str:
        try:
            self.pod = await self._cluster.dry_run_create(kinds.PODS, self.pod)
        except ClusterError as error:
            if 'violates PodSecurity "restricted' not in str(error):
                raise
            self.pod = await self._cluster.dry_run_create(kinds.PODS, self._build(restricted=True))
            return "Kubernetes accepts the pod in its restricted form, in which jobs run without root."
        return "Kubernetes accepts the pod."
