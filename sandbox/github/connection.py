"""A runner without a process, for tests that have no kubelet."""

import secrets
from typing import Any

from sandbox.github import jitconfig
from sandbox.github.expressions import to_text
from sandbox.github.model import Job
from sandbox.github.triggers import github_context
from sandbox.github.world import World


class ConnectedRunner:
    """Online from the start. Once it is offered a job it is busy, and has 60 s to take it."""

    def __init__(self, world: World, jit_config: str, version: str) -> None:
        self._world, self._session = world, secrets.token_hex(8)
        self.job: Job | None = None
        self.environment: dict[str, str] = {}  # what a hook would see of the job
        self.event: dict[str, Any] = {}  # the content of GITHUB_EVENT_PATH
        with world.locked():
            self.record = world.fleet.authenticate(jitconfig.secret_of(jit_config))
            world.fleet.open_session(self.record, self._session, version)
            world.fleet.listen(self.record, self._session, lambda: None)

    def take_job(self, timeout: float = 10) -> Job:
        """Raises TimeoutError if no job comes, and ApiError if the registration is gone or the version refused."""
        fleet = self._world.fleet
        with self._world.locked():
            fleet.listen(self.record, self._session, lambda: None)
            if not self._world.wait(lambda: fleet.offered_job(self.record), timeout):
                raise TimeoutError(f"Runner {self.record.name} got no job in {timeout} s")
            self.job = fleet.acquire(self.record)
            context = github_context(self.job.attempt, self._world.views())
            context["job"] = self.job.definition.key
        self.event = context.pop("event")
        self.environment = {f"GITHUB_{key.upper()}": to_text(value) for key, value in context.items()}
        self.environment["RUNNER_NAME"] = self.record.name
        return self.job

    def finish(self, conclusion: str | None = None, log: str = "") -> None:
        """By default the job succeeds, or ends as cancelled if that was asked of it."""
        if self.job is None:
            raise ValueError("Take a job first")
        with self._world.locked():
            self.job.output.feed.append(log)
            conclusion = conclusion or ("cancelled" if self.job.cancel_requested else "success")
            self._end_step(conclusion)
            self._world.runs.finish(self.job, conclusion)

    def disconnect(self) -> None:
        """Shut down cleanly, as on SIGTERM: a job fails, and an idle runner stays registered, offline."""
        with self._world.locked():
            self._world.fleet.close_session(self.record, self._session)
            if self.job:
                self._end_step("cancelled")
                self._world.runs.finish(self.job, "failure", "The runner has received a shutdown signal.")

    def _end_step(self, conclusion: str) -> None:
        if self.job and self.job.status == "in_progress":
            self.job.steps = [{"name": "Step 1", "conclusion": conclusion}]

    def vanish(self) -> None:
        """Stop answering, as if the node was lost: offline after 60 s, and a job fails after 10 minutes."""
        with self._world.locked():
            self._world.fleet.stop_listening(self.record, self.record.wake)
