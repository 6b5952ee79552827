"""Which cache scopes a job gets. A job is untrusted unless the runner's first report and GitHub's record agree."""

import re
from dataclasses import dataclass
from typing import get_args

from warmforge.api.pool import RefEvent, Trust
from warmforge.policy.patterns import matches
from warmforge.protocol.messages import JobReport, Verdict
from warmforge.protocol.scopes import (
    TRUSTED,
    CacheAccess,
    pool_scope,
    pull_request_scope,
    ref_scope,
    run_scope,
    within_pool,
)

_PULL_REQUEST_EVENTS = ("pull_request", "pull_request_review", "pull_request_review_comment")
_REF_EVENTS = get_args(RefEvent)


@dataclass(frozen=True, slots=True)
class RunFacts:
    """GitHub's record of the run whose job has this runner."""

    repository: str
    run_id: int
    event: str
    head_branch: str | None
    head_sha: str
    from_fork: bool
    workflow_path: str
    default_branch: str
    repository_id: int | None = None


@dataclass(frozen=True, slots=True)
class Exposed:
    """An untrusted privileged job may control the machine, and use the grant of any job that runs on it."""

    pool: str
    why: str


def decide(report: JobReport, run: RunFacts, toolchain: str, trust: Trust, exposed: Exposed | None = None) -> Verdict:
    if run.from_fork and trust.refuses_forks:
        return Verdict(
            access=None, refused=True, explanation="This pool does not run jobs from forks, so no step runs."
        )
    doubt = _doubt(report, run, trust)
    if doubt and trust.refuse_untrusted:
        explanation = f"This pool runs only trusted jobs, so no step runs. This one is untrusted because {doubt}."
        return Verdict(access=None, refused=True, explanation=explanation)
    read: tuple[str, ...] = (TRUSTED,)
    reads, writes = "reads", "writes the trusted cache"
    if exposed:
        read = (pool_scope(exposed.pool), TRUSTED)
        reads, writes = "reads the trusted cache", f"writes only to its pool's scope, {read[0]}, because {exposed.why}"
    if doubt:
        own = within_pool(_own_scope(report, run), exposed.pool) if exposed else _own_scope(report, run)
        read = (own, *read)
        reads = "reads its pool's scope and the trusted cache," if exposed else "reads the trusted cache"
        writes = f"writes only to its own scope, {own}, because {doubt}"
    scope = read[0]
    if _write_only(report, run, trust):
        read, reads = (), "is write-only: it reads nothing"
    access = CacheAccess(
        repository=run.repository,
        repository_id=run.repository_id,
        read=read,
        write=scope,
        toolchain=toolchain,
        fork=run.from_fork or not _agree(report, run),
        shares_downloads=run.from_fork and run.event == "pull_request" and _agree(report, run) and not exposed,
    )
    return Verdict(access=access, explanation=f"This job {reads} and {writes}.")


def unidentified(why: str, trust: Trust) -> Verdict:
    if trust.refuse_untrusted:
        explanation = f"This pool runs only trusted jobs, and cannot tell which job this is: {why}"
        return Verdict(access=None, refused=True, explanation=explanation)
    if trust.refuses_forks:
        explanation = f"This pool does not run jobs from forks, and cannot tell where this one is from: {why}"
        return Verdict(access=None, refused=True, explanation=explanation)
    return Verdict(access=None, explanation=f"This job has no cache: {why}")


def _doubt(report: JobReport, run: RunFacts, trust: Trust) -> str | None:
    if not _agree(report, run):
        return "the runner and GitHub describe it differently"
    if run.from_fork:
        return "its code comes from a fork"
    if run.event not in trust.events:
        return f"{run.event} is not a trusted event"
    _, kind, name = report.ref.split("/", 2)
    if kind == "tags":
        return None if matches(trust.tags, name) else "its tag is not a trusted one"
    branches = {name, _merge_queue_base(name)} if run.event == "merge_group" else {name}
    if trust.branches is None:
        trusted = run.default_branch in branches
    else:
        trusted = any(matches(trust.branches, branch) for branch in branches)
    return None if trusted else "it does not run on a trusted branch"


def _merge_queue_base(branch: str) -> str:
    """A merge group runs on a branch such as `gh-readonly-queue/main/pr-7-SHA`, which names its base branch."""
    queued = re.fullmatch(r"gh-readonly-queue/(.+)/pr-[0-9]+-[0-9a-f]+", branch)
    return queued[1] if queued else branch


def _write_only(report: JobReport, run: RunFacts, trust: Trust) -> bool:
    refs, workflows = trust.write_only.refs, trust.write_only.workflows
    # A release must read nothing even if its report is in doubt. GitHub's record does not say whether the ref is a
    # branch or a tag, so both are tried.
    possible = [report.ref] if _agree(report, run) else _refs_of(run)
    paths = run.workflow_path, run.workflow_path.rpartition("/")[2]
    return any(matches(refs, ref) for ref in possible) or any(matches(workflows, path) for path in paths)


def _refs_of(run: RunFacts) -> list[str]:
    return [f"refs/heads/{run.head_branch}", f"refs/tags/{run.head_branch}"] if run.head_branch else []


def _agree(report: JobReport, run: RunFacts) -> bool:
    if (report.repository.lower(), report.run_id, report.event_name) != (run.repository, run.run_id, run.event):
        return False
    if run.event not in _REF_EVENTS:
        return True  # for such events the runner's SHA and ref differ from those in GitHub's record
    return report.sha == run.head_sha and report.ref in _refs_of(run)


def _own_scope(report: JobReport, run: RunFacts) -> str:
    if _agree(report, run):
        # A merged pull request reports its base branch as its ref, and so gets its run's scope.
        pull_request = re.fullmatch(r"refs/pull/([0-9]{1,18})/merge", report.ref)
        if pull_request and run.event in _PULL_REQUEST_EVENTS:
            return pull_request_scope(int(pull_request[1]))
        if run.event in _REF_EVENTS and not run.from_fork:
            return ref_scope(report.ref)
    return run_scope(run.run_id)
