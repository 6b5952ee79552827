"""The few fields that we keep of GitHub's large answers."""

import sys
from dataclasses import dataclass
from functools import lru_cache

from warmforge.api.values import Json, parse_time
from warmforge.model import Job

# A run in any of these states can have a queued job, for example while another of its jobs waits for approval.
UNFINISHED = ("queued", "in_progress", "waiting", "pending")


@dataclass(frozen=True, slots=True)
class Repository:
    name: str
    default_branch: str
    runs_workflows: bool
    private: bool = False
    pushed_at: str = ""
    id: int = 0


@dataclass(frozen=True, slots=True)
class RunnerGroup:
    id: int
    name: str
    allows_public_repositories: bool
    is_unrestricted: bool  # not limited to selected repositories or workflows
    visibility: str = "all"  # or "selected" repositories, or "private" ones


@dataclass(frozen=True, slots=True)
class WorkflowRun:
    id: int
    attempt: int
    status: str
    created_at: str
    event: str
    head_branch: str | None
    head_sha: str
    from_fork: bool
    workflow_path: str
    cancelled: bool
    repository_id: int
    repository: str  # its name now, even if it was asked for by a former one


@dataclass(frozen=True, slots=True)
class RunSummary:
    """What polling needs of a run in a list."""

    id: int
    attempt: int
    status: str
    conclusion: str | None
    workflow_path: str
    created_at: str
    updated_at: str


@dataclass(frozen=True, slots=True)
class NewestRuns:
    """The first page of a repository's runs."""

    runs: tuple[RunSummary, ...]
    total: int
    repository: str | None  # its name now, which differs after a rename; None if there is no run


@dataclass(frozen=True, slots=True)
class RegisteredRunner:
    id: int
    name: str
    online: bool
    busy: bool


def parse_repository(data: Json) -> Repository:
    usable = not (data.get("archived") or data.get("disabled"))
    return Repository(
        data["full_name"].lower(),
        data.get("default_branch") or "",
        usable,
        bool(data.get("private")),
        data.get("pushed_at") or "",
        data.get("id") or 0,
    )


def parse_group(data: Json) -> RunnerGroup:
    unrestricted = data.get("visibility") == "all" and not data.get("restricted_to_workflows")
    public = bool(data.get("allows_public_repositories"))
    return RunnerGroup(int(data["id"]), data["name"], public, unrestricted, data.get("visibility") or "all")


def parse_run(data: Json) -> WorkflowRun:
    head = data.get("head_repository") or {}  # null once a fork is deleted
    return WorkflowRun(
        id=data["id"],
        attempt=data.get("run_attempt") or 1,
        status=data.get("status") or "",
        created_at=data["created_at"],
        event=data["event"],
        head_branch=data.get("head_branch"),
        head_sha=data["head_sha"],
        from_fork=head.get("id") != data["repository"]["id"],
        workflow_path=_workflow_path(data),
        cancelled=data.get("conclusion") == "cancelled",
        repository_id=data["repository"]["id"],
        repository=data["repository"]["full_name"].lower(),
    )


def parse_run_summary(data: Json) -> RunSummary:
    return RunSummary(
        id=data["id"],
        attempt=data.get("run_attempt") or 1,
        status=sys.intern(data.get("status") or ""),
        conclusion=sys.intern(data["conclusion"]) if data.get("conclusion") else None,
        workflow_path=sys.intern(_workflow_path(data)),
        created_at=data["created_at"],
        updated_at=data.get("updated_at") or "",
    )


def parse_newest_runs(data: Json) -> NewestRuns:
    listed = data["workflow_runs"]
    runs = tuple(map(parse_run_summary, listed))
    return NewestRuns(runs, data["total_count"], listed[0]["repository"]["full_name"].lower() if listed else None)


def _workflow_path(run: Json) -> str:
    path: str = run.get("path") or ""
    return path.partition("@")[0]


def parse_registration(data: Json) -> RegisteredRunner:
    return RegisteredRunner(data["id"], data["name"], data["status"] == "online", data["busy"])


@lru_cache(maxsize=1024)
def _labels(labels: tuple[str, ...]) -> frozenset[str]:
    return frozenset(label.lower() for label in labels)


def parse_job(data: Json, api_url: str, repository: str) -> Job:
    # A job that never ran has runner_id 0.
    named = (
        (int(data["runner_id"]), str(data["runner_name"]))
        if data.get("runner_id") and data.get("runner_name")
        else None
    )
    runner = named if data["status"] in ("in_progress", "completed") else None
    return Job(
        id=int(data["id"]),
        api_url=api_url,
        repository=sys.intern(repository),
        run_id=int(data["run_id"]),
        run_attempt=int(data.get("run_attempt") or 1),
        labels=_labels(tuple(data["labels"])),
        status=sys.intern(data["status"]),
        created_at=parse_time(data.get("created_at") or data.get("started_at")),
        name=str(data.get("name") or ""),
        url=str(data.get("html_url") or ""),
        conclusion=data.get("conclusion"),
        completed_at=parse_time(data.get("completed_at")) or None,
        step_failed=data.get("conclusion") == "failure"
        and any(step.get("conclusion") == "failure" for step in data.get("steps") or ()),
        runner_id=runner[0] if runner else None,
        runner_name=runner[1] if runner else None,
        offered_to=named if data["status"] == "queued" else None,
    )
