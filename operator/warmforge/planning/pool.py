"""The plan for one pool: sort its pods, offer room to the queue, then grow or shrink to the demand."""

from collections.abc import Sequence
from dataclasses import dataclass

from warmforge.api.reasons import Cause, Reason
from warmforge.model import Pool, Runner, State, Volume
from warmforge.planning import budgets, deadlines
from warmforge.planning.actions import Action, Create, PoolReport, Remove, Retire
from warmforge.planning.history import History
from warmforge.planning.matching import Room
from warmforge.planning.placement import Placements
from warmforge.planning.snapshot import Snapshot
from warmforge.planning.volumes import FreeVolumes
from warmforge.policy.schedule import idle_runners_wanted

IDLE_GRACE = 10  # GitHub hands out a job within seconds, and the queue may not show that job yet
HANDOVER = 8  # how long a new pod may wait for the warm volume of one that is ending
_NEEDS_OWN_NODE = (
    "A privileged pod needs a node with no other runner, no operator and no shared cache. "
    "Add a node or, on a test cluster, set the chart's dockerSharesNodes. "
)


@dataclass(frozen=True, slots=True)
class Demand:
    jobs: int
    reruns: int  # of those jobs, how many repeat a lost one
    set_aside: int
    held_back: int
    barred: Cause | None  # why a queued job must not get one of its runners

    @property
    def obstacle(self) -> Cause | None:
        return deadlines.NOT_ASSIGNED if self.set_aside else self.barred if self.held_back else None


class PoolPlanner:
    def __init__(
        self, pool: Pool, runners: Sequence[Runner], volumes: Sequence[Volume], history: History, snapshot: Snapshot
    ) -> None:
        self.actions: list[Action] = []
        self._pool, self._history, self._snapshot, self._now = pool, history, snapshot, snapshot.now
        self._volumes = volumes
        self._overrun = budgets.pool_overrun(pool, snapshot)
        self._spare = idle_runners_wanted(pool.spec, self._now)
        exposed = () if pool.spec.exposes_nodes else snapshot.exposed_volumes  # such a pool exposes each that it uses
        self._free_volumes = FreeVolumes(pool.spec.effective_volume, volumes, runners, history, self._now, exposed)
        unregistered = [r for r in runners if r.state is State.STARTING and r.ended_at is None and r.deleted_at is None]
        self._placements = Placements(pool.spec, unregistered, history, self._now)
        self._bound = {volume.name for volume in volumes if volume.bound}
        self._starting: list[Runner] = []
        self._idle: list[Runner] = []
        self._busy = self._claiming = self._slots_taken = self._handovers = self._moving = 0
        self._replacing = self._paced = False
        for runner in runners:
            self._sort(runner)

    def _sort(self, runner: Runner) -> None:
        snapshot, now = self._snapshot, self._now
        if runner.deleted_at is None or now - runner.deleted_at < deadlines.STUCK_DELETION:
            self._slots_taken += not runner.stopped
        job = snapshot.assigned.get(runner.name)
        if runner.volume and now - (runner.ended_at or (job and job.completed_at) or 0) < HANDOVER:
            self._handovers += 1
        action: Retire | Remove | None = None
        if runner.deleted_at is not None:
            action = deadlines.while_deleted(runner, now)
        elif runner.ended_at is not None:
            action = deadlines.after_end(runner, snapshot)
        elif deadlines.has_job(runner, snapshot):
            action = deadlines.while_busy(runner, snapshot, self._pool.spec.budget.max_job_duration)
            self._busy += 1
            self._claiming += deadlines.is_claiming(runner, snapshot)
        elif runner.state is State.RETIRING:
            action = deadlines.while_retiring(runner, self._pool.queue_complete, snapshot)
        elif runner.state is State.IDLE:
            if not (action := deadlines.while_idle(runner, self._pool, snapshot)):
                self._idle.append(runner)
        elif not (
            action := deadlines.while_starting(
                runner, self._pool, self._placements, runner.volume in self._bound, snapshot
            )
        ):
            self._starting.append(runner)
        if action:
            self.actions.append(action)
        # The history must learn of a setback before the pod's replacement is planned.
        if isinstance(action, Remove):
            self._replacing |= action.failed or action.cause.reason is Reason.VOLUME_UNAVAILABLE
            self._moving += action.cause.reason in (Reason.VOLUME_UNAVAILABLE, Reason.PLACEMENT_EXHAUSTED)

    @property
    def starting(self) -> int:
        return len(self._starting) + sum(isinstance(action, Create) for action in self.actions)

    @property
    def _problem(self) -> Cause | None:
        if self._pool.draining_since is not None:
            return Cause(Reason.DRAINING, f"The pool starts no more pods, and waits for {self._busy} running jobs.")
        # Only a pod that works clears a failure, and a pool without jobs starts none.
        failure = None if self._history.due_second_chance(self._now) else self._history.failure
        return self._pool.blocked or self._overrun or failure

    def room(self) -> Room:
        free = max(0, self._pool.spec.max_runners - self._busy) + self._claiming
        at_hand = len(self._idle) + self._claiming
        if self._overrun:
            return Room(soon=self._claiming, eventually=self._claiming)
        if self._pool.blocked or self._pool.draining_since is not None:
            return Room(soon=at_hand, eventually=at_hand)
        if self._history.failure or self._placements.exhausted:
            promising = sum(runner.node is not None and runner.fault is None for runner in self._starting)
            if not self._placements.exhausted and self._history.due_second_chance(self._now):
                promising = max(promising, 1)  # only a pod that works clears a failure, and a pod needs a job
            soon = min(free, at_hand + promising)
        else:
            soon = free
        # A pod that starts again elsewhere, or without its volume, is still on its way.
        moving = max(self._moving, self._history.volumes_paused_until > self._now)
        underway = at_hand + len(self._starting) + moving - self._spare
        on_trial = self._history.failure is not None or self._placements.lately_exhausted
        return Room(soon=soon, eventually=free, underway=max(0, min(soon, underway)), on_trial=on_trial)

    def meet(self, demand: Demand, may_start: int | None) -> PoolReport:
        spec = self._pool.spec
        queued = max(0, demand.jobs - self._claiming)
        spare = 0 if demand.barred else self._spare  # a job that is over its budget would take each
        wanted = 0 if self._overrun else min(queued + spare, max(0, spec.max_runners - self._busy))
        missing = wanted - len(self._starting) - len(self._idle)
        self.actions.extend(self._free_volumes.discard())
        self._paced = may_start is not None and missing > may_start
        if missing > 0:
            steady = sum(not self._placements.is_spot(runner) for runner in self._starting + self._idle)
            self._grow(missing if may_start is None else min(missing, may_start), demand.reruns - steady)
        elif missing < 0 and self._pool.queue_complete:
            self._shrink(-missing)
        return PoolReport(
            queued=queued + demand.set_aside + demand.held_back,
            starting=len(self._starting),
            idle=len(self._idle),
            busy=self._busy,
            volumes=len(self._volumes),
            problem=self._problem,
            waiting=self._waiting_for(queued) if queued else demand.obstacle,
        )

    def _grow(self, count: int, steady: int) -> None:
        pool, history = self._pool, self._history
        if pool.blocked or pool.draining_since is not None or self._replacing or history.retry_at > self._now:
            return
        count = min(count, pool.spec.max_runners - self._slots_taken)
        if history.probing:
            count = min(count, 1 - sum(r.created_at >= history.failed_at for r in self._starting + self._idle))
        usual, not_spot = self._placements.choose(), self._placements.choose_steady()
        for number in range(count):
            placement = not_spot if number < steady else usual
            volume = self._free_volumes.take_warmest()
            if volume is None and self._handovers > 0:
                self._handovers -= 1
                continue
            self.actions.append(
                Create(pool.name, placement, volume, new_volume=not volume and self._free_volumes.take_new())
            )

    def _shrink(self, count: int) -> None:
        cause = Cause(Reason.NOT_NEEDED, "The pool has more runners than jobs.")
        furthest_from_ready = sorted(self._starting, key=lambda r: (r.node is not None, -r.created_at, r.name))
        for runner in furthest_from_ready[:count]:
            # Remembering the stock-out keeps the jobs that moved to another pool from coming straight back.
            overdue = self._placements.overdue(runner)
            self.actions.append(
                Remove(runner, deadlines.exhausted(runner, "It is no longer needed.") if overdue else cause)
            )
        rested = sorted((r for r in self._idle if self._now - r.state_since > IDLE_GRACE), key=lambda r: r.state_since)
        self.actions.extend(Retire(runner, cause) for runner in rested[: max(0, count - len(self._starting))])

    def _waiting_for(self, queued: int) -> Cause:
        if len(self._idle) >= queued:
            return Cause(Reason.AWAITING_ASSIGNMENT, "Runners are idle, and GitHub has yet to hand them the jobs.")
        if self._problem:
            return self._problem
        for runner in self._starting:
            if runner.fault:
                return runner.fault
            if runner.unschedulable:
                rule = _NEEDS_OWN_NODE if self._pool.spec.privileged and "anti-affinity" in runner.unschedulable else ""
                return Cause(Reason.UNSCHEDULABLE, f"{rule}No node fits pod {runner.name}: {runner.unschedulable}")
        limit = self._pool.spec.max_runners
        if queued + self._busy > limit:
            return Cause(Reason.POOL_FULL, f"The pool is at its maxRunners of {limit}; raise that to run more at once.")
        if self._paced:
            return Cause(Reason.REGISTRATION_PACED, "As many pods are starting as GitHub lets register in ten minutes.")
        for runner in self._starting:
            if runner.node and runner.running_since is None:
                return Cause(Reason.RUNNERS_STARTING, f"Pod {runner.name} has a node, and is pulling its images.")
        return Cause(Reason.RUNNERS_STARTING, "Pods are starting.")
