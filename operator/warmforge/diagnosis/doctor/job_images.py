"""Checks how a container pool pulls its jobs' images."""

from warmforge.api.pool import PoolSpec
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster
from warmforge.diagnosis.doctor.findings import Result, Verdict

_LOGIN_TYPES = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg")


async def pulls(cluster: Cluster, spec: PoolSpec) -> Verdict:
    """The kubelet skips a pull secret that it cannot use, so a job would only see the registry's refusal."""
    for name in (secret.name for secret in spec.image_pull_secrets):
        found = await cluster.get(kinds.SECRETS, name)
        if found is None or found.get("type") not in _LOGIN_TYPES:
            problem = "holds no registry login" if found else "does not exist"
            fix = f"Create it with: kubectl -n {cluster.namespace} create secret docker-registry {name}"
            return Result.FAILURE, f"The pull secret {name} {problem}. {fix}"
    patterns = spec.container_jobs.images if spec.container_jobs else []
    if any(not pattern.strip("*") for pattern in patterns) and not spec.effective_trust.refuses_forks:
        return Result.WARNING, (
            "Pull requests from forks can read every private image that the pool or its nodes can pull. "
            "Narrow containerJobs.images, or set trust.allowForks to false."
        )
    return Result.OK, f"Jobs may use {', '.join(patterns)}."
