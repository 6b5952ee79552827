"""Decides what polling reads next. Callers pass in monotonic time.

Each thing to read waits in a lane with others of its kind. The more a lane holds, the less often each member is due.
When more is due than GitHub's limits allow, the lanes share the requests by weight. So a thousand runs in one lane
cannot hold up a new run in another.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

AT_ONCE = -math.inf  # as `since`: the member is due now, before those that waited out the interval

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True, slots=True, eq=False)
class Lane:
    weight: int
    spacing: float = 0.0  # seconds of interval for each member: with 0.3, each of 200 members is due once a minute
    shortest: float = 1.0  # bounds on the interval, as multiples of the pools' pollInterval
    longest: float = math.inf
    # If set, this is a background lane: while there are no requests to spare, it gets one read in so many seconds.
    background: float = 0.0


class _Place(NamedTuple):
    since: float
    rank: float
    number: int  # settles ties, and tells a member's current place from one that it has left


@dataclass(slots=True)
class _Queue(Generic[T]):
    heap: list[tuple[_Place, T]] = field(default_factory=list)  # may hold places that their members have left
    waiting: dict[T, tuple[_Place, float]] = field(default_factory=dict)  # with the time at which each was put
    used: float = 0.0  # the cost of its reads, divided by its weight; the lane that has used least goes next
    served_at: float = -math.inf

    def head(self) -> tuple[_Place, T] | None:
        while self.heap:
            place, member = self.heap[0]
            if member in self.waiting and self.waiting[member][0] is place:
                return place, member
            heapq.heappop(self.heap)
        return None


class Lanes(Generic[T]):
    def __init__(self, lanes: Iterable[Lane], poll_interval: float) -> None:
        self.poll_interval = poll_interval
        self._queues = {lane: _Queue[T]() for lane in lanes}
        self._lane_of: dict[T, Lane] = {}
        self._numbers = itertools.count()
        self._level = 0.0  # `used` of the lane that went last, so that an idle lane saves up no credit

    def put(self, member: T, lane: Lane, since: float, now: float, rank: float = 0) -> None:
        """The member is due one interval after `since`. Among equals, the lowest rank goes first."""
        self.remove(member)
        queue, place = self._queues[lane], _Place(since, rank, next(self._numbers))
        self._lane_of[member], queue.waiting[member] = lane, (place, now)
        heapq.heappush(queue.heap, (place, member))
        if len(queue.heap) > 2 * len(queue.waiting) + 100:
            queue.heap = sorted((place, member) for member, (place, _) in queue.waiting.items())

    def remove(self, member: T) -> None:
        if lane := self._lane_of.pop(member, None):
            del self._queues[lane].waiting[member]

    def take(self, now: float, has_spare: bool, may_start: Callable[[T], bool]) -> tuple[Lane, T] | None:
        """Removes and returns the member to read now, if any. Afterwards, `charge` its lane and `put` it back."""
        due = []
        for lane, queue in self._queues.items():
            if not has_spare and now - queue.served_at < lane.background:
                continue
            if (head := queue.head()) and head[0].since + self.interval(lane) <= now and may_start(head[1]):
                due.append((max(queue.used, self._level), lane, head[1]))
        if not due:
            return None
        self._level, lane, member = min(due, key=lambda candidate: candidate[0])
        queue = self._queues[lane]
        queue.used, queue.served_at = self._level + 1 / lane.weight, now
        self.remove(member)
        return lane, member

    def charge(self, lane: Lane, cost: float) -> None:
        """Corrects the cost of a read, which `take` counted as 1."""
        self._queues[lane].used += (cost - 1) / lane.weight

    def next_due_at(self, now: float) -> float:
        """When the next lane becomes due, of those that are not due already."""
        heads = ((lane, queue.head()) for lane, queue in self._queues.items())
        times = (head[0].since + self.interval(lane) for lane, head in heads if head)
        return min((at for at in times if at > now), default=math.inf)

    def size(self, lane: Lane) -> int:
        return len(self._queues[lane].waiting)

    def interval(self, lane: Lane) -> float:
        spread = min(self.size(lane) * lane.spacing, lane.longest * self.poll_interval)
        return max(lane.shortest * self.poll_interval, spread)

    def overdue(self, lane: Lane, now: float) -> float:
        """For how many seconds the lane's most overdue member has been due."""
        interval, waiting = self.interval(lane), self._queues[lane].waiting
        return now - min([now, *(max(place.since + interval, put_at) for place, put_at in waiting.values())])
