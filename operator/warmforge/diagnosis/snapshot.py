"""What `why` and `status` read from the cluster."""

from dataclasses import dataclass
from functools import cached_property

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import PoolSpec, PoolStatus
from warmforge.api.published_queue import JobGroup, PublishedQueue
from warmforge.api.values import Condition
from warmforge.clock import Clock
from warmforge.cluster import state
from warmforge.cluster.client import Cluster
from warmforge.model import Job, Pool
from warmforge.planning.matching import serves, smallest_first


@dataclass(frozen=True)
class NamespaceSnapshot:
    now: float
    namespace: str
    operator_is_active: bool
    pools: dict[str, tuple[PoolSpec | None, PoolStatus]]
    queue: PublishedQueue
    records: list[tuple[JobSpec, JobStatus]]

    @cached_property
    def usable_pools(self) -> list[Pool]:
        return smallest_first(Pool(name, spec, "") for name, (spec, _) in self.pools.items() if spec)

    def serving(self, group: JobGroup) -> list[Pool]:
        """The pools that could run this group's jobs, smallest first."""
        example = Job(0, group.api_url, group.repository, 0, 1, frozenset(group.labels), "queued", 0)
        return [pool for pool in self.usable_pools if serves(pool, example)]

    def condition(self, pool: str, kind: str) -> Condition | None:
        return next((found for found in self.pools[pool][1].conditions if found.type == kind), None)


async def read_namespace(cluster: Cluster, clock: Clock) -> NamespaceSnapshot:
    pools = await state.read_pools(cluster)
    active, queue = await state.operator_is_active(cluster, clock), await state.read_published_queue(cluster)
    return NamespaceSnapshot(clock(), cluster.namespace, active, pools, queue, await state.read_records(cluster))
