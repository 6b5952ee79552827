"""Conditions whose transition time moves only when their status does."""

from collections.abc import Iterable

from warmforge.api.reasons import Cause
from warmforge.api.values import Condition, timestamp


def condition(
    kind: str, is_true: bool, cause: Cause, previous: Iterable[Condition], now: float, generation: int | None = None
) -> Condition:
    unchanged = (old.last_transition_time for old in previous if (old.type, old.status) == (kind, str(is_true)))
    return Condition(
        type=kind,
        status="True" if is_true else "False",
        reason=cause.reason.value,
        message=cause.message,
        last_transition_time=next(unchanged, timestamp(now)),
        observed_generation=generation,
    )
