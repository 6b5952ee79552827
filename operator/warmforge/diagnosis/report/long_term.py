"""Each job's figures by day and by month, from the job history. Does no I/O."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import reduce

from warmforge.api.history import BRANCHES, USUAL_DEFAULTS, Figures, MonthHistory


@dataclass(frozen=True, slots=True)
class Period:
    all_runs: Figures
    compared: Figures  # the runs on the job's main branch, or all of them if it has none

    @property
    def build_seconds(self) -> float | None:
        return self.compared.build_seconds / self.compared.passed if self.compared.passed else None

    @property
    def queue_seconds(self) -> float | None:
        return self.compared.queue_seconds / self.compared.queued if self.compared.queued else None

    @property
    def hit_rate(self) -> float | None:
        lookups = self.compared.hits + self.compared.misses
        return self.compared.hits / lookups if lookups else None


@dataclass(frozen=True, slots=True)
class JobHistory:
    repository: str
    workflow: str
    job_name: str  # empty for the jobs that have no history of their own
    branch: str | None
    days: dict[date, Period]  # oldest first

    def months(self) -> dict[str, Period]:
        by_month = defaultdict[str, list[Period]](list)
        for day, period in self.days.items():
            by_month[day.isoformat()[:7]].append(period)
        return {
            month: Period(_sum(day.all_runs for day in days), _sum(day.compared for day in days))
            for month, days in by_month.items()
        }


def histories_of(months: Iterable[MonthHistory]) -> list[JobHistory]:
    by_job = defaultdict[tuple[str, str, str], dict[str, dict[date, Figures]]](dict)  # and then by ref
    for month in months:
        first = date.fromisoformat(f"{month.month}-01")
        for (repository, workflow, job_name, ref), days in month.series.items():
            dated = {first.replace(day=day): figures for day, figures in days.items()}
            by_job[repository, workflow, job_name].setdefault(ref, {}).update(dated)
    return [_history(job, by_ref) for job, by_ref in sorted(by_job.items())]


def _history(job: tuple[str, str, str], by_ref: dict[str, dict[date, Figures]]) -> JobHistory:
    main = max(by_ref, key=lambda ref: (bool(ref), ref in USUAL_DEFAULTS, len(by_ref[ref]), ref))
    days = {
        day: Period(_sum(days[day] for days in by_ref.values() if day in days), by_ref[main].get(day, Figures()))
        for day in sorted({day for days in by_ref.values() for day in days})
    }
    return JobHistory(*job, main.removeprefix(BRANCHES) or None, days)


def _sum(figures: Iterable[Figures]) -> Figures:
    return reduce(Figures.plus, figures)
