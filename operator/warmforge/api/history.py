"""Daily figures for each job name, as the operator keeps them in ConfigMaps. They outlive RunnerJobs."""

import base64
import gzip
import json
import re
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.names import GROUP
from warmforge.api.usage import UnknownFormat
from warmforge.api.values import Json, parse_time
from warmforge.protocol.scopes import filled_by_trusted_jobs

VERSION = 1
LABEL = f"{GROUP}/history"
KEY = "history.json.gz"
MONTHS = 13  # this one and the twelve before. A month takes over the ConfigMap of the month that long ago.
MAX_SERIES = 2000  # in a month
MAX_BYTES = 900 * 1024  # of a month, compressed; a ConfigMap holds 1 MiB
MAX_TEXT = 200  # characters of a name
MAX_LOOKUPS = 10**9  # of a job, whose own code can inflate them

BRANCHES = "refs/heads/"
USUAL_DEFAULTS = (f"{BRANCHES}main", f"{BRANCHES}master")
_SHA = re.compile(r"(?<![0-9A-Za-z])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{7,64}(?![0-9A-Za-z])")


class Series(NamedTuple):
    repository: str
    workflow: str
    job_name: str
    ref: str  # of a branch that may be the main one; empty for all other runs


OTHER_JOBS = Series("", "", "", "")  # the jobs that GitHub never named, and the series past a month's bounds


class Figures(NamedTuple):
    """Sums over some jobs."""

    jobs: int = 0
    cost: float = 0
    queued: int = 0  # the jobs whose queue time is known
    queue_seconds: int = 0
    passed: int = 0  # the rest is of these jobs alone, because the others did an unknown part of the work
    build_seconds: int = 0
    hits: int = 0
    misses: int = 0

    def plus(self, other: "Figures") -> "Figures":
        total = Figures._make(ours + theirs for ours, theirs in zip(self, other, strict=True))
        return total._replace(cost=round(total.cost, 6))


@dataclass(frozen=True, slots=True)
class FinishedJob:
    """What one RunnerJob adds to the history."""

    name: str
    month: str
    day: int
    series: Series
    figures: Figures

    @classmethod
    def of(cls, metadata: Json, spec: JobSpec, status: JobStatus) -> "FinishedJob":
        created, started = parse_time(metadata["creationTimestamp"]), parse_time(status.started_at)
        day = datetime.fromtimestamp(min(started or created, created), UTC)  # the operator's clock may have been ahead
        texts = spec.repository, spec.workflow, lasting_name(spec.job_name), spec.ref * builds_main(spec, status)
        series = Series._make(text[:MAX_TEXT] for text in texts) if spec.job_name else OTHER_JOBS
        figures = Figures(jobs=1, cost=status.cost or 0)
        if started and status.queued_at:
            figures = figures._replace(queued=1, queue_seconds=max(0, round(started - parse_time(status.queued_at))))
        if status.result == "Succeeded":
            hits, misses = (min(count or 0, MAX_LOOKUPS) for count in (status.cache.hits, status.cache.misses))
            figures = figures._replace(passed=1, build_seconds=status.duration_seconds or 0, hits=hits, misses=misses)
        return cls(metadata["name"], f"{day:%Y-%m}", day.day, series, figures)


@dataclass(slots=True)
class MonthHistory:
    month: str
    series: dict[Series, dict[int, Figures]] = field(default_factory=dict)  # by day of the month
    # The RunnerJobs that are in the figures and still exist. Saved in one write with them, so that none counts twice.
    counted: set[str] = field(default_factory=set)

    def add(self, job: FinishedJob) -> None:
        if job.name not in self.counted:
            self.counted.add(job.name)
            self._add(job.series, job.day, job.figures)

    def pack(self) -> str:
        """The stored form. Series that do not fit go to OTHER_JOBS first, so the month's sums stay right."""
        room = MAX_SERIES
        while True:
            self._keep_only(room)
            rows = [[*series, [[day, *sums] for day, sums in days.items()]] for series, days in self.series.items()]
            data = {"version": VERSION, "month": self.month, "series": rows, "counted": sorted(self.counted)}
            packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)
            if len(packed) <= MAX_BYTES or not room:
                return base64.b64encode(packed).decode()
            room = int(min(room, len(rows)) * 0.95 * MAX_BYTES / len(packed))

    @classmethod
    def load(cls, config_map: Json) -> "MonthHistory":
        try:
            data = json.loads(gzip.decompress(base64.b64decode(config_map["binaryData"][KEY])))
            if data["version"] != VERSION:
                raise ValueError(f"its version is {data['version']}")
            series = {Series(*names): {day: Figures(*sums) for day, *sums in days} for *names, days in data["series"]}
            return cls(data["month"], series, set(data["counted"]))
        except (ValueError, KeyError, TypeError, OSError, EOFError, zlib.error) as error:
            raise UnknownFormat(f"not a job history of version {VERSION} ({error})") from error

    def _add(self, series: Series, day: int, figures: Figures) -> None:
        days = self.series.setdefault(series, {})
        days[day] = days.get(day, Figures()).plus(figures)

    def _keep_only(self, room: int) -> None:
        def worth(series: Series) -> tuple[bool, int, int]:
            # A fork can make up any number of names, but not on a main branch.
            days = self.series[series]
            return bool(series.ref), len(days), sum(figures.jobs for figures in days.values())

        for series in sorted((each for each in self.series if each != OTHER_JOBS), key=worth, reverse=True)[room:]:
            for day, figures in self.series.pop(series).items():
                self._add(OTHER_JOBS, day, figures)


def month_number(month: str) -> int:
    return 12 * int(month[:4]) + int(month[5:])


def config_map_name(month: str) -> str:
    return f"warmforge-history-{month_number(month) % MONTHS}"


def lasting_name(job_name: str) -> str:
    """The job's name with `*` for each commit SHA, so that its runs stay together."""
    return _SHA.sub("*", job_name)


def builds_main(spec: JobSpec, status: JobStatus) -> bool:
    """The ref alone is not enough, because events such as `pull_request_target` carry the default branch's ref."""
    if filled_by_trusted_jobs(status.cache.scope or ""):
        return spec.ref.startswith(BRANCHES)
    return spec.event in ("push", "schedule") and spec.ref in USUAL_DEFAULTS  # some pools trust no job
