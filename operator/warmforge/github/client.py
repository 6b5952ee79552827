"""Everything that the operator asks of GitHub, for one organization or repository."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from cachetools import TTLCache

from warmforge.api.reasons import Reason
from warmforge.api.target import Target
from warmforge.api.values import Json
from warmforge.clock import Clock
from warmforge.github import models
from warmforge.github.conditional import PAGE_SIZE, ConditionalReader, Poll
from warmforge.github.credentials import App, Credentials
from warmforge.github.errors import GitHubError
from warmforge.github.limits import REGISTRATION, RateLimits
from warmforge.github.models import NewestRuns, RegisteredRunner, Repository, RunnerGroup, RunSummary, WorkflowRun
from warmforge.github.session import GitHubSession, permission_error, rest
from warmforge.github.transport import Operation
from warmforge.model import Job

DEFAULT_GROUP = 1
RUN_LIST_CAP = 1000  # GitHub returns at most this many runs for one filter
NEWEST = 30  # the size of the first page of runs or of pushed repositories, which is read often
SMALLER_PAGES = (25, 10)
SMALL_PAGE_MEMORY = 3600
_ACTIONS = "the App Actions: read on the repository, or the token the scope repo"
_METADATA = "the App or the token access to the repository"


T = TypeVar("T")


class GitHubClient:
    def __init__(
        self, target: Target, credentials: Credentials, clock: Clock, limits: RateLimits | None = None
    ) -> None:
        self.target, self._clock = target, clock
        self._session = GitHubSession(target, credentials, clock, limits)
        self._page_sizes = TTLCache[tuple[str, str], int](math.inf, SMALL_PAGE_MEMORY, clock.monotonic)
        self._read = ConditionalReader(self._session)
        self.limits = self._session.limits
        self._runner_rights = (
            "the App Administration: write on the repository, or the token the scope repo"
            if target.is_repository
            else "the App Self-hosted runners: write on the organization, or the token the scope admin:org. "
            "A personal account has no shared runners: put the repository in github.url"
        )

    async def repositories(self, poll: Poll | None = None) -> list[Repository]:
        if self.target.is_repository:
            return [await self.repository(self.target.scope)]
        is_app = isinstance(self._session.credentials, App)
        path, field = ("/installation/repositories", "repositories") if is_app else (f"{self.target.path}/repos", None)
        found = await self._read.all(path, field, models.parse_repository, _METADATA, poll=poll)
        return [repository for repository in found if self.target.covers(repository.name)]

    async def repository(self, name: str) -> Repository:
        return await self._read.one(f"/repos/{name}", models.parse_repository, _METADATA)

    async def recently_pushed(self, poll: Poll) -> list[Repository]:
        """The organization's most recently pushed repositories. An App sees all public ones here."""
        query = {"sort": "pushed", "direction": "desc"}
        path = f"{self.target.path}/repos"
        return await self._read.all(
            path, None, models.parse_repository, _METADATA, query, poll, page_size=NEWEST, max_items=NEWEST
        )

    async def newest_runs(self, repository: str, poll: Poll | None = None) -> NewestRuns:
        path = f"/repos/{repository}/actions/runs"

        async def read(page_size: int) -> NewestRuns:
            query = {"per_page": page_size, "exclude_pull_requests": "true"}
            return await self._read.one(path, models.parse_newest_runs, _ACTIONS, query, poll)

        return await self._with_smaller_pages((repository, "newest"), read, largest=NEWEST)

    async def runs(self, repository: str, status: str, poll: Poll, most: int = RUN_LIST_CAP) -> list[RunSummary]:
        """The runs with this status. Past GitHub's cap it asks again for older ones, unless `most` is lower."""
        path = f"/repos/{repository}/actions/runs"

        async def read(page_size: int) -> list[RunSummary]:
            query = {"status": status, "exclude_pull_requests": "true"}
            found: dict[int, RunSummary] = {}
            while True:
                known = len(found)
                runs = await self._read.all(
                    path,
                    "workflow_runs",
                    models.parse_run_summary,
                    _ACTIONS,
                    query,
                    poll,
                    page_size=page_size,
                    max_items=most,
                )
                found |= {run.id: run for run in runs}
                if len(runs) < RUN_LIST_CAP or len(found) == known:
                    return list(found.values())
                query = query | {"created": f"<={min(run.created_at for run in runs)}"}

        return await self._with_smaller_pages((repository, "runs"), read)

    async def run(self, repository: str, run_id: int) -> WorkflowRun:
        return await self._read.one(f"/repos/{repository}/actions/runs/{run_id}", models.parse_run, _ACTIONS)

    async def jobs(self, repository: str, run_id: int, poll: Poll | None = None) -> list[Job]:
        """The jobs of the run's latest attempt."""
        parse = partial(models.parse_job, api_url=self.target.api_url, repository=repository)
        path = f"/repos/{repository}/actions/runs/{run_id}/jobs"

        async def read(page_size: int) -> list[Job]:
            return await self._read.all(path, "jobs", parse, _ACTIONS, poll=poll, page_size=page_size)

        return await self._with_smaller_pages((repository, "jobs"), read)

    async def _with_smaller_pages(
        self, kind: tuple[str, str], read: Callable[[int], Awaitable[T]], largest: int = PAGE_SIZE
    ) -> T:
        """GitHub gives up on a page after 10 seconds. A smaller size that works is kept for lists of this kind."""
        usual = self._page_sizes.get(kind, largest)
        sizes = [usual, *(size for size in SMALLER_PAGES if size < usual * 0.6)]
        while True:
            size = sizes.pop(0)
            try:
                found = await read(size)
            except GitHubError as error:
                if error.status not in (502, 504) or not sizes:
                    raise
            else:
                if size != usual:
                    self._page_sizes[kind] = size
                return found

    async def job(self, repository: str, job_id: int) -> Job:
        parse = partial(models.parse_job, api_url=self.target.api_url, repository=repository)
        return await self._read.one(f"/repos/{repository}/actions/jobs/{job_id}", parse, _ACTIONS)

    async def rerun(self, repository: str, run_id: int, job_id: int | None) -> bool:
        """Re-runs one job or, without `job_id`, all failed jobs. Returns False if the run is in progress."""
        operation: Operation = (
            rest("POST", f"/repos/{repository}/actions/jobs/{job_id}/rerun")
            if job_id
            else lambda api: api.get_repo(repository).get_workflow_run(run_id).rerun_failed_jobs()
        )
        reply = await self._session.call(operation, retry=False)
        if reply.status != 201 and "already running" not in reply.message:
            raise permission_error(reply, "re-running the job", "the App Actions: write, or the token the scope repo")
        return reply.status == 201

    async def registrations(self, name: str | None = None, repository: str = "") -> list[RegisteredRunner]:
        query = {"name": name} if name else None
        return await self._read.all(
            self._runners_path(repository), "runners", models.parse_registration, self._runner_rights, query
        )

    async def groups(self) -> list[RunnerGroup]:
        path = f"{self.target.path}/actions/runner-groups"
        return await self._read.all(path, "runner_groups", models.parse_group, self._runner_rights)

    async def default_group_admits(self, repository: str) -> bool:
        """Whether every job of the repository may use the default runner group.

        If not, registering a runner on the repository itself would bypass the organization's restrictions.
        """
        group = next((group for group in await self.groups() if group.id == DEFAULT_GROUP), None)
        if group is None or not group.is_unrestricted:
            return False
        return group.allows_public_repositories or (await self.repository(repository)).private

    async def group_id(self, name: str | None) -> int:
        if name is None:
            return DEFAULT_GROUP
        if self.target.is_repository:
            message = (
                "Runner groups belong to organizations: remove github.runnerGroup, "
                "or set github.url to an organization."
            )
            raise GitHubError(Reason.RUNNER_GROUP_NOT_FOUND, message)
        groups = await self.groups()
        for group in groups:
            if group.name.lower() == name.strip().lower():
                return group.id
        existing = ", ".join(group.name for group in groups)
        message = f"There is no runner group {name!r}. Create it, or set github.runnerGroup to one of: {existing}."
        raise GitHubError(Reason.RUNNER_GROUP_NOT_FOUND, message)

    async def register(
        self, name: str, labels: list[str], group_id: int = DEFAULT_GROUP, repository: str = ""
    ) -> tuple[int, str]:
        """Returns the runner's id and its just-in-time config. With `repository`, it serves only that repository."""
        operation: Operation = (
            self._request_jit_config({"name": name, "labels": labels, "runner_group_id": group_id}, repository)
            if repository or self.target.is_repository
            else lambda api: api.get_organization(self.target.owner).create_self_hosted_runner_jitconfig(
                name, group_id, labels
            )
        )
        create = partial(self._session.call, operation, retry=False, resource=REGISTRATION)
        reply = await create()
        if reply.status == 409:  # the reply to an earlier attempt was lost, and GitHub hands out a config only once
            for stale in await self.registrations(name, repository):
                if stale.name == name:
                    await self.deregister(stale.id, repository)
            reply = await create()
        if reply.status in (403, 404):
            raise permission_error(reply, "registering a runner", self._runner_rights)
        if reply.status != 201:
            message = f"GitHub answered {reply.status} ({reply.message}) to registering a runner; check spec.labels."
            raise GitHubError(Reason.REGISTRATION_FAILED, message, reply.status)
        return reply.data["runner"]["id"], reply.data["encoded_jit_config"]

    async def deregister(self, runner_id: int, repository: str = "") -> bool:
        """Returns False if the runner has a job, because GitHub then refuses. An unknown runner counts as removed."""
        await self._clock.sleep(self.limits.reserve_write("deregister", self._clock.monotonic()))
        operation: Operation = (
            (lambda api: api.get_repo(repository or self.target.scope).remove_self_hosted_runner(runner_id))
            if repository or self.target.is_repository
            else lambda api: api.get_organization(self.target.owner).delete_self_hosted_runner(runner_id)
        )
        reply = await self._session.call(operation)
        if reply.status not in (204, 404, 422):
            raise permission_error(reply, "removing a runner", self._runner_rights)
        return reply.status != 422

    def _request_jit_config(self, body: Json, repository: str = "") -> Operation:
        return rest("POST", f"{self._runners_path(repository)}/generate-jitconfig", body=body)

    def _runners_path(self, repository: str) -> str:
        return f"{f'/repos/{repository}' if repository else self.target.path}/actions/runners"
