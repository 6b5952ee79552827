"""What went wrong lately in a pool, and how long to back off because of it.

The planner reads a History, and only `warmforge.controller.runners.lifecycle` changes it. It is kept in memory: losing
it in a restart costs one early retry and nothing else.
"""

from dataclasses import dataclass, field

from warmforge.api.reasons import MACHINE_TAKEN, Cause, Reason
from warmforge.planning.actions import Remove

FIRST_DELAY = 5.0
LONGEST_DELAY = 300.0
LONGEST_REFUSAL_DELAY = 30.0  # a refused pod costs nothing, and a quota frees up as jobs end
OUTDATED_DELAY = 900.0  # only a new image helps, and each try may start a GPU node
FAILURES_BEFORE_PROBING = 2
# When a failing pool is offered a job again. By then, another pool that took over its jobs has had time to get a node.
SECOND_CHANCE = 1800.0
STOCK_OUT_MEMORY = 600.0  # how long a placement that gave no node is skipped
RELOCATION_TIME = 60.0  # from removing a pod that got no node until its replacement exists, at most
VOLUME_PAUSE = 60.0  # long enough for the replacement not to pick another volume in the same bad zone
VOLUME_SUSPICION = 1800.0  # how long a volume that failed is avoided
NODE_SUSPICION = 1800.0  # how long a node that failed the GPU check is avoided; an autoscaler removes it by then


@dataclass(slots=True)
class History:
    failure: Cause | None = None
    failures: int = 0
    failed_at: float = 0.0
    retry_at: float = 0.0
    stocked_out_until: dict[str, float] = field(default_factory=dict)  # by placement
    volumes_paused_until: float = 0.0
    suspect_until: dict[str, float] = field(default_factory=dict)  # by volume
    restricted: bool = False  # the namespace enforces the Pod Security level `restricted`
    bad_nodes_until: dict[str, float] = field(default_factory=dict)  # by node that failed the GPU check

    @property
    def probing(self) -> bool:
        """Whether the pool starts only one pod at a time, until a pod works."""
        return self.failures >= FAILURES_BEFORE_PROBING

    def just_left_a_placement(self, now: float) -> bool:
        return any(now < until - STOCK_OUT_MEMORY + RELOCATION_TIME for until in self.stocked_out_until.values())

    def due_second_chance(self, now: float) -> bool:
        return now - self.failed_at > SECOND_CHANCE

    def note_failure(self, cause: Cause, attempted_at: float, now: float) -> None:
        self.failure = cause
        if attempted_at < self.failed_at:
            return  # pods that were started together and failed together count once
        self.failures += 1
        self.failed_at = now
        if cause.reason is Reason.RUNNER_OUTDATED:
            self.failures, self.retry_at = max(self.failures, FAILURES_BEFORE_PROBING), now + OUTDATED_DELAY
            return
        longest = LONGEST_REFUSAL_DELAY if cause.reason is Reason.POD_REFUSED else LONGEST_DELAY
        self.retry_at = now + min(FIRST_DELAY * 2 ** min(self.failures - 1, 16), longest)

    def note_success(self, attempted_at: float) -> None:
        if attempted_at >= self.failed_at:
            self._clear_failures()

    def note_accepted(self, now: float) -> None:
        if self.failure and self.failure.reason is Reason.POD_REFUSED:
            self.note_success(now)

    def note_connected(self, attempted_at: float) -> None:
        if self.failure and self.failure.reason is Reason.RUNNER_CANNOT_CONNECT:
            self.note_success(attempted_at)

    def _clear_failures(self) -> None:
        self.failure, self.failures, self.retry_at = None, 0, 0.0

    def note_volume_trouble(self, volume: str | None, now: float) -> None:
        self.volumes_paused_until = now + VOLUME_PAUSE
        self.suspect_until = {name: until for name, until in self.suspect_until.items() if until > now}
        if volume:
            self.suspect_until[volume] = now + VOLUME_SUSPICION

    def note_bad_node(self, node: str, now: float) -> None:
        self.bad_nodes_until = {name: self.bad_nodes_until[name] for name in self.bad_nodes(now)}
        self.bad_nodes_until[node] = now + NODE_SUSPICION

    def bad_nodes(self, now: float) -> list[str]:
        return [node for node, until in self.bad_nodes_until.items() if until > now]

    def note_removal(self, removal: Remove, now: float) -> None:
        runner, reason = removal.runner, removal.cause.reason
        if removal.failed and reason in MACHINE_TAKEN:  # an everyday event on spot nodes, and no fault of the pool
            self.retry_at = max(self.retry_at, now + FIRST_DELAY)
        elif removal.failed:
            self.note_failure(removal.cause, runner.created_at, now)
        elif removal.force and runner.volume:  # the volume stays attached to the dead node for minutes
            self.suspect_until[runner.volume] = now + VOLUME_SUSPICION
        elif reason is Reason.VOLUME_UNAVAILABLE:
            self.note_volume_trouble(runner.volume, now)
            # Keep skipping the stocked-out placements, so that the replacement pod stays on this one's placement.
            # Otherwise no pod would ever wait long enough for a slow node.
            for placement, until in self.stocked_out_until.items():
                if until > runner.created_at:
                    self.stocked_out_until[placement] = max(until, now + VOLUME_PAUSE)
        elif reason is Reason.PLACEMENT_EXHAUSTED:
            self.stocked_out_until[runner.placement] = now + STOCK_OUT_MEMORY
