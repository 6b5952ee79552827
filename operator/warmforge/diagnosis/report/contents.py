"""What a report says, whether as a table, as JSON or as a page."""

from dataclasses import dataclass

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.usage import NO_JOB, Month, Totals, month_of
from warmforge.api.values import Json, timestamp
from warmforge.diagnosis.report.trends import Collapse, Trend, trends_of

HEADER = ("Repository", "Pool", "Jobs", "Runner-hours", "GPU-hours", "Cost")


@dataclass(frozen=True, slots=True)
class UsageRow:
    repository: str
    pool: str
    totals: Totals


@dataclass(frozen=True, slots=True)
class UsageReport:
    namespace: str
    made_at: float
    month: str
    known_months: list[str]
    rows: list[UsageRow]
    trends: list[Trend]

    @property
    def total(self) -> Totals:
        return sum((row.totals for row in self.rows), Totals())

    @property
    def note(self) -> str:
        if self.rows:
            return f"Usage in {self.month}, in UTC. Cost counts the placements that have a pricePerHour."
        others = f" There are totals for {', '.join(self.known_months)}." if self.known_months else ""
        return f"No pod ran in {self.month}.{others}"

    def cells(self) -> list[tuple[str, ...]]:
        named = [(row.repository or "(starting and idle)", row.pool, row.totals) for row in self.rows]
        return [
            (name, pool, str(used.jobs), _hours(used.runner_seconds), _hours(used.gpu_seconds), f"{used.cost:.2f}")
            for name, pool, used in [*named, ("Total", "", self.total)]
        ]

    def to_json(self) -> Json:
        return {
            "month": self.month,
            "usage": [
                {"repository": row.repository or None, "pool": row.pool, **_figures(row.totals)} for row in self.rows
            ],
            "total": _figures(self.total),
            "collapses": [_described(trend, collapse) for trend in self.trends for collapse in trend.collapses],
        }


def compile_report(
    namespace: str, now: float, month: str | None, usage: dict[str, Month], records: list[tuple[JobSpec, JobStatus]]
) -> UsageReport:
    """Cost comes from the usage totals, which are complete. Old job records are deleted, so they feed only trends."""
    shown = month or month_of(now)
    rows = [UsageRow(name, pool, used) for pool, names in usage.get(shown, {}).items() for name, used in names.items()]
    rows.sort(key=lambda row: (row.repository == NO_JOB, -row.totals.cost, -row.totals.runner_seconds, row.pool))
    trends = trends_of(records)
    if month:
        # Filter last, so that a collapse on the month's first day is still measured against the days before.
        trends = [part for trend in trends if (part := trend.in_month(month)).runs]
    trends.sort(key=lambda trend: (not trend.collapses, trend.repository, trend.workflow, trend.job_name))
    return UsageReport(namespace, now, shown, list(usage), rows, trends)


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:.2f}"


def _figures(used: Totals) -> Json:
    return {
        "jobs": used.jobs,
        "runnerHours": round(used.runner_seconds / 3600, 4),
        "gpuHours": round(used.gpu_seconds / 3600, 4),
        "cost": round(used.cost, 4),
    }


def _described(trend: Trend, collapse: Collapse) -> Json:
    return {
        "repository": trend.repository,
        "workflow": trend.workflow,
        "jobName": trend.job_name,
        "startedAt": timestamp(collapse.run.started_at),
        "sha": collapse.run.sha,
        "previousSha": collapse.previous.sha,
        "url": collapse.run.url,
        "hitRate": round(collapse.run.hit_rate or 0, 4),
        "usualHitRate": round(collapse.usual, 4),
    }
