"""Records as GitHub's JSON."""

import time
import zlib
from functools import lru_cache
from typing import Any

from sandbox.github.load import STEP_SECONDS
from sandbox.github.model import App, Attempt, Job, Owner, Repository, Runner, RunnerGroup

Json = dict[str, Any]

_USER_LINKS = ["followers", "following", "gists", "starred", "subscriptions", "repos", "events", "received_events"]
_REPOSITORY_LINKS = (  # noqa: SIM905
    "archive assignees blobs branches collaborators comments commits compare contents contributors deployments "
    "downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events issues keys labels "
    "languages merges milestones notifications pulls releases stargazers statuses subscribers subscription tags "
    "teams trees"
).split()
_REPOSITORY_COUNTS = ["forks", "forks_count", "open_issues", "open_issues_count", "size", "stargazers_count"]
_REPOSITORY_COUNTS += ["watchers", "watchers_count"]
_REPOSITORY_FEATURES = ["discussions", "downloads", "issues", "pages", "projects", "wiki"]


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _live_steps(job: Job, now: float) -> list[Json]:
    """One made-up step, which keeps changing as real ones do. So the listing of a running job rarely answers 304."""
    done = int((now - job.started_at) // STEP_SECONDS)
    step = {"name": f"Step {done + 1}", "number": done + 1, "status": "in_progress", "conclusion": None}
    return [step | {"started_at": iso(job.started_at + done * STEP_SECONDS), "completed_at": None}]


@lru_cache(maxsize=16)
def views_at(web: str, prefix: str) -> "Views":
    return Views(web, prefix)


class Views:
    """URLs carry the address that the client used, because clients such as PyGithub follow no other."""

    def __init__(self, web: str, prefix: str) -> None:
        self.web, self.api = web, web + prefix
        self._summaries: dict[tuple[Repository, str], Json] = {}

    def user(self, owner: Owner) -> Json:
        url = f"{self.api}/users/{owner.login}"
        return {
            **self._identity(owner),
            "gravatar_id": "",
            "url": url,
            "html_url": f"{self.web}/{owner.login}",
            "organizations_url": f"{url}/orgs",
            **{f"{name}_url": f"{url}/{name}" for name in _USER_LINKS},
            "type": owner.type,
            "site_admin": False,
        }

    def organization(self, owner: Owner) -> Json:
        url = f"{self.api}/orgs/{owner.login}"
        links = {f"{name}_url": f"{url}/{name}" for name in ("repos", "events", "hooks", "issues", "members")}
        return {
            **self._identity(owner),
            "url": url,
            **links,
            "public_members_url": f"{url}/public_members",
            "description": None,
        }

    def repository_summary(self, repository: Repository) -> Json:
        """The short form inside a run. It has no default branch."""
        key = repository, repository.full_name
        if key not in self._summaries:
            url = self._repository_url(repository)
            self._summaries[key] = {
                "id": repository.id,
                "node_id": f"R_{repository.id}",
                "name": repository.name,
                "full_name": repository.full_name,
                "private": repository.private,
                "owner": self.user(repository.owner),
                "html_url": f"{self.web}/{repository.full_name}",
                "description": None,
                "fork": repository.fork,
                "url": url,
                **{f"{name}_url": f"{url}/{name}" for name in _REPOSITORY_LINKS},
            }
        return self._summaries[key]

    def repository(self, repository: Repository) -> Json:
        return {
            **self.repository_summary(repository),
            **{f"{kind}_url": f"{self.web}/{repository.full_name}.git" for kind in ("git", "ssh", "clone", "svn")},
            **dict.fromkeys(("license", "mirror_url", "homepage", "language")),
            **dict.fromkeys(_REPOSITORY_COUNTS, 0),
            **{f"has_{feature}": False for feature in _REPOSITORY_FEATURES},
            "default_branch": repository.default_branch,
            "visibility": "private" if repository.private else "public",
            "archived": repository.archived,
            "disabled": False,
            "created_at": iso(repository.created_at),
            "updated_at": iso(repository.created_at),
            "pushed_at": iso(repository.pushed_at),
        }

    def installation(self, app: App) -> Json:
        return {
            "id": app.installation_id,
            "account": self.user(app.owner),
            "repository_selection": "all" if app.repositories is None else "selected",
            "access_tokens_url": f"{self.api}/app/installations/{app.installation_id}/access_tokens",
            "repositories_url": f"{self.api}/installation/repositories",
            "html_url": f"{self.web}/settings/installations/{app.installation_id}",
            "app_id": app.id,
            "client_id": app.client_id,
            "app_slug": f"app-{app.id}",
            "target_id": app.owner.id,
            "target_type": app.owner.type,
            "permissions": app.permissions,
            "events": ["workflow_job"],
            "created_at": iso(app.created_at),
            "updated_at": iso(app.created_at),
            **dict.fromkeys(("single_file_name", "suspended_by", "suspended_at")),
        }

    def runner(self, runner: Runner) -> Json:
        return {
            "id": runner.id,
            "name": runner.name,
            "os": "Linux" if runner.version else "unknown",
            "status": runner.status,
            "busy": runner.busy,
            "labels": [{"id": 0, "name": label, "type": "read-only"} for label in runner.labels],
            "runner_group_id": runner.group.id,
        }

    def group(self, owner: Owner, group: RunnerGroup) -> Json:
        return {
            "id": group.id,
            "name": group.name,
            "visibility": "all" if group.repositories is None else "selected",
            "default": group.name == "Default",
            "runners_url": f"{self.api}/orgs/{owner.login}/actions/runner-groups/{group.id}/runners",
            "inherited": False,
            "allows_public_repositories": group.allows_public_repositories,
            "restricted_to_workflows": False,
            "selected_workflows": [],
        }

    def run(self, attempt: Attempt) -> Json:
        run = attempt.run
        trigger, repository_url = run.trigger, self._repository_url(run.repository)
        url, workflow_id = f"{repository_url}/actions/runs/{run.id}", zlib.crc32(run.path.encode())
        author = {"name": trigger.actor.login, "email": f"{trigger.actor.login}@example.com"}
        return {
            "id": run.id,
            "name": run.name,
            "node_id": f"WFR_{run.id}",
            "head_branch": trigger.head_branch,
            "head_sha": trigger.sha,
            "path": run.path,
            "display_title": run.name,
            "run_number": run.number,
            "run_attempt": attempt.number,
            "event": trigger.event,
            "status": attempt.status,
            "conclusion": attempt.conclusion,
            "workflow_id": workflow_id,
            "check_suite_id": run.id,
            "url": url,
            "html_url": run.html_url,
            "pull_requests": self._pull_requests(attempt),
            "created_at": iso(run.created_at),
            "updated_at": iso(attempt.updated_at),
            "run_started_at": iso(attempt.started_at),
            "actor": self.user(trigger.actor),
            "triggering_actor": self.user(trigger.actor),
            "referenced_workflows": [],
            **{f"{name}_url": f"{url}/{name}" for name in ("jobs", "logs", "artifacts", "cancel", "rerun")},
            "check_suite_url": f"{repository_url}/check-suites/{run.id}",
            "previous_attempt_url": f"{url}/attempts/{attempt.number - 1}" if attempt.number > 1 else None,
            "workflow_url": f"{repository_url}/actions/workflows/{workflow_id}",
            "head_commit": {
                "id": trigger.sha,
                "tree_id": trigger.sha[::-1],
                "message": run.name,
                "timestamp": iso(run.created_at),
                "author": author,
                "committer": author,
            },
            "repository": self.repository_summary(run.repository),
            "head_repository": self.repository_summary(
                # Users report that on GitHub a review's run names the base repository, even for a fork's pull request.
                run.repository if trigger.event.startswith("pull_request_review") else trigger.head_repository
            ),
        }

    def job(self, job: Job, now: float) -> Json:
        run, group = job.run, job.runner_group
        url = self._repository_url(run.repository)
        times = {"started_at": iso(job.started_at), "completed_at": iso(job.completed_at)}
        ended_steps = [{**step, "status": "completed", "number": n, **times} for n, step in enumerate(job.steps, 1)]
        return {
            "id": job.id,
            "run_id": run.id,
            "workflow_name": run.name,
            "head_branch": run.trigger.head_branch,
            "run_url": f"{url}/actions/runs/{run.id}",
            "run_attempt": job.run_attempt,
            "node_id": f"CR_{job.id}",
            "head_sha": run.trigger.sha,
            "url": f"{url}/actions/jobs/{job.id}",
            "html_url": job.html_url,
            "status": job.status,
            "conclusion": job.conclusion,
            "created_at": iso(job.created_at),
            **times,
            "name": job.name,
            "steps": _live_steps(job, now) if job.status == "in_progress" else ended_steps,
            "check_run_url": f"{url}/check-runs/{job.id}",
            "labels": job.labels,
            "runner_id": job.runner_id,
            "runner_name": job.runner_name,
            "runner_group_id": group.id if group else None,
            "runner_group_name": group.name if group else None,
        }

    def _pull_requests(self, attempt: Attempt) -> list[Json]:
        """Empty for a fork's pull request and for a merged one, as on GitHub."""
        trigger, repository = attempt.run.trigger, attempt.run.repository
        is_open = trigger.event.startswith("pull_request") and not trigger.merged
        if not is_open or trigger.head_repository is not repository:
            return []
        home = {"id": repository.id, "url": self._repository_url(repository), "name": repository.name}
        return [
            {
                "id": trigger.pull_request,
                "number": trigger.pull_request,
                "url": f"{home['url']}/pulls/{trigger.pull_request}",
                "head": {"ref": trigger.head_branch, "sha": trigger.sha, "repo": home},
                "base": {"ref": trigger.base_branch, "sha": trigger.sha[::-1], "repo": home},
            }
        ]

    def _identity(self, owner: Owner) -> Json:
        avatar = f"{self.web}/avatars/{owner.id}"
        return {"login": owner.login, "id": owner.id, "node_id": f"U_{owner.id}", "avatar_url": avatar}

    def _repository_url(self, repository: Repository) -> str:
        return f"{self.api}/repos/{repository.full_name}"
