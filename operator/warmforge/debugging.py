"""The logic of `warmforge hold` and `warmforge shell`: finding a job's pod, and keeping it after the job."""

from typing import NamedTuple

from warmforge.api import names
from warmforge.api.features import LONGEST_HOLD
from warmforge.api.pool_kind import PoolKind
from warmforge.api.values import Json, parse_time
from warmforge.cluster.client import Cluster
from warmforge.cluster.kinds import PODS
from warmforge.diagnosis.jobs import JobAddress, record_at
from warmforge.errors import UserError


class RemainingHold(NamedTuple):
    seconds_left: int
    has_begun: bool  # false while the job still runs, since a hold counts from the job's end


async def live_pod(cluster: Cluster, address: JobAddress) -> Json:
    spec, _ = await record_at(cluster, address)
    pod = await cluster.get(PODS, spec.pod)
    containers = pod.get("status", {}).get("containerStatuses", []) if pod else []
    if pod is None or any(c["name"] == names.RUNNER_CONTAINER and "terminated" in c["state"] for c in containers):
        raise UserError(
            f"The job's pod has ended. Re-run the job and use `warmforge hold` while it runs, or set debug.hold in "
            f"pool {spec.pool}. `warmforge repro` needs no pod."
        )
    return pod


def step_container(pod: Json) -> str:
    """The container in which the job's steps ran, or `runner` if that one is not running, as after a failed pull."""
    name = PoolKind.of_pod(pod["spec"]).step_container
    sidecars = pod.get("status", {}).get("initContainerStatuses", [])
    return name if any(c["name"] == name and "running" in c["state"] for c in sidecars) else names.RUNNER_CONTAINER


async def set_hold(cluster: Cluster, pod: Json, seconds: int | None, now: float) -> RemainingHold | None:
    """Keeps the pod for `seconds` more, up to `LONGEST_HOLD` in all. None, given or returned, means no hold."""
    metadata = pod["metadata"]
    since = parse_time(metadata["annotations"].get(names.HELD_SINCE))
    so_far = max(0, round(now - since)) if since else 0
    total = 0 if seconds is None else min(so_far + seconds, LONGEST_HOLD)
    await cluster.patch(PODS, metadata["name"], {"metadata": {"annotations": {names.HOLD_SECONDS: str(total)}}})
    return RemainingHold(total - so_far, has_begun=bool(since)) if total else None
