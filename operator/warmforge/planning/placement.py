"""Which placement a pool's next pod uses. A placement is "stocked out" when a pod recently got no node from it."""

from collections.abc import Iterable

from warmforge.api.pool import Placement, PoolSpec
from warmforge.api.values import seconds
from warmforge.model import Runner
from warmforge.planning.history import History

PATIENCE = 300  # seconds that a pod waits for a node, unless the placement sets fallbackAfter
LAST_PATIENCE = 1200  # the same for the last placement; a GPU node can take 15 minutes to start
# Seconds for which a pool that ran out of placements counts as having failed lately: enough for another pool to try all
# its placements, get a node and pull an image.
EXHAUSTION_MEMORY = 7200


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
        # Also skip the placements before one that is stocked out. Otherwise a long list would start over before its end
        # is reached.
        names = [placement.name for placement in self._all[:-1]]
        furthest = max((index for index, name in enumerate(names) if name in self._stocked_out), default=0)
        self._stocked_out |= set(names[:furthest])
        self._last = self._all[-1].name if self._all else ""
        self.lately_exhausted = history.stocked_out_until.get(self._last, -EXHAUSTION_MEMORY) + EXHAUSTION_MEMORY > now

    def overdue(self, runner: Runner) -> bool:
        waited = self._now - runner.created_at
        return runner.exists and runner.node is None and waited >= self._patience.get(runner.placement, LAST_PATIENCE)

    @property
    def exhausted(self) -> bool:
        """Whether the last placement is stocked out. The stock-outs of earlier placements may have expired by then."""
        return self._last in self._stocked_out

    def is_spot(self, runner: Runner) -> bool:
        return any(placement.spot and placement.name == runner.placement for placement in self._all)

    def choose_non_spot(self) -> Placement | None:
        non_spot = (placement for placement in self._all if not placement.spot)
        return next((placement for placement in non_spot if placement.name not in self._stocked_out), self.choose())

    def choose(self) -> Placement | None:
        """The first placement that is not stocked out, or else the last placement, where a pod waits longest."""
        last = self._all[-1] if self._all else None
        return next((placement for placement in self._all if placement.name not in self._stocked_out), last)
