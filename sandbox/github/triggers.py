"""What started a run, and how that looks to its jobs."""

import secrets
from typing import Any

from sandbox.github.accounts import Accounts
from sandbox.github.commits import Commit, make_commit
from sandbox.github.model import Attempt, Job, Repository, Run, Trigger
from sandbox.github.views import Views

_MERGE_REF_EVENTS = {"pull_request", "pull_request_review", "pull_request_review_comment"}
_PULL_REQUEST_EVENTS = {*_MERGE_REF_EVENTS, "pull_request_target"}
_DEFAULT_BRANCH_EVENTS = {"schedule", "workflow_run", "issue_comment", "issues", "repository_dispatch"}
_EVENTS = {*_PULL_REQUEST_EVENTS, *_DEFAULT_BRANCH_EVENTS, "push", "workflow_dispatch", "merge_group", "release"}


def make_trigger(
    accounts: Accounts,
    repository: Repository,
    event: str | None,
    ref: str | None,
    pull_request: int | None,
    fork: str | None,
    head_branch: str | None,
    merged: bool,
    sha: str,
) -> Trigger:
    """For a pull request, `ref` names the base branch, and the run gets the ref that GitHub would give it."""
    event = event or ("pull_request" if pull_request or fork else "push")
    default_ref = f"refs/heads/{repository.default_branch}"
    if event not in _EVENTS:
        raise ValueError(f"The stand-in GitHub does not know the event {event}")
    if ref and not ref.startswith(("refs/heads/", "refs/tags/", "refs/pull/")):
        raise ValueError(f"{ref} is not a full ref")
    if event in _DEFAULT_BRANCH_EVENTS and ref not in (None, default_ref):
        raise ValueError(f"A {event} run is always on {default_ref}")
    if fork and event not in {*_PULL_REQUEST_EVENTS, "workflow_run", "issue_comment"}:
        raise ValueError(f"A fork cannot cause a {event} run in {repository.full_name}")

    named = ref.split("/", 2)[2] if ref and not ref.startswith("refs/pull/") else repository.default_branch
    base = named if event in _PULL_REQUEST_EVENTS else repository.default_branch
    if event in _PULL_REQUEST_EVENTS:
        pull_request, head_branch = pull_request or 1, head_branch or "feature"
        ref = f"refs/heads/{base}" if merged else f"refs/pull/{pull_request}/merge"
        if event == "pull_request_target":
            ref = default_ref
    elif event == "merge_group" and "gh-readonly-queue/" not in named:
        base, named = named, f"gh-readonly-queue/{named}/pr-{pull_request or 1}-{secrets.token_hex(20)}"
        ref = f"refs/heads/{named}"

    source = accounts.fork(fork, repository) if fork else repository
    actor = source.owner if fork else accounts.owner("octocat", "User")
    # A workflow_run or issue_comment run shows no trace of the fork that caused it.
    head = source if event in _PULL_REQUEST_EVENTS else repository
    return Trigger(event, ref or default_ref, sha, head_branch or named, head, base, pull_request, merged, actor)


def github_context(attempt: Attempt, views: Views) -> dict[str, Any]:
    run = attempt.run
    trigger, repository = run.trigger, run.repository
    from_pull_request = trigger.event in ("pull_request", "pull_request_target")
    return {
        "actor": trigger.actor.login,
        "actor_id": str(trigger.actor.id),
        "triggering_actor": trigger.actor.login,
        "api_url": views.api,
        "graphql_url": f"{views.api.removesuffix('/v3')}/graphql",
        "server_url": views.web,
        "base_ref": trigger.base_branch if from_pull_request else "",
        "head_ref": trigger.head_branch if from_pull_request else "",
        "event": _event_payload(run, views),
        "event_name": trigger.event,
        "ref": trigger.ref,
        "ref_name": trigger.ref.split("/", 2)[2],
        "ref_protected": False,
        "ref_type": "tag" if trigger.ref.startswith("refs/tags/") else "branch",
        "repository": repository.full_name,
        "repository_id": str(repository.id),
        "repository_owner": repository.owner.login,
        "repository_owner_id": str(repository.owner.id),
        "retention_days": "90",
        "run_attempt": str(attempt.number),
        "run_id": str(run.id),
        "run_number": str(run.number),
        "sha": run.commit.sha,
        "workflow": run.name,
        "workflow_ref": f"{repository.full_name}/{run.path}@{trigger.ref}",
        "workflow_sha": run.commit.sha,
    }


def needs_context(attempt: Attempt, keys: tuple[str, ...]) -> dict[str, Any]:
    return {
        key: {
            "result": result_of(attempt.released[key]),
            "outputs": {name: value for job in attempt.released[key] for name, value in job.outputs.items()},
        }
        for key in keys
    }


def result_of(jobs: list[Job]) -> str:
    conclusions = {job.conclusion for job in jobs}
    return next((result for result in ("failure", "cancelled", "success") if result in conclusions), "skipped")


def secrets_of(run: Run) -> dict[str, str]:
    withheld = run.trigger.event in _MERGE_REF_EVENTS and run.trigger.head_repository is not run.repository
    return {} if withheld else run.repository.secrets


def checked_out(trigger: Trigger, head: Commit, time: float) -> Commit:
    """A pull request's jobs see the merge or base commit, while the REST API shows the head commit."""
    return make_commit(head.files, time, parent=head) if trigger.event in _PULL_REQUEST_EVENTS else head


def _event_payload(run: Run, views: Views) -> dict[str, Any]:
    trigger = run.trigger
    payload: dict[str, Any] = {"repository": views.repository(run.repository), "sender": views.user(trigger.actor)}
    if trigger.event in _PULL_REQUEST_EVENTS:
        payload["action"] = "closed" if trigger.merged else "synchronize"
        payload["number"] = trigger.pull_request
        payload["pull_request"] = {
            "number": trigger.pull_request,
            "merged": trigger.merged,
            "state": "closed" if trigger.merged else "open",
            "head": {"ref": trigger.head_branch, "sha": trigger.sha, "repo": views.repository(trigger.head_repository)},
            "base": {"ref": trigger.base_branch, "repo": payload["repository"]},
        }
    elif trigger.event == "push":
        payload.update(ref=trigger.ref, after=trigger.sha)
    elif trigger.event == "workflow_dispatch":
        payload.update(ref=trigger.ref, workflow=run.path, inputs=None)
    elif trigger.event == "merge_group":
        payload["merge_group"] = {"head_ref": trigger.ref, "base_ref": f"refs/heads/{trigger.base_branch}"}
    elif trigger.event == "issue_comment":
        payload["issue"] = {"number": trigger.pull_request or 1}
    return payload
