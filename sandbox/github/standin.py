"""The stand-in GitHub as tests use it. Every method is thread-safe, and the records it returns stay live."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Self, TypeVar

from aiohttp import web

from sandbox.actions_runner import VERSION
from sandbox.github import auth
from sandbox.github import workflow as workflows
from sandbox.github.commits import make_commit
from sandbox.github.connection import ConnectedRunner
from sandbox.github.gateway import Gateway
from sandbox.github.manifests import Registered
from sandbox.github.model import App, Delivery, Exchange, Job, Repository, Run, Runner, RunnerGroup
from sandbox.github.rest import ROUTES
from sandbox.github.server import Server
from sandbox.github.switches import FaultSwitches
from sandbox.github.triggers import checked_out, make_trigger
from sandbox.github.views import Json
from sandbox.github.webhooks import Hook
from sandbox.github.world import World

T = TypeVar("T")
Files = Mapping[str, str | bytes] | Path | str

_SHOWN_JOBS, _SHOWN_LOG = 20, 4000


class StandInGitHub:
    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        prefix: str = "",
        clock: Callable[[], float] = time.time,
        public_url: str | None = None,
        record_bodies: bool = False,
    ) -> None:
        """Runners call back at `public_url`, or else at the address that generate-jitconfig was called on."""
        self._address = host, port
        self._world = World(clock, prefix, public_url, record_bodies)
        self.faults = FaultSwitches(self._world)
        self.limits = self._world.limits
        self.load = self._world.load
        self.gateway = Gateway(self._world, ROUTES)
        self.extra_routes: list[web.RouteDef] = []

    def __enter__(self) -> Self:
        host, port = self._address
        self._server = Server(self._world, self.gateway, host, port, self.extra_routes)
        self.port = self._server.port
        self.url = self._world.url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{self.port}"
        self.api_url = self.url + self._world.prefix
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()

    def add_repository(
        self,
        full_name: str,
        default_branch: str = "main",
        private: bool = False,
        *,
        personal: bool = False,
        secrets: Mapping[str, str] | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Repository:
        """A new owner is an organization, unless `personal`."""
        with self._world.locked():
            owner_kind = "User" if personal else "Organization"
            repository = self._world.accounts.add_repository(full_name, default_branch, private, owner_kind)
            repository.secrets.update(secrets or {})
            repository.variables.update(variables or {})
            return repository

    def rename_repository(self, full_name: str, new_full_name: str) -> None:
        """With another owner in the new name, this is a transfer. The former name answers with a redirect."""
        with self._world.locked():
            self._world.accounts.rename(full_name, new_full_name)

    def add_token(self, scopes: Iterable[str] = auth.TOKEN_SCOPES, *, value: str | None = None, user: str = "") -> str:
        """A classic token, of a user who administers everything. Tokens that name one `user` share their limits."""
        with self._world.locked():
            return self._world.credentials.add_token(scopes, value, user)

    def revoke_token(self, token: str) -> None:
        with self._world.locked():
            self._world.credentials.revoke(token)

    def add_app(
        self, owner: str, permissions: Mapping[str, str] | None = None, repositories: Iterable[str] | None = None
    ) -> App:
        """The default permissions suit organization runners. Repository runners need `administration: write`."""
        with self._world.locked():
            account = self._world.accounts.owner(owner)
            granted = auth.APP_PERMISSIONS if permissions is None else permissions
            return self._world.credentials.add_app(account, granted, self._world.accounts.select(account, repositories))

    def sign_in(self, login: str) -> None:
        """Choose the user who is signed in to the web pages. That user owns every organization."""
        with self._world.locked():
            self._world.manifests.user = self._world.accounts.owner(login, "User")

    def registered_apps(self) -> list[Registered]:
        """The Apps that were registered from a manifest."""
        with self._world.locked():
            return list(self._world.manifests.by_slug.values())

    def rotate_app_key(self, app: App) -> None:
        """Replace `app.private_key`. The old key is refused from now on; tokens it obtained last their hour."""
        with self._world.locked():
            app.private_key, app.public_key = auth.new_key_pair()

    def add_runner_group(
        self, owner: str, name: str, allows_public_repositories: bool = False, repositories: Iterable[str] | None = None
    ) -> RunnerGroup:
        """Create a group, or replace the policy of an existing one such as "Default"."""
        with self._world.locked():
            group = self._world.accounts.set_group(owner, name, allows_public_repositories, repositories)
            self._world.fleet.reconsider()
            return group

    def add_webhook(
        self,
        url: str,
        secret: str | None,
        content_type: str = "json",
        *,
        scope: str | None = None,
        app: App | None = None,
    ) -> Hook:
        """`scope` is an owner or a repository; by default the hook receives the events of every job."""
        with self._world.locked():
            accounts = self._world.accounts
            target = None if scope is None else accounts.repository(scope) if "/" in scope else accounts.owner(scope)
            return self._world.webhooks.add(url, secret, content_type, target or (app.owner if app else None), app)

    def publish_runner_release(self, version: str) -> None:
        """Older versions are refused 30 days later."""
        with self._world.locked():
            self._world.releases.publish(version)

    def publish_action(self, uses: str, files: Files) -> None:
        """`uses` is OWNER/REPOSITORY@REF. `files` hold the `action.yml` of a JavaScript, composite or Docker action."""
        with self._world.locked():
            self._world.actions.publish(uses, _read_files(files))

    def start_run(
        self,
        repository: str,
        workflow: str,
        files: Files | None = None,
        *,
        event: str | None = None,
        ref: str | None = None,
        pull_request: int | None = None,
        fork: str | None = None,
        head_branch: str | None = None,
        merged: bool = False,
        path: str = ".github/workflows/ci.yml",
        ghost: bool = False,
    ) -> Run:
        """By default a push to the default branch; with `pull_request` or `fork`, a pull request against `ref`.

        A `ghost` stays queued for ever, has no jobs, and cannot be cancelled.
        """
        parsed = workflows.parse(workflow)
        now = self._world.clock()
        head = make_commit({path: (workflow.encode(), False), **_read_files(files or {})}, now)
        with self._world.locked():
            accounts = self._world.accounts
            home = accounts.repository(repository)
            trigger = make_trigger(accounts, home, event, ref, pull_request, fork, head_branch, merged, head.sha)
            return self._world.runs.start(home, parsed, path, trigger, checked_out(trigger, head, now), ghost)

    def cancel(self, run: Run, *, force: bool = False) -> None:
        with self._world.locked():
            self._world.runs.cancel(run, force)

    def approve(self, run: Run) -> None:
        """Let the jobs that wait for an `environment` go on."""
        with self._world.locked():
            self._world.runs.review(run, approved=True)

    def reject(self, run: Run) -> None:
        with self._world.locked():
            self._world.runs.review(run, approved=False)

    def leave_hosted_jobs_queued(self) -> None:
        """Otherwise a job for `ubuntu-latest` and the like succeeds at once, without running its steps."""
        self._world.runs.hosted_seconds = lambda job: None

    def run_hosted_jobs_for(self, seconds: Callable[[Job], float]) -> None:
        """Such jobs then start at once, and succeed after so many seconds."""
        self._world.runs.hosted_seconds = seconds

    def pause_assignment(self) -> None:
        with self._world.locked():
            self._world.fleet.paused = True

    def resume_assignment(self) -> None:
        with self._world.locked():
            self._world.fleet.paused = False
            self._world.fleet.reconsider()

    def set_assignment_order(self, order: str, seed: int = 0) -> None:
        """Choose which of its matching jobs a runner gets: "oldest", "newest" or "random"."""
        with self._world.locked():
            self._world.fleet.matcher.set_order(order, seed)

    def connect(self, jit_config: str, *, version: str = VERSION) -> ConnectedRunner:
        return ConnectedRunner(self._world, jit_config, version)

    def runners(self) -> list[Runner]:
        with self._world.locked():
            return list(self._world.fleet.by_id.values())

    def run(self, run_id: int) -> Run:
        return self._world.runs.runs[run_id]

    def job(self, job_id: int) -> Job:
        return self._world.runs.jobs[job_id]

    def describe(self, job: Job) -> Json:
        """The job as a webhook would show it now."""
        with self._world.locked():
            return self._world.views().job(job, self._world.clock())

    @property
    def requests(self) -> list[Exchange]:
        with self._world.locked():
            return list(self._world.exchanges)

    @property
    def deliveries(self) -> list[Delivery]:
        with self._world.locked():
            return list(self._world.webhooks.deliveries)

    def wait_for(self, subject: Run | Job, timeout: float = 60, *, status: str = "completed") -> None:
        self.wait_until(lambda: subject.status == status, timeout, f"{subject.html_url} to be {status}", subject)

    def wait_for_log(self, job: Job, text: str, timeout: float = 60) -> None:
        self.wait_until(lambda: text in job.log, timeout, f"{text!r} in the log", job)

    def wait_for_webhooks(self, timeout: float = 30) -> None:
        """Wait until every delivery that is neither dropped nor held has been answered."""
        self.wait_until(lambda: not any(hook.outbox for hook in self._world.webhooks.hooks), timeout, "deliveries")

    def wait_until(
        self, condition: Callable[[], T], timeout: float = 60, what: str = "a condition", about: Run | Job | None = None
    ) -> T:
        """Return the condition's first true value. It runs under the stand-in's lock, so it must make no request."""
        with self._world.locked():
            if result := self._world.wait(condition, timeout):
                return result
            raise TimeoutError(f"Waited {timeout} s for {what}.\n{self._describe(about)}")

    def _describe(self, about: Run | Job | None) -> str:
        jobs = [about] if isinstance(about, Job) else about.jobs if about else list(self._world.runs.jobs.values())
        lines = [
            f"job {job.name!r} {job.labels}: {job.conclusion or job.status}, runner {job.runner_name}\n"
            + job.log[-_SHOWN_LOG:]
            for job in jobs[-_SHOWN_JOBS:]
        ]
        lines += [
            f"runner {one.name} {one.labels}: {one.status}, busy={one.busy}" for one in self.runners()[:_SHOWN_JOBS]
        ]
        refused = [one for one in self._world.exchanges if one.status >= 400][-5:]
        return "\n".join([*lines, *(f"refused: {one.method} {one.path} {one.status}" for one in refused)])


def _read_files(files: Files) -> dict[str, tuple[bytes, bool]]:
    """Files given as text or bytes are executable if they start with `#!`."""
    if isinstance(files, Path | str):
        if not Path(files).is_dir():
            raise ValueError(f"{files} is not a folder")
        paths = [path for path in Path(files).rglob("*") if path.is_file()]
        return {path.relative_to(files).as_posix(): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}
    contents = {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
    if outside := [name for name in contents if name.startswith("/") or ".." in PurePosixPath(name).parts]:
        raise ValueError(f"{outside[0]} is outside the repository")
    return {name: (content, content.startswith(b"#!")) for name, content in contents.items()}
