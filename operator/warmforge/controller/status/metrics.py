"""Serves /metrics. Gauges are set at each scrape, from a new snapshot and from each pool's status."""

import time
from collections.abc import Callable
from typing import get_args

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from warmforge.api.job import JobStatus, Result
from warmforge.api.pool import PoolSpec, PoolStatus
from warmforge.api.usage import NO_JOB, Totals
from warmforge.api.values import parse_time
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.store import Collection
from warmforge.github.limits import Quota
from warmforge.planning.matching import oldest_by_pool
from warmforge.planning.snapshot import Snapshot
from warmforge.protocol.messages import FinalReport
from warmforge.protocol.tools import TOOL_NAMES
from warmforge.queue.connections import GitHubConnections
from warmforge.telemetry.metrics import OperatorMetrics

_MAX_RENDERING_SHARE = 0.2  # of the time, however fast scrapes come; in between, the last page is served again


def metrics_app(
    metrics: OperatorMetrics,
    pools: Collection[PoolObject],
    connections: GitHubConnections,
    take_snapshot: Callable[[], Snapshot],
) -> web.Application:
    page, good_until = b"", 0.0

    async def scrape(_: web.Request) -> web.Response:
        nonlocal page, good_until
        if (began := time.monotonic()) >= good_until:
            _set_gauges(metrics, pools, connections, take_snapshot())
            page = generate_latest(metrics.registry)
            good_until = began + (time.monotonic() - began) / _MAX_RENDERING_SHARE
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    return app


def count_job(metrics: OperatorMetrics, pool: str, status: JobStatus) -> None:
    metrics.jobs.labels(pool, status.result).inc()
    metrics.duration.labels(pool).observe(status.duration_seconds or 0)
    if status.queued_at:
        metrics.queue_time.labels(pool).observe(max(0, parse_time(status.started_at) - parse_time(status.queued_at)))


def count_lookups(metrics: OperatorMetrics, pool: str, report: FinalReport) -> None:
    for tool in report.tools.keys() & TOOL_NAMES:
        metrics.lookups.labels(pool, tool, "hit").inc(report.tools[tool].hits)
        metrics.lookups.labels(pool, tool, "miss").inc(report.tools[tool].misses)


def _set_gauges(
    metrics: OperatorMetrics, pools: Collection[PoolObject], connections: GitHubConnections, snapshot: Snapshot
) -> None:
    now = snapshot.now
    for gauge in metrics.gauges:
        gauge.clear()
    oldest = oldest_by_pool(snapshot.queued, snapshot.pools)
    for pool in pools:
        name = pool.owner.name
        _start_counters(metrics, name)
        _set_status(metrics, name, pool.status or PoolStatus())
        metrics.oldest_wait.labels(name).set(max(0, now - oldest.get(name, now)))
        if pool.spec:
            _set_spending(metrics, name, pool.spec, snapshot.usage.get(name, {}))
            _set_quota(metrics, name, connections[pool.spec.github.target].hourly_quota())


def _set_quota(metrics: OperatorMetrics, pool: str, quota: Quota | None) -> None:
    if quota and quota.limit:  # GitHub Enterprise Server may have no rate limit
        metrics.quota.labels(pool).set(quota.remaining / quota.limit)


def _start_counters(metrics: OperatorMetrics, pool: str) -> None:
    """Exports each counter at zero. Otherwise Prometheus would miss its first increase."""
    for result in get_args(Result):
        metrics.jobs.labels(pool, result)
    for tool in TOOL_NAMES:
        for result in ("hit", "miss"):
            metrics.lookups.labels(pool, tool, result)
    for metric in (metrics.failures, metrics.queue_time, metrics.duration):
        metric.labels(pool)


def _set_status(metrics: OperatorMetrics, pool: str, status: PoolStatus) -> None:
    metrics.queued.labels(pool).set(status.queued_jobs)
    metrics.volumes.labels(pool).set(status.volumes)
    runners = {"starting": status.starting_runners, "idle": status.idle_runners, "busy": status.busy_runners}
    for state, number in runners.items():
        metrics.runners.labels(pool, state).set(number)
    for condition in status.conditions:
        if condition.type == "Ready":
            metrics.ready.labels(pool, condition.reason).set(condition.status == "True")
        elif (condition.type, condition.status) == ("JobsWaiting", "True"):
            metrics.waiting.labels(pool, condition.reason).set(1)


def _set_spending(metrics: OperatorMetrics, pool: str, spec: PoolSpec, usage: dict[str, Totals]) -> None:
    used, budget = sum(usage.values(), Totals()), spec.budget
    metrics.max_runners.labels(pool).set(spec.max_runners)
    busy = sum(totals.gpu_seconds for repository, totals in usage.items() if repository != NO_JOB)
    metrics.gpu_time.labels(pool, "busy").set(busy)
    metrics.gpu_time.labels(pool, "idle").set(usage.get(NO_JOB, Totals()).gpu_seconds)
    metrics.cost.labels(pool).set(used.cost)
    limits = {
        "gpu_hours": (used.gpu_seconds / 3600, budget.gpu_hours_per_month),
        "cost": (used.cost, budget.cost_per_month),
    }
    for name, (spent, limit) in limits.items():
        if limit is not None:
            metrics.budget.labels(pool, name).set(spent / limit if limit else 1)
