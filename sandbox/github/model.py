"""The records that the stand-in keeps. Times are seconds on its clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sandbox.github.commits import Commit
from sandbox.github.joblog import JobLog
from sandbox.github.workflow import JobDefinition, Workflow


@dataclass(eq=False)
class Owner:
    id: int
    login: str
    type: str  # Organization or User
    repositories: list[Repository] = field(default_factory=list, repr=False)
    groups: dict[int, RunnerGroup] = field(default_factory=dict, repr=False)


@dataclass(eq=False)
class Repository:
    id: int
    owner: Owner = field(repr=False)
    name: str
    default_branch: str
    private: bool
    created_at: float
    pushed_at: float
    fork: bool = False
    archived: bool = False
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # the `vars` context
    runs: list[Run] = field(default_factory=list, repr=False)  # oldest first, here and in runs_by_state
    runs_by_state: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list), repr=False)

    @property
    def full_name(self) -> str:
        return f"{self.owner.login}/{self.name}"


Scope = Owner | Repository


@dataclass(eq=False)
class RunnerGroup:
    id: int
    name: str
    allows_public_repositories: bool
    repositories: frozenset[Repository] | None = None  # None: all

    def admits(self, repository: Repository) -> bool:
        selected = self.repositories is None or repository in self.repositories
        return selected and (repository.private or self.allows_public_repositories)


@dataclass(eq=False)
class App:
    """A GitHub App with its one installation."""

    id: int
    client_id: str
    installation_id: int
    owner: Owner
    permissions: dict[str, str]
    repositories: frozenset[Repository] | None
    created_at: float
    private_key: str = field(repr=False)
    public_key: str = field(repr=False)
    installed: bool = True


@dataclass(eq=False)
class Credential:
    kind: str  # anonymous, token, app (a JWT) or installation
    name: str  # safe to show; credentials of one name share a rate limit
    scopes: frozenset[str] = frozenset()
    app: App | None = None
    permissions: Mapping[str, str] = field(default_factory=dict)
    repositories: frozenset[Repository] | None = None
    expires_at: float = float("inf")


@dataclass(frozen=True)
class Trigger:
    event: str
    ref: str
    sha: str
    head_branch: str
    head_repository: Repository
    base_branch: str
    pull_request: int | None
    merged: bool
    actor: Owner


@dataclass(eq=False)
class Run:
    id: int
    number: int
    repository: Repository = field(repr=False)
    workflow: Workflow = field(repr=False)
    path: str
    trigger: Trigger = field(repr=False)
    commit: Commit = field(repr=False)  # what its jobs check out
    created_at: float
    html_url: str
    ghost: bool = False
    attempts: list[Attempt] = field(default_factory=list, repr=False)
    artifacts: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.workflow.name or self.path

    @property
    def status(self) -> str:
        return self.attempts[-1].status

    @property
    def conclusion(self) -> str | None:
        return self.attempts[-1].conclusion

    @property
    def jobs(self) -> list[Job]:
        """The latest attempt's jobs. A job that `needs` other jobs appears only when they have ended."""
        return list(self.attempts[-1].jobs)

    def job(self, name: str) -> Job:
        return {job.name: job for job in self.jobs}[name]


@dataclass(eq=False)
class Attempt:
    run: Run = field(repr=False)
    number: int
    started_at: float
    updated_at: float
    status: str = ""
    conclusion: str | None = None
    cancelled: bool = False
    forced: bool = False
    pending: bool = False  # waits for another run in its concurrency group
    jobs: list[Job] = field(default_factory=list, repr=False)
    released: dict[str, list[Job]] = field(default_factory=dict, repr=False)  # by the job's key in the workflow
    kept: dict[tuple[str, str], Job] = field(default_factory=dict, repr=False)  # results that a re-run carries over


@dataclass(eq=False)
class Job:
    id: int
    name: str
    attempt: Attempt = field(repr=False)
    definition: JobDefinition = field(repr=False)
    matrix: dict[str, Any] = field(repr=False)
    html_url: str = field(repr=False)
    created_at: float
    started_at: float  # GitHub fills this in while the job is still queued
    labels: list[str] = field(default_factory=list)
    group: str | None = None
    environment: str | None = None
    timeout_minutes: float = 360
    status: str = "queued"
    conclusion: str | None = None
    completed_at: float | None = None
    runner_id: int | None = None
    runner_name: str | None = None
    runner_group: RunnerGroup | None = field(default=None, repr=False)
    runner: Runner | None = field(default=None, repr=False)  # set from the offer until the end
    cancel_requested: bool = False
    steps: list[dict[str, str]] = field(default_factory=list, repr=False)
    outputs: dict[str, str] = field(default_factory=dict, repr=False)
    summary: str = field(default="", repr=False)
    output: JobLog = field(default_factory=JobLog, repr=False)

    @property
    def run(self) -> Run:
        return self.attempt.run

    @property
    def run_id(self) -> int:
        return self.run.id

    @property
    def run_attempt(self) -> int:
        return self.attempt.number

    @property
    def log(self) -> str:
        """What the job printed. `output.raw()` has the log as GitHub would show it."""
        return self.output.printed()


@dataclass(eq=False)
class Runner:
    id: int
    name: str
    labels: list[str]
    scope: Scope = field(repr=False)
    group: RunnerGroup = field(repr=False)
    secret: str = field(repr=False)
    status: str = "offline"
    version: str | None = None
    job: Job | None = field(default=None, repr=False)
    registered: bool = True
    session: str | None = field(default=None, repr=False)
    wake: Callable[[], object] | None = field(default=None, repr=False)  # set while the runner listens
    last_heard_at: float = field(default=0, repr=False)
    held_until: float = field(default=0, repr=False)  # still counts as busy, although its job was lost
    zombie: bool = field(default=False, repr=False)  # not told that its registration is gone
    reported_idle: bool = field(default=False, repr=False)

    @property
    def busy(self) -> bool:
        """As the API reports it."""
        return (self.job is not None or self.held_until > 0) and not self.reported_idle


@dataclass
class Exchange:
    """One REST request. The bodies are kept only with `record_bodies=True`."""

    method: str
    path: str  # without the API prefix and the query
    status: int  # 0 when the reply was lost
    time: float
    credential: str
    query: dict[str, str] = field(default_factory=dict)
    injected: bool = False
    seconds: float = 0  # that the answer took
    request_body: bytes | None = field(default=None, repr=False)
    response_body: bytes | None = field(default=None, repr=False)


@dataclass
class Delivery:
    """One webhook delivery."""

    guid: str
    event: str
    action: str | None
    payload: dict[str, Any] = field(repr=False)
    status: int | None = None  # the receiver's answer; 0 when there was none, None when nothing was sent
