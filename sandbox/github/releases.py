"""Releases of the runner, and when each stops working."""

from collections.abc import Callable

from sandbox.actions_runner import VERSION

_GRACE_SECONDS = 30 * 86_400


def _ordinal(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.removeprefix("v").split("."))


class Releases:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._minimum, self._minimum_since = "0", 0.0
        self.published_at = {VERSION: clock()}

    @property
    def latest(self) -> str:
        return max(self.published_at, key=_ordinal)

    def publish(self, version: str) -> None:
        _ordinal(version)
        self.published_at[version] = self._clock()

    def set_minimum(self, version: str) -> None:
        _ordinal(version)
        self._minimum, self._minimum_since = version, self._clock()

    def deprecates_at(self, version: str) -> float | None:
        """30 days after the next release, or when a minimum cut it off. Raises ValueError for a malformed version."""
        own = _ordinal(version)
        times = [time + _GRACE_SECONDS for other, time in self.published_at.items() if _ordinal(other) > own]
        if own < _ordinal(self._minimum):
            times.append(self._minimum_since)
        return min(times, default=None)

    def refuses(self, version: str) -> bool:
        deadline = self.deprecates_at(version)
        return deadline is not None and deadline <= self._clock()
