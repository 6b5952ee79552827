"""Each job's history, and where its hit rate collapsed. Does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from statistics import median_high

from warmforge.api.history import BRANCHES, USUAL_DEFAULTS, builds_main, lasting_name
from warmforge.api.job import CacheUse, JobSpec, JobStatus
from warmforge.api.usage import month_of
from warmforge.api.values import parse_time
from warmforge.protocol.scopes import filled_by_trusted_jobs

WINDOW = 5  # the usual hit rate is the median of this many earlier runs
MIN_LOOKUPS = 10  # in a run with fewer cache lookups, one changed file could look like a collapse
MIN_USUAL = 0.5  # a job whose usual hit rate is lower has no collapses

Record = tuple[JobSpec, JobStatus]


class RunKind(StrEnum):
    """Only MAIN runs can be compared with each other."""

    MAIN = "main"  # passed, on the job's main branch
    OTHER = "other"  # passed, on a pull request, a tag or another branch
    UNFINISHED = "unfinished"  # failed, cancelled or lost, so it did an unknown part of the work


@dataclass(frozen=True, slots=True)
class JobRun:
    kind: RunKind
    started_at: float
    build_seconds: float | None
    queue_seconds: float | None
    hits: int
    misses: int
    sha: str = ""
    url: str = ""
    image: str | None = None
    description: str = ""
    cache: CacheUse = field(default_factory=CacheUse)

    @property
    def hit_rate(self) -> float | None:
        return self.hits / (self.hits + self.misses) if self.hits + self.misses else None


@dataclass(frozen=True, slots=True)
class Collapse:
    run: JobRun
    previous: JobRun
    usual: float

    @property
    def sentence(self) -> str:
        run, previous = self.run, self.previous
        fall = f"The hit rate fell from {percent(self.usual)} to {percent(run.hit_rate or 0)} on {when(run.started_at)}"
        since = "which had been built before" if run.sha == previous.sha else f"after {previous.sha[:7]}"
        image = " The job's image changed too." if run.image and previous.image not in (None, run.image) else ""
        cause = run.cache.miss_cause
        if cause and cause.cause == "image":
            image = ""
        return f"{fall}, at commit {run.sha[:7]}, {since}.{image}{f' {cause.message}' if cause else ''}"


@dataclass(frozen=True, slots=True)
class Trend:
    repository: str
    workflow: str
    job_name: str
    branch: str | None
    runs: list[JobRun]  # oldest first
    collapses: list[Collapse]

    @property
    def latest(self) -> JobRun | None:
        """The last run on the main branch, or else the last that passed."""
        passed = [run for run in self.runs if run.kind is not RunKind.UNFINISHED]
        return max(passed, key=lambda run: (run.kind is RunKind.MAIN, run.started_at), default=None)

    def in_month(self, month: str) -> "Trend":
        return replace(
            self,
            runs=[run for run in self.runs if month_of(run.started_at) == month],
            collapses=[each for each in self.collapses if month_of(each.run.started_at) == month],
        )


def trends_of(records: Iterable[Record]) -> list[Trend]:
    """Leaves out jobs that still run, and those that GitHub never named."""
    by_job: defaultdict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for spec, status in records:
        if status.phase == "Completed" and status.started_at and spec.job_name:
            by_job[spec.repository, spec.workflow, lasting_name(spec.job_name)].append((spec, status))
    trends = []
    for job, its_records in by_job.items():
        main = _main_ref(its_records)
        runs = sorted((_run(*record, main) for record in its_records), key=lambda run: run.started_at)
        trends.append(Trend(*job, main and main.removeprefix(BRANCHES), runs, list(collapses_in(runs))))
    return trends


def collapses_in(runs: Sequence[JobRun]) -> Iterator[Collapse]:
    """Where the hit rate fell to half of its usual level or less. Several low runs in a row are one collapse."""
    measured = [run for run in runs if run.kind is RunKind.MAIN and run.hits + run.misses >= MIN_LOOKUPS]
    rates = [run.hit_rate or 0 for run in measured]
    was_low = False
    for index in range(1, len(measured)):
        usual = median_high(rates[max(0, index - WINDOW) : index])
        is_low = usual >= MIN_USUAL and rates[index] <= usual / 2
        if is_low and not was_low:
            yield Collapse(measured[index], measured[index - 1], usual)
        was_low = is_low


def percent(rate: float) -> str:
    """Rounded down, as in a RunnerJob, so that 100% means no miss."""
    return f"{int(round(100 * rate, 6))}%"


def when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def _main_ref(records: list[Record]) -> str | None:
    """Guesses the default branch: a record does not name it, and a pool may trust release branches too."""
    counts = Counter(spec.ref for spec, status in records if builds_main(spec, status))
    trusted = {spec.ref for spec, status in records if filled_by_trusted_jobs(status.cache.scope or "")}
    return max(counts, key=lambda ref: (ref in trusted, ref in USUAL_DEFAULTS, counts[ref], ref), default=None)


def _run(spec: JobSpec, status: JobStatus, main: str | None) -> JobRun:
    on_main = spec.ref == main and builds_main(spec, status)
    started_at = parse_time(status.started_at)
    return JobRun(
        kind=RunKind.UNFINISHED if status.result != "Succeeded" else RunKind.MAIN if on_main else RunKind.OTHER,
        started_at=started_at,
        build_seconds=status.duration_seconds,
        queue_seconds=max(0, started_at - parse_time(status.queued_at)) if status.queued_at else None,
        hits=status.cache.hits or 0,
        misses=status.cache.misses or 0,
        sha=spec.sha,
        url=spec.url,
        image=status.image,
        description=f"{status.result}, {spec.event} on {spec.ref}, pool {spec.pool}",
        cache=status.cache,
    )
