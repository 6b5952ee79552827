"""Jobs, pools, runners and volumes, as the queue, the planner and the controller share them.

Times are seconds since the epoch.
"""

from dataclasses import dataclass
from enum import StrEnum

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause


class State(StrEnum):
    STARTING = "starting"  # not registered, so it cannot have a job
    IDLE = "idle"
    BUSY = "busy"
    RETIRING = "retiring"  # deregistered; its agent has yet to confirm that no job slipped in


@dataclass(frozen=True, slots=True)
class Job:
    id: int
    api_url: str
    repository: str
    run_id: int
    run_attempt: int
    labels: frozenset[str]  # lower case
    status: str
    created_at: float
    name: str = ""
    url: str = ""
    conclusion: str | None = None
    completed_at: float | None = None
    runner_id: int | None = None
    runner_name: str | None = None


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    spec: PoolSpec
    revision: str
    blocked: Cause | None = None  # why a new pod could not register now
    queue_complete: bool = True  # the view of its jobs is fresh and whole
    draining_since: float | None = None
    may_register: int | None = None  # how many pods of its target can register in time; None if GitHub sets no limit


@dataclass(frozen=True, slots=True)
class Runner:
    """A runner pod."""

    name: str
    pool: str
    revision: str
    state: State
    created_at: float
    state_since: float
    placement: str = ""
    volume: str | None = None
    job_id: int | None = None
    node: str | None = None
    scheduled_at: float | None = None
    unschedulable: str | None = None  # the scheduler's explanation
    mounted: bool = False  # its volumes are in place
    running_since: float | None = None  # of the job's container
    fault: Cause | None = None  # what keeps a container from starting
    ended_at: float | None = None  # of the job's container
    exit: Cause | None = None  # why it ended, should it turn out to have had no job
    stopped: bool = False  # every container has ended, so it holds neither GPU nor volume
    had_job: bool = False
    refused: bool = False  # its job may not run, and is held before the first step
    deleted_at: float | None = None  # when its deletion should be over
    repository: str = ""  # of its job
    reserved_for: str = ""  # the one repository that it is registered with
    avoids_nodes: bool = False  # that failed the GPU check
    held_until: float | None = None  # its job is over, and it stays for debugging


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    pool: str
    bound: bool
    last_used: float
    size_bytes: int
    stored_bytes: int = 0
    deleted: bool = False
