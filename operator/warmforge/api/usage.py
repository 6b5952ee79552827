"""Usage totals, as the operator keeps them in ConfigMaps. They outlive RunnerJobs and pools."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from warmforge.api.names import GROUP
from warmforge.api.values import Json

VERSION = 1
LEDGER = "warmforge-usage"  # the ConfigMap of the latest months; each earlier month is in LEDGER-YYYY-MM
JOURNAL = "warmforge-usage-journal"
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
        return Totals(
            self.jobs + other.jobs,
            self.runner_seconds + other.runner_seconds,
            self.gpu_seconds + other.gpu_seconds,
            self.cost + other.cost,
        )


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

    def add(self, other: "Ledger") -> None:
        for month, pools in other.months.items():
            for pool, rows in pools.items():
                own = self.months.setdefault(month, {}).setdefault(pool, {})
                for repository, totals in rows.items():
                    own[repository] = own.get(repository, Totals()) + totals
        self.meters |= other.meters

    def dump(self, **more: str) -> str:
        return json.dumps({"version": VERSION, **more, **asdict(self)}, separators=(",", ":"))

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


@dataclass(frozen=True, slots=True)
class Journal:
    """What the pods that have ended since a save of the ledger add to it."""

    follows: str  # the fingerprint of that save
    added: Ledger

    def dump(self) -> str:
        return self.added.dump(follows=self.follows)

    @classmethod
    def load(cls, text: str) -> "Journal":
        added = Ledger.load(text)
        return cls(json.loads(text).get("follows", ""), added)

    def add_to(self, ledger: Ledger, its_text: str) -> None:
        """Adds nothing to a later save, which has all of the journal already."""
        if self.follows == fingerprint(its_text):
            ledger.add(self.added)


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def text_of(config_map: Json) -> str:
    return str(config_map.get("data", {}).get(KEY, ""))


def month_of(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m")


def next_month(epoch_seconds: float) -> float:
    day = datetime.fromtimestamp(epoch_seconds, UTC)
    return datetime(day.year + day.month // 12, day.month % 12 + 1, 1, tzinfo=UTC).timestamp()
