"""How long pods and jobs have really run, whatever the clocks of the operator and of the nodes did meanwhile."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from warmforge.clock import Clock
from warmforge.controller.state.pods import RunnerPod
from warmforge.model import State
from warmforge.policy.spending import PodTime

AGREEMENT = 60  # two clocks that are this close agree; the API server's time is known only to some seconds
WATCH_LAG = 10  # a change to a pod may have happened this long before the last look at the pods
REMEMBERED_PODS = 10_000  # a pod's RunnerJob is finished after the pod has gone


class SteadyClock:
    """Wall time that ignores a jump of this machine's clock, unless the API server's clock has jumped with it."""

    def __init__(self, clock: Clock, server_time: Callable[[], float | None]) -> None:
        self._clock, self._server_time = clock, server_time
        self._offset: float | None = None  # from monotonic time
        self.on_jump: list[Callable[[float], None]] = []  # called with the size of a jump that is followed

    def __call__(self) -> float:
        wall, elapsed = self._clock(), self._clock.monotonic()
        server = self._server_time() or wall
        confirmed = abs(wall - server) <= AGREEMENT
        if self._offset is None:
            self._offset = (wall if confirmed else server) - elapsed
        elif confirmed and abs(jump := wall - elapsed - self._offset) > 1:
            self._offset += jump
            for listener in self.on_jump:
                listener(jump)
        return elapsed + self._offset

    def monotonic(self) -> float:
        return self._clock.monotonic()


@dataclass(slots=True)
class _Milestones:
    scheduled: float
    busy: float | None = None
    ended: float | None = None


class PodTimer:
    """Puts each pod's milestones on the steady clock.

    A time on a pod may come from a clock that was wrong. So it is believed only as far as it lies between the last
    look at the pods, which did not show it, and the present.
    """

    def __init__(self, clock: SteadyClock) -> None:
        self._clock = clock
        self._pods = LRUCache[str, _Milestones](REMEMBERED_PODS)  # by UID
        self._looked_at = float("-inf")
        clock.on_jump.append(self._shift)

    def note_all_seen(self) -> None:
        self._looked_at = self._clock()

    def time_on_node(self, pod: RunnerPod) -> PodTime | None:
        """The pod's time on a node so far. None until it has a node."""
        runner, now = pod.runner, self._clock()
        if runner.scheduled_at is None:
            return None

        def believed(written: float, after: float) -> float:
            return min(now, max(written, after, self._looked_at - WATCH_LAG))

        if (seen := self._pods.get(pod.uid)) is None:
            seen = self._pods[pod.uid] = _Milestones(believed(runner.scheduled_at, 0))
        if seen.busy is None and runner.state is State.BUSY:
            seen.busy = believed(runner.state_since, seen.scheduled)
        if seen.ended is None and runner.ended_at is not None:
            seen.ended = believed(runner.ended_at, seen.busy or seen.scheduled)
        return PodTime(
            pod=runner.name,
            pool=runner.pool,
            since=seen.scheduled,
            until=seen.ended or now,
            gpus=pod.gpu_count,
            price_per_hour=pod.price_per_hour or 0,
            busy_since=seen.busy,
            repository=runner.repository,
        )

    def with_true_end(self, pod: RunnerPod, wall_time: float) -> RunnerPod:
        """If a clock jumped during the pod's job, moves the pod's end to the job's start plus its real duration."""
        runner = pod.runner
        if runner.state is not State.BUSY or (spent := self.time_on_node(pod)) is None:
            return pod
        end = runner.state_since + spent.job_seconds
        if abs((runner.ended_at or wall_time) - end) <= AGREEMENT:
            return pod
        return replace(pod, runner=replace(runner, ended_at=end))

    def _shift(self, jump: float) -> None:
        self._looked_at += jump
        for seen in list(self._pods.values()):
            seen.scheduled += jump
            seen.busy = seen.busy and seen.busy + jump
            seen.ended = seen.ended and seen.ended + jump
