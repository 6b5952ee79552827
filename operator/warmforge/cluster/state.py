"""The state that the operator stores in the cluster, for commands such as `status` and `why` to read."""

import base64
import gzip

from pydantic import ValidationError

from warmforge.api import published_queue, usage
from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import PoolSpec, PoolStatus
from warmforge.api.published_queue import PublishedQueue
from warmforge.api.usage import Ledger, Month, UnknownFormat
from warmforge.api.values import parse_time
from warmforge.clock import Clock
from warmforge.cluster import kinds, lease
from warmforge.cluster.client import Cluster, ClusterError

_ACTIVE_AFTER_RENEWAL = 4 * lease.DURATION  # generous, because the clock of the user's machine may be off


async def read_pools(cluster: Cluster) -> dict[str, tuple[PoolSpec | None, PoolStatus]]:
    """Pools by name. The spec is None if it cannot be read, and then the status says why."""
    try:
        items = await cluster.items(kinds.POOLS)
    except ClusterError as error:
        if error.status == 404:
            raise ClusterError(404, "Warmforge is not installed in this cluster. Check --context.") from None
        raise
    pools: dict[str, tuple[PoolSpec | None, PoolStatus]] = {}
    for item in items:
        try:
            spec = PoolSpec.model_validate(item["spec"])
        except ValidationError:
            spec = None
        pools[item["metadata"]["name"]] = spec, PoolStatus.model_validate(item.get("status", {}))
    return pools


async def read_records(cluster: Cluster) -> list[tuple[JobSpec, JobStatus]]:
    items = await cluster.items(kinds.RECORDS)
    return [(JobSpec.model_validate(item["spec"]), JobStatus.model_validate(item.get("status", {}))) for item in items]


async def read_usage(cluster: Cluster) -> dict[str, Month]:
    """Usage totals by month, such as 2026-12. The operator saves them every 30 seconds."""
    months: dict[str, Month] = {}
    # A month that is being archived is in two ConfigMaps, with the same totals.
    for item in await cluster.items(kinds.CONFIG_MAPS, usage.LABEL):
        try:
            months |= Ledger.load(item.get("data", {}).get(usage.KEY, "")).months
        except UnknownFormat as error:
            raise ClusterError(0, f"ConfigMap {item['metadata']['name']} is {error}. Use a newer warmforge.") from None
    return dict(sorted(months.items()))


async def read_published_queue(cluster: Cluster) -> PublishedQueue:
    stored = await cluster.get(kinds.CONFIG_MAPS, published_queue.NAME)
    try:
        return (
            PublishedQueue.model_validate_json(
                gzip.decompress(base64.b64decode(stored["binaryData"][published_queue.KEY]))
            )
            if stored
            else PublishedQueue()
        )
    except (KeyError, ValueError, OSError, EOFError):
        raise ClusterError(
            0, f"ConfigMap {published_queue.NAME} cannot be read. Restart the operator, which rewrites it."
        ) from None


async def publish_queue(cluster: Cluster, seen: PublishedQueue) -> None:
    packed = gzip.compress(seen.model_dump_json(by_alias=True, exclude_none=True).encode(), 1, mtime=0)
    metadata = {"name": published_queue.NAME, "labels": {"app.kubernetes.io/managed-by": "warmforge"}}
    body = {"metadata": metadata, "binaryData": {published_queue.KEY: base64.b64encode(packed).decode()}}
    await cluster.apply(kinds.CONFIG_MAPS, {"apiVersion": "v1", "kind": "ConfigMap", **body})


async def operator_is_active(cluster: Cluster, clock: Clock) -> bool:
    held = (await cluster.get(kinds.LEASES, lease.NAME) or {}).get("spec", {})
    return bool(held.get("holderIdentity")) and clock() - parse_time(held.get("renewTime")) < _ACTIVE_AFTER_RENEWAL
