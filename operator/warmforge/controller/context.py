"""What the parts of the controller share."""

import asyncio
from collections import defaultdict
from weakref import WeakValueDictionary

from warmforge.api.job import JobSpec
from warmforge.api.target import Target
from warmforge.clock import Clock
from warmforge.cluster.client import Cluster
from warmforge.controller.background import Background
from warmforge.controller.jobs.usage import Usage
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.network import NetworkFindings
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Store
from warmforge.controller.status.events import Events
from warmforge.manifests.containers import Installation
from warmforge.manifests.pod import revision
from warmforge.model import Job
from warmforge.planning.actions import Plan
from warmforge.planning.history import History
from warmforge.planning.snapshot import Snapshot
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.connections import GitHubConnections
from warmforge.telemetry.metrics import OperatorMetrics

RESERVATION_PAUSE = 600


class Context:
    def __init__(self, cluster: Cluster, installation: Installation, clock: Clock, tasks: asyncio.TaskGroup) -> None:
        self.cluster, self.installation, self.clock = cluster, installation, clock
        self.changed = asyncio.Event()
        self.store = Store(cluster, self.changed.set)
        self.sources = GitHubConnections(cluster, tasks, self.changed.set, clock)
        self.network = NetworkFindings(self.store)
        self.background = Background(tasks)
        self.events = Events(cluster, self.background, clock)
        self.exposure = Exposure(cluster, self.store, self.background)
        self.usage, self.metrics = Usage(cluster), OperatorMetrics()
        self.snapshot, self.plan = Snapshot(clock(), []), Plan()  # the loop's latest
        self._unreservable: dict[str, float] = {}  # by repository: until when it gets no runners of its own
        self.histories: defaultdict[str, History] = defaultdict(History)
        self.confirmed_idle: set[str] = set()
        self.still_registered: set[str] = set()  # retiring although GitHub could not be asked
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, pod_name: str) -> asyncio.Lock:
        """Held across every change of a pod's state, so that it cannot register while it is being removed."""
        return self._locks.setdefault(pod_name, asyncio.Lock())

    def revision(self, pool: PoolObject) -> str:
        assert pool.spec is not None
        return revision(pool.owner, pool.spec, self.installation)

    def target_of(self, pod: RunnerPod) -> Target:
        """Where the pod registers: with its pool's present Secret, unless the pool has since moved elsewhere."""
        pool = self.store.pools.get(pod.runner.pool)
        current = pool.spec.github.target if pool and pool.spec else pod.target
        return current if (current.api_url, current.scope) == (pod.target.api_url, pod.target.scope) else pod.target

    def source_of(self, pod: RunnerPod) -> GitHubConnection:
        return self.sources[self.target_of(pod)]

    def pause_reservations(self, repository: str) -> None:
        self._unreservable[repository] = self.clock() + RESERVATION_PAUSE

    def may_reserve(self, repository: str) -> bool:
        return self._unreservable.get(repository, 0) < self.clock()

    async def deregister(self, pod: RunnerPod, runner_id: int) -> bool:
        return await self.source_of(pod).client.deregister(runner_id, pod.runner.reserved_for)

    def source_of_record(self, record: JobSpec) -> GitHubConnection | None:
        """The link of the record's pool or, if that has gone or moved, any other that covers its repository."""
        pool = self.store.pools.get(record.pool)
        own = pool.spec.github.target if pool and pool.spec else None
        covering = (source for source in self.sources if source.target.covers(record.repository))
        return max(covering, key=lambda source: source.target == own, default=None)

    def job_of(self, pod: RunnerPod) -> Job | None:
        """The job that GitHub says this runner has. Ids alone are not unique across organizations and repositories."""
        job = self.sources.view(pod.target).on_runner(pod.runner.name)
        return job if job and job.runner_id == pod.runner_id and pod.target.covers(job.repository) else None
