"""Parts of a RunnerPool's spec that bound its spending: budgets, and idle runners by time of week."""

from typing import Annotated, Literal

from pydantic import Field

from warmforge.api.values import Duration, Model, text

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[
    str,
    text(
        r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$", 'write a time in quotes, such as "08:00" or "24:00"', max_length=5
    ),
]
Amount = Annotated[float, Field(ge=0, le=1e12)]


class MonthlyLimits(Model):
    gpu_hours_per_month: Amount | None = None
    """The most GPU-hours in a calendar month. Months are in UTC."""
    cost_per_month: Amount | None = None
    """The highest cost in a calendar month, calculated from the placements' `pricePerHour`."""


class RepositoryBudget(MonthlyLimits):
    max_runners: int | None = Field(default=None, ge=1, le=10_000)
    """The most jobs that one repository may run on this pool at once."""


class Budget(MonthlyLimits):
    max_job_duration: Duration | None = None
    """The longest that a job may run. A job that runs longer is ended, and fails. No other limit of the budget ends a job."""
    per_repository: RepositoryBudget | None = None
    """Limits that apply to each repository separately, on this pool. They count the time of the repository's jobs, and not the time that pods spend starting or idle."""


class Schedule(Model):
    days: list[Day] = Field(default_factory=list, max_length=7)
    """The days on which the period starts. Default: every day."""
    start: TimeOfDay = "00:00"
    """The time of day at which the period starts, such as `"08:00"`."""
    end: TimeOfDay = "24:00"
    """The time of day at which the period ends. If this is not later than `start`, the period ends on the next day."""
    time_zone: str = Field(default="UTC", max_length=64)
    """The time zone of `start` and `end`, as an IANA name such as `Europe/Berlin`."""
    min_idle_runners: int = Field(ge=0, le=10_000)
    """The number of idle runners during the period, in place of the pool's `minIdleRunners`. `maxRunners` still applies."""
