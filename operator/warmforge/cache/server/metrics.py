"""The shared cache's metrics. No label holds a repository, so whoever can read them learns no name."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest

from warmforge.cache.counts import HitCounts
from warmforge.cache.faults import FaultLog
from warmforge.cache.http.listener import HttpServer
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.server.prefetch import PrefetchRoutes
from warmforge.cache.server.replica import Replica
from warmforge.cache.server.writes import DELAYED, DROPPED, STORED
from warmforge.cache.store.disk import DiskStore
from warmforge.protocol.tools import TOOL_NAMES

PATH = "/metrics"


@dataclass(frozen=True, eq=False)
class CacheMetrics:
    store: DiskStore
    counts: HitCounts
    writes: Counter[str]
    faults: FaultLog
    replica: Replica | None
    servers: Sequence[HttpServer]
    prefetch: PrefetchRoutes

    def collect(self) -> Iterator[Metric]:
        for family in FAMILIES:
            metric = Metric(family.name.removesuffix("_total"), family.meaning, family.type)
            values = family.read(self)
            for labels, value in (values if isinstance(values, Mapping) else {(): values}).items():
                metric.add_sample(family.name, dict(zip(family.labels, labels, strict=True)), value)
            yield metric

    async def handle(self, request: Request, reply: Reply) -> None:
        if request.path != PATH:
            reply.response_str(404, [], f"This port serves only {PATH}.\n")
            return
        registry = CollectorRegistry()
        registry.register(self)
        reply.response_bytes(200, [("content-type", CONTENT_TYPE_PLAIN_0_0_4)], generate_latest(registry))


class CacheMetricFamily(NamedTuple):
    suffix: str
    meaning: str
    read: Callable[[CacheMetrics], float | Mapping[tuple[str, ...], float]]
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"warmforge_shared_cache_{self.suffix}"

    @property
    def type(self) -> str:
        return "counter" if self.suffix.endswith("_total") else "gauge"


def _lookups(metrics: CacheMetrics) -> dict[tuple[str, ...], float]:
    results = {"hit": metrics.counts.hits, "miss": metrics.counts.misses}
    return {(tool, result): counted[tool] for tool in TOOL_NAMES for result, counted in results.items()}


FAMILIES = (
    CacheMetricFamily(
        "lookups_total", "Each `hit` and `miss`, counted as the tool counts them.", _lookups, ("tool", "result")
    ),
    CacheMetricFamily(
        "prefetched_total",
        "Entries that agents fetched before their job asked. They are not among the hits.",
        lambda m: m.prefetch.sent,
    ),
    CacheMetricFamily(
        "writes_total",
        "Writes that were `stored`, `delayed` on their way to the bucket, or `dropped`. Each attempt counts.",
        lambda m: {(outcome,): m.writes[outcome] for outcome in (STORED, DELAYED, DROPPED)},
        ("result",),
    ),
    CacheMetricFamily(
        "unsent_writes",
        "Entries that this replica has yet to get into the bucket.",
        lambda m: m.replica.unsent if m.replica else 0,
    ),
    CacheMetricFamily(
        "faults_total", "Errors of the disk or the bucket, and writes that failed.", lambda m: m.faults.count
    ),
    CacheMetricFamily(
        "refused_requests_total",
        "Requests that waited too long for their caller's share, or ran past their deadline.",
        lambda m: sum(server.admission.refused for server in m.servers),
    ),
    CacheMetricFamily(
        "closed_connections_total",
        "Connections that were closed because their caller had too many, or stopped reading.",
        lambda m: sum(server.sockets.closed for server in m.servers),
    ),
    CacheMetricFamily("stored_bytes", "What this replica's folder holds.", lambda m: m.store.usage().bytes),
    CacheMetricFamily("max_bytes", "The most that this replica's folder may hold.", lambda m: m.store.limits.bytes),
    CacheMetricFamily("entries", "Entries in this replica's folder.", lambda m: m.store.usage().files),
)
