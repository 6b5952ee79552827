"""What the cache did for one job's compiles, summed over its recorded runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from warmforge.api.values import Json
from warmforge.diagnosis.report.trends import Trend
from warmforge.protocol.build_summary import share_rounded_up


@dataclass(frozen=True, slots=True)
class JobCompiles:
    repository: str
    workflow: str
    job_name: str
    runs: int
    compiles: int
    bypassed: int
    saved_seconds: int
    miss_cause: str | None  # of the runs' main causes, the one with most misses
    miss_detail: str | None

    @property
    def bypass_share(self) -> str:
        return share_rounded_up(self.bypassed, self.compiles) if self.compiles else ""

    @property
    def cause_in_brief(self) -> str:
        return ": ".join(filter(None, (self.miss_cause, self.miss_detail)))

    def to_json(self) -> Json:
        return {
            "repository": self.repository,
            "workflow": self.workflow,
            "jobName": self.job_name,
            "runs": self.runs,
            "compiles": self.compiles,
            "bypassed": self.bypassed,
            "savedSeconds": self.saved_seconds,
            "missCause": self.miss_cause,
            "missDetail": self.miss_detail,
        }


def compiles_of(trend: Trend) -> JobCompiles | None:
    uses = [run.cache for run in trend.runs if run.cache.compiles or run.cache.miss_cause]
    if not uses:
        return None
    causes = [use.miss_cause for use in uses if use.miss_cause]
    cause = _most_common((found.cause, found.count) for found in causes)
    detail = _most_common((found.detail, found.count) for found in causes if found.cause == cause)
    return JobCompiles(
        repository=trend.repository,
        workflow=trend.workflow,
        job_name=trend.job_name,
        runs=len(uses),
        compiles=sum(use.compiles or 0 for use in uses),
        bypassed=sum(use.bypassed or 0 for use in uses),
        saved_seconds=sum(use.saved_seconds or 0 for use in uses),
        miss_cause=cause,
        miss_detail=detail,
    )


def _most_common(counted: Iterable[tuple[str | None, int]]) -> str | None:
    sums: Counter[str | None] = Counter()
    for name, count in counted:
        sums[name] += count
    return sums.most_common(1)[0][0] if sums else None
