"""The state that the operator stores in the cluster, for commands such as `status` and `why` to read."""

import base64
import gzip

from pydantic import ValidationError

from warmforge.api import history, published_queue, usage
from warmforge.api.history import FinishedJob, MonthHistory
from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import PoolSpec, PoolStatus
from warmforge.api.published_queue import PublishedQueue
from warmforge.api.usage import Journal, Ledger, Month, UnknownFormat
from warmforge.api.values import Json, parse_time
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
    return [_record(item) for item in await cluster.items(kinds.RECORDS)]


async def read_history(cluster: Cluster) -> tuple[list[MonthHistory], list[tuple[JobSpec, JobStatus]]]:
    """The job history, with the RunnerJobs that the operator has yet to add to it; and all RunnerJobs."""
    months: dict[str, MonthHistory] = {}
    # The history is read first, because it forgets that it has counted a RunnerJob once that is deleted.
    for item in await cluster.items(kinds.CONFIG_MAPS, history.LABEL):
        try:
            stored = MonthHistory.load(item)
        except UnknownFormat as error:
            raise _unreadable(item, error) from None
        months[stored.month] = stored
    items = await cluster.items(kinds.RECORDS)
    records = [_record(item) for item in items]
    for item, (spec, status) in zip(items, records, strict=True):
        if status.phase == "Completed":
            job = FinishedJob.of(item["metadata"], spec, status)
            months.setdefault(job.month, MonthHistory(job.month)).add(job)
    return list(months.values()), records


def _record(item: Json) -> tuple[JobSpec, JobStatus]:
    return JobSpec.model_validate(item["spec"]), JobStatus.model_validate(item.get("status", {}))


def _unreadable(config_map: Json, error: UnknownFormat) -> ClusterError:
    return ClusterError(0, f"ConfigMap {config_map['metadata']['name']} is {error}. Use a newer warmforge.")


async def read_usage(cluster: Cluster) -> dict[str, Month]:
    """Usage totals by month, such as 2026-12. The operator saves them every 30 seconds."""
    months: dict[str, Month] = {}
    journal = await cluster.get(kinds.CONFIG_MAPS, usage.JOURNAL)
    items = await cluster.items(kinds.CONFIG_MAPS, usage.LABEL)
    # A month can be both archived and in the ledger, which then has all of it.
    for item in sorted(items, key=lambda item: item["metadata"]["name"] == usage.LEDGER):
        try:
            ledger = Ledger.load(usage.text_of(item))
            if journal:
                Journal.load(usage.text_of(journal)).add_to(ledger, usage.text_of(item))
            months |= ledger.months
        except UnknownFormat as error:
            raise _unreadable(item, error) from None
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
