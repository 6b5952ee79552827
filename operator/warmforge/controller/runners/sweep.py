"""Deregisters runners whose pod is gone. Runners that this installation did not register are left alone."""

from functools import partial

import structlog

from warmforge.controller.background import Background
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.connections import GitHubConnections

log = structlog.get_logger(__name__)


class RunnerSweep:
    def __init__(
        self,
        connections: GitHubConnections,
        pools: Collection[PoolObject],
        pods: Collection[RunnerPod],
        background: Background,
    ) -> None:
        self._connections, self._pools, self._pods, self._background = connections, pools, pods, background
        self._swept: dict[GitHubConnection, float | None] = {}  # the time of the runner listing that was swept last

    def start_due_work(self) -> None:
        """Sweeps each new listing of GitHub's runners once."""
        swept, self._swept = self._swept, {connection: connection.listed_at for connection in self._connections}
        for connection, listed_at in self._swept.items():
            if listed_at != swept.get(connection):
                self._sweep(connection)

    def _sweep(self, connection: GitHubConnection) -> None:
        owners = [pool.owner for pool in self._pools]
        # A pod is in the store before it can register, so a listed runner without a pod has lost that pod for good.
        for name, runner in connection.registrations.items():
            if self._pods.get(name) is None and (owner := next((o for o in owners if o.owns_runner(name)), None)):
                work = partial(self._deregister, connection, runner.id)
                self._background.start("sweep", name, work, log_fields={"pool": owner.name, "pod": name})

    async def _deregister(self, connection: GitHubConnection, runner_id: int) -> None:
        if await connection.client.deregister(runner_id):
            log.info("removed a registration that had no pod")
