"""Finds the GitHub connection, and the job, that belong to a pod or to a RunnerJob."""

from warmforge.api.job import JobSpec
from warmforge.api.target import Target
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.renames import Renames
from warmforge.controller.state.store import Collection
from warmforge.model import Job
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.connections import GitHubConnections


class GitHubLinks:
    def __init__(
        self,
        connections: GitHubConnections,
        pools: Collection[PoolObject],
        pods: Collection[RunnerPod],
        renames: Renames,
    ) -> None:
        self._connections, self._pools, self._pods = connections, pools, pods
        self._renames = renames

    def connect(self) -> None:
        """Opens the connections that the current pools and pods need, and closes all others."""
        wanted = [pool.spec.github for pool in self._pools if pool.spec]
        one_pod_per_target = {(pod.runner.pool, pod.target): pod for pod in self._pods}
        labels = frozenset(
            label.lower() for pool in self._pools if pool.spec for label in pool.spec.own_labels(pool.owner.name)
        )
        self._connections.configure(wanted, labels, {self._target_of(pod) for pod in one_pod_per_target.values()})

    def of_pod(self, pod: RunnerPod) -> GitHubConnection:
        return self._connections[self._target_of(pod)]

    def of_record(self, record: JobSpec) -> GitHubConnection | None:
        """The connection of the record's pool. If that pool is gone or has moved, any that covers the repository."""
        pool = self._pools.get(record.pool)
        own = pool.spec.github.target if pool and pool.spec else None
        covering = (
            connection
            for connection in self._connections
            if connection.target.covers(self._renames.current(connection.target.api_url, record.repository))
        )
        return max(covering, key=lambda connection: connection.target == own, default=None)

    def job_of(self, pod: RunnerPod) -> Job | None:
        """The job that GitHub says this runner has. Runner ids alone repeat across organizations and repositories."""
        job = self._connections.view(pod.target).on_runner(pod.runner.name)
        return job if job and job.runner_id == pod.runner_id and pod.target.covers(job.repository) else None

    async def deregister(self, pod: RunnerPod, runner_id: int) -> bool:
        """False if GitHub refuses because the runner has a job."""
        return await self.of_pod(pod).client.deregister(runner_id, pod.runner.reserved_for)

    def _target_of(self, pod: RunnerPod) -> Target:
        """A pod uses its pool's current Secret, unless the pool now serves another organization or repository."""
        pool = self._pools.get(pod.runner.pool)
        current = pool.spec.github.target if pool and pool.spec else pod.target
        return current if (current.api_url, current.scope) == (pod.target.api_url, pod.target.scope) else pod.target
