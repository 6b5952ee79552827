"""What `warmforge status` shows."""

from warmforge.api.published_queue import CredentialStatus
from warmforge.api.usage import Month, Totals, month_of
from warmforge.api.values import Model, parse_time
from warmforge.diagnosis.snapshot import NamespaceSnapshot

_RECENT_SECONDS = 86400


class PoolSummary(Model):
    name: str
    ready: bool
    queued_jobs: int
    oldest_wait_seconds: int | None
    starting_runners: int
    idle_runners: int
    busy_runners: int
    max_runners: int | None
    volumes: int
    hit_rate: float | None  # of the jobs that ended in the last day
    month_gpu_hours: float
    month_cost: float
    notes: list[str]


class StatusSummary(Model):
    operator_is_active: bool
    pools: list[PoolSummary]
    unmatched_jobs: int  # includes jobs that are meant for other runners
    github: list[CredentialStatus]


def summarize(snapshot: NamespaceSnapshot, usage: dict[str, Month]) -> StatusSummary:
    oldest: dict[str, int] = {}
    unmatched = 0
    for group in snapshot.queue.groups:
        if pools := snapshot.serving(group):
            first = min(queued_at for _, _, queued_at in group.jobs)
            oldest[pools[0].name] = min(first, oldest.get(pools[0].name, first))
        else:
            unmatched += len(group.jobs)
    month = usage.get(month_of(snapshot.now), {})
    return StatusSummary(
        operator_is_active=snapshot.operator_is_active,
        pools=[
            _pool(name, snapshot, oldest.get(name), sum(month.get(name, {}).values(), Totals()))
            for name in sorted(snapshot.pools)
        ],
        unmatched_jobs=unmatched,
        github=snapshot.queue.links,
    )


def _pool(name: str, snapshot: NamespaceSnapshot, oldest: int | None, used: Totals) -> PoolSummary:
    spec, status = snapshot.pools[name]
    recent = [
        job.cache
        for of, job in snapshot.records
        if of.pool == name and snapshot.now - parse_time(job.finished_at) < _RECENT_SECONDS
    ]
    hits, misses = sum(use.hits or 0 for use in recent), sum(use.misses or 0 for use in recent)
    troubles = [c for c in status.conditions if (c.type, c.status) in (("Ready", "False"), ("JobsWaiting", "True"))]
    notes = [f"{each.message} ({each.reason})" for each in troubles]
    notes += [f"{each.message} ({each.reason})" for each in status.warnings]
    return PoolSummary(
        name=name,
        ready=any((c.type, c.status) == ("Ready", "True") for c in status.conditions),
        queued_jobs=status.queued_jobs,
        oldest_wait_seconds=None if oldest is None else max(0, round(snapshot.now - oldest)),
        starting_runners=status.starting_runners,
        idle_runners=status.idle_runners,
        busy_runners=status.busy_runners,
        max_runners=spec.max_runners if spec else None,
        volumes=status.volumes,
        hit_rate=hits / (hits + misses) if hits + misses else None,
        month_gpu_hours=round(used.gpu_seconds / 3600, 3),
        month_cost=round(used.cost, 4),
        notes=list(dict.fromkeys(notes)),
    )
