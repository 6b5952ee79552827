"""What the planner sees. Times are seconds since the epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause
from warmforge.api.usage import Month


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


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    pools: Sequence[Pool]
    queued: Sequence[Job] = ()
    runners: Sequence[Runner] = ()
    volumes: Sequence[Volume] = ()
    assigned: Mapping[str, Job] = field(default_factory=dict)  # by runner name: the job that GitHub gave it
    confirmed_idle: frozenset[str] = frozenset()  # retiring runners whose agent saw no job
    unlisted: frozenset[str] = frozenset()  # idle runners that GitHub lacks, or shows offline
    cordoned: frozenset[str] = frozenset()  # nodes
    exposed_volumes: frozenset[str] = frozenset()  # that an untrusted privileged job may have had
    set_aside: frozenset[int] = frozenset()  # jobs that idle runners did not get
    starved: frozenset[str] = frozenset()  # those runners
    pools_to_try: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # by job that a pool did not get
    faulty_since: Mapping[str, float] = field(default_factory=dict)  # by runner: when its `fault` was first seen
    runs_with_losses: frozenset[int] = frozenset()  # their later attempts avoid spot nodes
    usage: Month = field(default_factory=dict)  # this month's
