"""What every benchmark is given."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class InvalidRun(Exception):
    """The run did not do what it set out to measure, so it gives no figure."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidRun(problem)


@dataclass(frozen=True)
class Bench:
    folder: Path  # empty, and removed afterwards
    cleanup: contextlib.ExitStack  # unwound before the folder is removed
    is_small: bool

    def size(self, full: T, small: T) -> T:
        return small if self.is_small else full
