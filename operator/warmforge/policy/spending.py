"""Adds the time of pods to the usage totals, and tells when a budget is spent."""

from dataclasses import dataclass

from warmforge.api.limits import MonthlyLimits
from warmforge.api.usage import NO_JOB, Ledger, Meter, Totals, month_of, next_month


@dataclass(frozen=True, slots=True)
class PodTime:
    """The time that a pod has spent on a node so far."""

    pod: str
    pool: str
    since: float
    until: float
    gpus: int
    price_per_hour: float
    busy_since: float | None = None
    repository: str = NO_JOB

    @property
    def job_seconds(self) -> float:
        return 0 if self.busy_since is None else max(0, self.until - self.busy_since)


def count(ledger: Ledger, pod_time: PodTime) -> Ledger:
    """Adds the time that the ledger has not counted yet, and returns it. A repeated call adds nothing."""
    added = Ledger()
    meter = ledger.meters.setdefault(pod_time.pod, Meter(pod_time.since))
    busy_since = pod_time.busy_since if pod_time.busy_since is not None and pod_time.repository else float("inf")

    def totals_at(when: float) -> Totals:
        rows = added.months.setdefault(month_of(when), {}).setdefault(pod_time.pool, {})
        return rows.setdefault(pod_time.repository if when >= busy_since else NO_JOB, Totals())

    if busy_since != float("inf") and not meter.job_counted:
        totals_at(busy_since).jobs += 1
        meter.job_counted = True
    while (start := meter.until) < pod_time.until:
        meter.until = min(pod_time.until, next_month(start), busy_since if busy_since > start else float("inf"))
        totals, seconds = totals_at(start), meter.until - start
        totals.runner_seconds += seconds
        totals.gpu_seconds += seconds * pod_time.gpus
        totals.cost += seconds * pod_time.price_per_hour / 3600
    ledger.add(added)
    return added


def overrun(limits: MonthlyLimits, used: Totals) -> tuple[str, str] | None:
    """The limit that is reached, if any: its amount in words, and the name of the field that sets it."""
    if limits.gpu_hours_per_month is not None and used.gpu_seconds / 3600 >= limits.gpu_hours_per_month:
        return f"{limits.gpu_hours_per_month:.10g} GPU-hours", "gpuHoursPerMonth"
    if limits.cost_per_month is not None and used.cost >= limits.cost_per_month:
        return f"budget of {limits.cost_per_month:.10g}", "costPerMonth"
    return None
