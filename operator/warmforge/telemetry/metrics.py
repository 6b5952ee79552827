"""The operator's metrics. No label holds a repository, a job or a pod, so each pool has a fixed number of series."""

from importlib.metadata import version
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

_WAITS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 4 * 3600)
_DURATIONS = (30, 60, 120, 300, 600, 1200, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 24 * 3600)

_Metric = TypeVar("_Metric", Gauge, Counter, Histogram)

disable_created_metrics()  # type: ignore[no-untyped-call]


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.gauges: list[Gauge] = []
        self.labels: dict[str, tuple[str, ...]] = {}  # by name, for the reference page
        info = self._make(Gauge, "operator_info", "1 while an operator is active, with or without pools.", "version")
        info.labels(version("warmforge")).set(1)
        gauge, counter, histogram = self._gauge, self._counter, self._histogram
        self.ready = gauge("pool_ready", "1 if the pool can start runners, else 0.", "reason")
        self.queued = gauge("queued_jobs", "Queued jobs that count for the pool.")
        self.waiting = gauge("wait_reason", "1 for what the pool's queued jobs wait for, while any do.", "reason")
        self.oldest_wait = gauge(
            "oldest_wait_seconds", "The wait so far of the oldest job that the pool matches first."
        )
        self.runners = gauge("runners", "Pods that are `starting`, `idle` or `busy`.", "state")
        self.max_runners = gauge("max_runners", "The pool's maxRunners.")
        self.volumes = gauge("cache_volumes", "Cache volumes, in use or free.")
        self.gpu_time = gauge(
            "month_gpu_seconds", "GPU time this month: `busy` with a job, or `idle`, which includes starting.", "state"
        )
        self.cost = gauge("month_cost", "Cost this month, in the currency of pricePerHour.")
        self.budget = gauge(
            "budget_used_ratio", "The share spent of the pool's monthly `gpu_hours` or `cost`.", "limit"
        )
        self.quota = gauge(
            "github_quota_left_ratio", "The share of GitHub's hourly quota that the pool's credential has left."
        )
        self.jobs = counter("jobs_total", "Jobs that ended, by their RunnerJob's result.", "result")
        self.lookups = counter("cache_lookups_total", "Each `hit` and `miss` of jobs that ended.", "tool", "result")
        self.failures = counter("pod_failures_total", "Pods that were refused or failed without a job.")
        self.queue_time = histogram(
            "job_queue_seconds", "From queued on GitHub to started, of jobs that ended.", _WAITS
        )
        self.duration = histogram("job_duration_seconds", "From started to ended.", _DURATIONS)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        self.gauges.append(self._make(Gauge, name, meaning, "pool", *labels))
        return self.gauges[-1]

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return self._make(Counter, name, meaning, "pool", *labels)

    def _histogram(self, name: str, meaning: str, buckets: tuple[int, ...]) -> Histogram:
        return self._make(Histogram, name, meaning, "pool", buckets=buckets)

    def _make(self, kind: type[_Metric], name: str, meaning: str, *labels: str, **options: Any) -> _Metric:
        self.labels[f"warmforge_{name}"] = labels
        return kind(f"warmforge_{name}", meaning, labels, registry=self.registry, **options)
