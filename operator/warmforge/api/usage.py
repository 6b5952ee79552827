"""Usage totals, as the operator keeps them in ConfigMaps. They outlive RunnerJobs and pools."""

import json
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime

from warmforge.api.names import GROUP

VERSION = 1
LEDGER = "warmforge-usage"  # the ConfigMap of the latest months; each earlier month is in LEDGER-YYYY-MM
LABEL = f"{GROUP}/usage"
KEY = "usage.json"
NO_JOB = ""  # in place of a repository: the time of pods that were starting or idle


class UnknownFormat(ValueError):
    pass


@dataclass(slots=True)
class Totals:
    jobs: int = 0
    runner_seconds: float = 0
    gpu_seconds: float = 0
    cost: float = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


@dataclass(slots=True)
class Meter:
    """Up to when a pod's time has been counted. Saved in one write with the totals, so that nothing counts twice."""

    until: float
    job_counted: bool = False


Month = dict[str, dict[str, Totals]]  # by pool and repository


@dataclass(slots=True)
class Ledger:
    months: dict[str, Month] = field(default_factory=dict)
    meters: dict[str, Meter] = field(default_factory=dict)  # by pod

    def dump(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> "Ledger":
        try:
            data = json.loads(text)
            if data["version"] != VERSION:
                raise ValueError(f"its version is {data['version']}")
            months = {
                month: {pool: {name: Totals(**t) for name, t in rows.items()} for pool, rows in pools.items()}
                for month, pools in data["months"].items()
            }
            return cls(months, {pod: Meter(**meter) for pod, meter in data["meters"].items()})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UnknownFormat(f"not usage totals of version {VERSION} ({error})") from error


def month_of(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m")


def next_month(epoch_seconds: float) -> float:
    day = datetime.fromtimestamp(epoch_seconds, UTC)
    return datetime(day.year + day.month // 12, day.month % 12 + 1, 1, tzinfo=UTC).timestamp()
