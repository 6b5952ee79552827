"""The things that polling reads, what it remembers of each, and the lane in which each waits."""

import math
from dataclasses import dataclass, field
from enum import Enum

from warmforge.api.reasons import Cause
from warmforge.github.conditional import Answers
from warmforge.github.models import RunSummary
from warmforge.queue.lanes import AT_ONCE, Lane
from warmforge.queue.view import LISTING_LAG
from warmforge.queue.workflows import Usage, Workflows

QUIET_AFTER = 120.0  # a repository with no activity for this long is "quiet"
STARTING_FOR = 60.0  # how long a new run may show no job before it counts as a ghost

# The jobs of a run.
NEW_RUNS = Lane(weight=8)  # not read yet; the newest goes first
EARLIER_RUNS = Lane(weight=3)  # not read yet, of unknown workflows, and older than the first look at their repository
STARTING_RUNS = Lane(weight=2, spacing=0.5, shortest=0.4)  # no job is unfinished, so one should appear any moment
WAITING_RUNS = Lane(weight=10, spacing=2, longest=3.5)  # a job of ours is queued, so a pod may be held for it
OUR_RUNS = Lane(weight=6, spacing=2, longest=3.5)
UNKNOWN_RUNS = Lane(weight=3, spacing=2)
NEW_OTHER_RUNS = Lane(weight=2, background=10)
OTHER_RUNS = Lane(weight=1, spacing=2, background=10)  # also ghosts, and others in which nothing runs

# A repository's newest runs, and an organization's most recently pushed repositories.
OUR_REPOSITORIES = Lane(weight=12, spacing=0.5)
OTHER_REPOSITORIES = Lane(weight=4, spacing=1)
OUR_QUIET_REPOSITORIES = Lane(weight=2, spacing=3)
QUIET_REPOSITORIES = Lane(weight=6, spacing=0.3, background=2)
UNUSED_REPOSITORIES = Lane(weight=1, spacing=0.3, background=10)  # with no run for over a month

# Whole lists: a repository's unfinished runs, which show the re-run of an old run, and an organization's repositories.
SCANS = Lane(weight=5, spacing=6)
QUIET_SCANS = Lane(weight=1, spacing=8, shortest=60, background=30)

LANES = (
    *(NEW_RUNS, OUR_REPOSITORIES, WAITING_RUNS, OUR_RUNS, STARTING_RUNS, OTHER_REPOSITORIES, UNKNOWN_RUNS, SCANS),
    *(EARLIER_RUNS, OUR_QUIET_REPOSITORIES, NEW_OTHER_RUNS, QUIET_REPOSITORIES, OTHER_RUNS),
    *(UNUSED_REPOSITORIES, QUIET_SCANS),
)


@dataclass(eq=False, slots=True, kw_only=True)
class Resource:
    """One list on GitHub that polling reads again and again."""

    answers: Answers = field(default_factory=dict)  # of its latest read, for their ETags
    since: float = AT_ONCE  # it is due one interval after this
    rank: float = 0
    is_being_read: bool = False
    failures: int = 0  # in a row
    was_slow: bool = False
    problem: Cause | None = None


class RepositoryList(Resource):
    """All repositories of the organization."""


class RecentPushes(Resource):
    """The organization's most recently pushed repositories."""


@dataclass(eq=False, slots=True)
class RunScan(Resource):
    """All unfinished runs of a repository."""

    repository: "WatchedRepository"
    is_first: bool = True
    sampled_at: float = -math.inf  # when it last listed successful runs too


@dataclass(eq=False, slots=True)
class WatchedRepository(Resource):
    """As a resource: the repository's newest runs."""

    name: str
    runs: dict[int, "WatchedRun"] = field(default_factory=dict)
    sampled: dict[str, int] = field(default_factory=dict)  # by workflow: the latest successful run that was read
    scan: RunScan | None = None  # None while the newest runs include all that could be unfinished
    newest: tuple[RunSummary, ...] | None = None
    active_at: float = -math.inf
    webhook_at: float = -math.inf
    pushed_at: str = ""
    is_hinted: bool = False  # it may have a new run, so it is read ahead of other quiet repositories
    is_unused: bool = False
    readable_at: float = -math.inf  # when GitHub last did not refuse it

    def is_quiet(self, now: float) -> bool:
        return now - self.active_at > QUIET_AFTER


class Progress(Enum):
    UNREAD = "its jobs have not been read yet"
    WAITING = "a job of ours is queued"
    RUNNING = "a job is running"
    BLOCKED = "its jobs wait for other runners, or for approval"
    EMPTY = "no job is unfinished"


@dataclass(eq=False, slots=True)
class WatchedRun(Resource):
    """As a resource: the run's jobs."""

    repository: WatchedRepository
    id: int
    changed_at: float  # when it was found, or changed its status
    listed: RunSummary | None = None  # None if only a webhook or the published queue has named it
    listed_at: float = -math.inf
    read_at: float | None = None  # when its jobs were last listed
    has_ended: bool = False
    progress: Progress = Progress.UNREAD
    is_earlier: bool = False  # it began before the first look at its repository
    is_ours: bool = False  # one of its jobs has asked for a pool's labels

    @property
    def workflow(self) -> str:
        return self.listed.workflow_path if self.listed else ""

    @property
    def has_succeeded(self) -> bool:
        return self.has_ended and self.listed is not None and self.listed.conclusion == "success"

    @property
    def is_stalled(self) -> bool:
        """Nothing runs, so nothing can happen without a change that the repository's list of runs would show."""
        in_progress = self.listed is not None and self.listed.status == "in_progress"
        return self.progress in (Progress.BLOCKED, Progress.EMPTY) and not in_progress

    @property
    def may_lack_jobs(self) -> bool:
        """Its jobs were last listed so soon after it changed that the list may have lagged."""
        return not self.is_earlier and (self.read_at is None or self.read_at - self.changed_at < LISTING_LAG)


def lane_of(resource: Resource, workflows: Workflows, now: float) -> Lane:
    match resource:
        case WatchedRun():
            return _lane_of_run(resource, workflows.usage(resource.repository.name, resource.workflow), now)
        case WatchedRepository() if resource.is_quiet(now) and not resource.is_hinted:
            if workflows.used_by(resource.name):
                return OUR_QUIET_REPOSITORIES
            return UNUSED_REPOSITORIES if resource.is_unused else QUIET_REPOSITORIES
        case WatchedRepository():
            return OUR_REPOSITORIES if workflows.used_by(resource.name) else OTHER_REPOSITORIES
        case RunScan() if resource.repository.is_quiet(now):
            return QUIET_SCANS
        case RecentPushes():
            return OUR_REPOSITORIES
    return SCANS


def _lane_of_run(run: WatchedRun, usage: Usage, now: float) -> Lane:
    if run.progress is Progress.WAITING:
        return WAITING_RUNS
    usage = Usage.OURS if run.is_ours else usage
    if run.progress is Progress.UNREAD:
        if usage is Usage.OTHER:
            return NEW_OTHER_RUNS
        return EARLIER_RUNS if usage is Usage.UNKNOWN and run.is_earlier else NEW_RUNS
    is_recent = now - run.changed_at < STARTING_FOR
    if run.progress is Progress.EMPTY and is_recent:
        return STARTING_RUNS
    if usage is Usage.OTHER:
        return OTHER_RUNS
    if run.is_stalled and not run.is_ours and run.since != AT_ONCE:
        return UNKNOWN_RUNS if run.may_lack_jobs else OTHER_RUNS
    return OUR_RUNS if usage is Usage.OURS else UNKNOWN_RUNS


def repository_of(resource: Resource) -> WatchedRepository | None:
    if isinstance(resource, WatchedRun | RunScan):
        return resource.repository
    return resource if isinstance(resource, WatchedRepository) else None
