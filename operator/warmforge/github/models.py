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


@dataclass(frozen=True, slots=True)
class NewestRuns:
    """A summary of the first page of a repository's runs."""

    fingerprint: int  # changes when a run appears, changes status or is re-run
    unfinished: frozenset[int]
    whole: bool  # this page holds all of the repository's runs


@dataclass(frozen=True, slots=True)
class RegisteredRunner:
    id: int
    name: str
    online: bool
    busy: bool


def parse_repository(data: Json) -> Repository:
    usable = not (data.get("archived") or data.get("disabled"))
    return Repository(data["full_name"].lower(), data.get("default_branch") or "", usable, bool(data.get("private")))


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
        workflow_path=(data.get("path") or "").partition("@")[0],
        cancelled=data.get("conclusion") == "cancelled",
        repository_id=data["repository"]["id"],
    )


def parse_newest_runs(data: Json) -> NewestRuns:
    runs = tuple((run["id"], run["status"], run.get("run_attempt")) for run in data["workflow_runs"])
    unfinished = frozenset(run_id for run_id, status, _ in runs if status in UNFINISHED)
    return NewestRuns(hash(runs), unfinished, whole=data["total_count"] <= len(runs))


def parse_registration(data: Json) -> RegisteredRunner:
    return RegisteredRunner(data["id"], data["name"], data["status"] == "online", data["busy"])


@lru_cache(maxsize=1024)
def _labels(labels: tuple[str, ...]) -> frozenset[str]:
    return frozenset(label.lower() for label in labels)


def parse_job(data: Json, api_url: str, repository: str) -> Job:
    # A queued job can already name a runner, and a job that never ran has runner_id 0. Neither has a runner.
    has_runner = data["status"] in ("in_progress", "completed") and bool(
        data.get("runner_id") and data.get("runner_name")
    )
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
        runner_id=int(data["runner_id"]) if has_runner else None,
        runner_name=str(data.get("runner_name")) if has_runner else None,
    )
