"""Registers each runner for the repository whose turn it is.

GitHub gives an organization's runner whichever job it likes. A runner of one repository gets only that one's jobs.
"""

from dataclasses import dataclass

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.context import Context
from warmforge.controller.state.pods import RunnerPod
from warmforge.github.errors import GitHubError
from warmforge.manifests.owner import Owner
from warmforge.planning.sharing import repositories_by_priority
from warmforge.queue.connection import GitHubConnection
from warmforge.server.agents import NotReadyYet

OPEN_TURN_REST = 60  # anybody may take a runner that is not reserved, so its repository cannot have every turn


@dataclass(frozen=True, slots=True)
class Registered:
    id: int
    config: str
    reserved_for: str


class Turns:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._registering: dict[str, str] = {}  # by pod: its repository
        self._last_served: dict[str, float] = {}

    async def register(self, pod: RunnerPod, owner: Owner, spec: PoolSpec, source: GitHubConnection) -> Registered:
        """The turn counts as taken until `release`, by when the pod itself shows it."""
        name, labels, client = pod.runner.name, spec.runner_labels(owner.name), source.client
        repository = None if pod.target.is_repository else self._choose(pod, owner, spec)
        if repository and self._context.may_reserve(repository):
            self._registering[name] = repository
            try:
                if await client.default_group_admits(repository):
                    return Registered(*await client.register(name, labels, repository=repository), repository)
                obstacle = "the default runner group is restricted"
            except GitHubError as error:
                if error.transient:
                    raise
                obstacle = f"GitHub answered {error.status}; an App needs Administration: write for that"
            self._context.pause_reservations(repository)
            self._warn(owner, obstacle)
        return Registered(*await client.register(name, labels, source.group_id(spec.github)), "")

    def release(self, pod: RunnerPod) -> None:
        self._registering.pop(pod.runner.name, None)

    def _choose(self, pod: RunnerPod, owner: Owner, spec: PoolSpec) -> str | None:
        context, now = self._context, self._context.clock()
        pool = next((pool for pool in context.snapshot.pools if pool.name == owner.name), None)
        runners, admission = [other.runner for other in context.store.pods], context.plan.admission
        line = pool and repositories_by_priority(
            pool, context.snapshot, admission, runners, self._registering.values(), self._last_served
        )
        if line is None:
            return None
        if spec.github.runner_group:  # a job that names a group never goes to a repository's runner
            self._warn(owner, "the pool has a runnerGroup")
            return None
        if not line:
            if owner.name in admission.barred:
                raise NotReadyYet("Only a job that is over its budget would get this runner.", after=3)
            return None
        ready = (
            name for name in line if context.may_reserve(name) or now - self._last_served.get(name, 0) > OPEN_TURN_REST
        )
        repository = next(ready, line[0])
        self._last_served[repository] = now
        return repository

    def _warn(self, owner: Owner, obstacle: str) -> None:
        message = f"Sharing and limits per repository are approximate, because runners cannot be reserved: {obstacle}."
        self._context.events.emit(owner.reference(), Cause(Reason.SHARING_APPROXIMATE, message), warning=True)
