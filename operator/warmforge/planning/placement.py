"""Which kind of node a pool's next pod asks for."""

from collections.abc import Iterable

from warmforge.api.pool import Placement, PoolSpec
from warmforge.api.values import seconds
from warmforge.model import Runner
from warmforge.planning.history import History

PATIENCE = 300
LAST_PATIENCE = 1200  # a GPU node can take 15 minutes
TRIAL = 7200  # longer than another pool may take over all its placements, a node and an image


class Placements:
    def __init__(self, spec: PoolSpec, runners: Iterable[Runner], history: History, now: float) -> None:
        self._now = now
        self._all = spec.placements
        self._patience = {
            placement.name: seconds(placement.fallback_after)
            if placement.fallback_after
            else (LAST_PATIENCE if placement is self._all[-1] else PATIENCE)
            for placement in self._all
        }
        self._stocked_out = {name for name, until in history.stocked_out_until.items() if until > now}
        self._stocked_out |= {runner.placement for runner in runners if self.overdue(runner)}
        # Those before one that gave up are passed too, or a long list would start over before reaching its end.
        names = [placement.name for placement in self._all[:-1]]
        furthest = max((index for index, name in enumerate(names) if name in self._stocked_out), default=0)
        self._stocked_out |= set(names[:furthest])
        self._last = self._all[-1].name if self._all else ""
        self.lately_exhausted = history.stocked_out_until.get(self._last, -TRIAL) + TRIAL > now

    def overdue(self, runner: Runner) -> bool:
        waited = self._now - runner.created_at
        return runner.node is None and waited >= self._patience.get(runner.placement, LAST_PATIENCE)

    @property
    def exhausted(self) -> bool:
        """Only the last counts: by the time it gives up, the stock-outs before it are forgotten."""
        return self._last in self._stocked_out

    def is_spot(self, runner: Runner) -> bool:
        return any(placement.spot and placement.name == runner.placement for placement in self._all)

    def choose_non_spot(self) -> Placement | None:
        non_spot = (placement for placement in self._all if not placement.spot)
        return next((placement for placement in non_spot if placement.name not in self._stocked_out), self.choose())

    def choose(self) -> Placement | None:
        """The first that is not known to be out of stock, or else the last, where a pod waits longest."""
        last = self._all[-1] if self._all else None
        return next((placement for placement in self._all if placement.name not in self._stocked_out), last)
