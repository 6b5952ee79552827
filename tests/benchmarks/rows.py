"""A benchmark's result, its target, and how both are printed."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    of: Literal["ratio", "figure"]
    relation: Literal["at least", "at most"]
    bound: float


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    figure: float
    baseline: float
    baseline_name: str
    target: Target | None = None
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.figure / self.baseline

    @property
    def missed(self) -> bool:
        if self.target is None:
            return False
        value = self.ratio if self.target.of == "ratio" else self.figure
        return not (value >= self.target.bound if self.target.relation == "at least" else value <= self.target.bound)

    def cells(self) -> list[str]:
        target = verdict = ""
        if self.target:
            unit = "x" if self.target.of == "ratio" else f" {self.unit}"
            target = f"{self.target.relation} {self.target.bound:g}{unit}"
            verdict = "MISSED" if self.missed else "met"
        figure, baseline = f"{number(self.figure)} {self.unit}", f"{number(self.baseline)} {self.unit}"
        return [self.name, figure, f"{baseline}, {self.baseline_name}", f"{self.ratio:.2f}x", target, verdict]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    lines = [["What", "Figure", "Baseline", "Ratio", "Target", "Result"], *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


class Rounds:
    """Measures each contender once a round, in rotating order, so that other load on the machine slows all alike."""

    def __init__(self, count: int, contenders: Mapping[str, Callable[[], float]]) -> None:
        names = list(contenders)
        self._samples: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(count):
            for name in names:
                self._samples[name].append(contenders[name]())
            names.append(names.pop(0))

    def row(self, name: str, unit: str, subject: str, baseline: str, target: Target | None) -> Row:
        note = "; ".join(f"{who}: {self._spread(who)}" for who in (subject, baseline))
        return Row(name, unit, self.median(subject), self.median(baseline), baseline, target, note)

    def median(self, name: str) -> float:
        return statistics.median(self._samples[name])

    def _spread(self, name: str) -> str:
        return f"{number(min(self._samples[name]))} to {number(max(self._samples[name]))}"
