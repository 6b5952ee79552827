"""What can go wrong, and when it does."""

import math
from collections import Counter
from enum import StrEnum


class Fault(StrEnum):
    STOCK_OUT = "stock-out"
    SLOW_NODE = "slow node"
    SLOW_PULL = "slow image pull"
    BAD_IMAGE = "bad image"
    QUOTA = "quota refusal"
    DEAD_ZONE = "volume in a dead zone"
    STUCK_ATTACH = "volume stuck attaching"
    LOST_NODE = "lost node"
    CORDON = "cordon"
    LATE_NEWS = "lagging queue view"
    PARTIAL_VIEW = "incomplete queue view"
    FALSE_IDLE = "busy runner called idle"
    OUTAGE = "GitHub outage"
    FEW_REGISTRATIONS = "registration quota low"
    WRONG_GROUP = "runner group refuses jobs"
    ZOMBIE = "zombie runner"
    NO_ROUTE = "runner cannot reach GitHub"
    HUNG = "hung runner"
    CRASH = "runner exits without a job"
    SILENT_AGENT = "silent agent"
    BAD_GPU = "node with a bad GPU"
    BUDGET_SPENT = "budget spent"
    REPOSITORY_LIMIT = "repository at its limit"
    LONG_JOB = "job over maxJobDuration"
    HOLD = "pod held after its job"
    CANCEL = "cancelled job"
    POOL_EDIT = "pool edit"
    RESTART = "operator restart"


class Faults:
    """Passing faults stop at `calm_at`. Lasting ones never do, so the planner has to work around them."""

    def __init__(self, random, clock, calm_at):
        self.fired = Counter()
        self.calm_at = calm_at
        self._random, self._clock = random, clock
        # Each run leaves some faults out and multiplies others, which reaches states that an even mix hides.
        self._weights = {fault: random.choice((0, 1, 1, 4)) for fault in Fault}
        self._until = {}

    def roll(self, fault, chance):
        """Whether the fault happens now, by chance."""
        return self._clock.now < self.calm_at and self._random.random() < chance * self._weights[fault]

    def happens(self, fault, chance):
        """Like `roll`, and counts the fault if it happens."""
        return self.roll(fault, chance) and self.note(fault)

    def note(self, fault):
        self.fired[fault] += 1
        return True

    def begin(self, fault, where=None, seconds=math.inf):
        self._until[fault, where] = max(self._until.get((fault, where), 0), self._clock.now + seconds)

    def active(self, fault, where=None):
        return self._until.get((fault, where), 0) > self._clock.now

    def affects(self, fault, where=None):
        """Like `active`, and counts the fault if it is active."""
        return self.active(fault, where) and self.note(fault)
