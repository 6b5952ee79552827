"""The operator's real loop on a `MemoryCluster` and a manual clock. GitHub is only a list of jobs."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from tests.support.manual_clock import ManualClock
from tests.unit.operator.builders import GITHUB, INSTALLATION, NOW
from tests.unit.operator.memory_cluster import MemoryCluster
from warmforge.api import names
from warmforge.api.values import timestamp
from warmforge.controller.background import Background
from warmforge.controller.jobs.history import HistoryKeeper
from warmforge.controller.jobs.records import Records
from warmforge.controller.jobs.timing import SteadyClock
from warmforge.controller.jobs.usage import UsageTracker
from warmforge.controller.loop import Loop
from warmforge.controller.runners.actions import ActionExecutor
from warmforge.controller.runners.cleanup import PodCleanup
from warmforge.controller.runners.creation import PodCreator
from warmforge.controller.runners.exposure import Exposure
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.runners.locks import PodLocks
from warmforge.controller.runners.prices import Repricing
from warmforge.controller.runners.reservations import Reservations
from warmforge.controller.runners.volumes import VolumeUpkeep
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.decisions import DecisionLog
from warmforge.controller.status.events import Events
from warmforge.manifests.revisions import revision
from warmforge.model import Pool
from warmforge.planning.snapshot import Snapshot
from warmforge.policy.gpus import Healthy
from warmforge.protocol.messages import FinalReport, JobReport
from warmforge.telemetry.metrics import OperatorMetrics

CLAIMS, RECORDS = "persistentvolumeclaims", "runnerjobs"


class _KnownJobs:
    """Stands for `GitHubLinks`, and for the one connection and view behind it."""

    listed_at = None

    def __init__(self):
        self.on_runner, self.view, self.client = {}, self, self

    def connect(self):
        return None

    def job_of(self, pod):
        return self.on_runner.get(pod.runner.name)

    def of_pod(self, _):
        return self

    of_record = of_pod

    def completed(self, job_id):
        return next(job for job in self.on_runner.values() if job.id == job_id)

    async def job(self, _, job_id):
        return self.completed(job_id)

    async def deregister(self, *_):
        return True


class MemoryOperator:
    def __init__(self, tasks):
        self.clock = clock = ManualClock(NOW)
        self.cluster, self.github, self.queued = MemoryCluster(clock), _KnownJobs(), []
        self.store = store = ClusterStore(self.cluster, lambda: None)
        self.lifecycle, self.metrics, background = Lifecycle(clock), OperatorMetrics(), Background(tasks, clock)
        events = Events(self.cluster, background, clock)
        steady = SteadyClock(clock, lambda: None)
        self.usage = usage = UsageTracker(self.cluster, store.pods, background, steady)
        history = HistoryKeeper(self.cluster, store.records, background, steady)
        self.exposure = Exposure(self.cluster, store, background, clock)
        volumes = VolumeUpkeep(store, background, events)
        usual = {"store": store, "background": background, "metrics": self.metrics}
        self.records = Records(
            **usual,
            cluster=self.cluster,
            links=self.github,
            events=events,
            history=history,
            clock=clock,
            steady_clock=steady,
        )
        usual |= {"lifecycle": self.lifecycle}
        timed = usual | {"exposure": self.exposure, "wake_loop": lambda: None, "clock": clock}
        creator = PodCreator(**timed, installation=INSTALLATION, events=events)
        cleanup = PodCleanup(**timed, links=self.github, records=self.records, usage=usage, volumes=volumes)
        parts = {"creator": creator, "cleanup": cleanup, "volumes": volumes, "reservations": Reservations(clock)}
        store.pools.on_change += [self.lifecycle.pool_changed]
        store.pods.on_change += [creator.pod_changed, cleanup.pod_changed]
        store.pods.on_gone += [self.lifecycle.pod_gone, cleanup.pod_gone, usage.pod_gone]
        self._loop = Loop(
            store=store,
            links=self.github,
            usage=usage,
            snapshots=SimpleNamespace(take=self.snapshot),
            lifecycle=self.lifecycle,
            decisions=DecisionLog(),
            executor=ActionExecutor(**usual, **parts, links=self.github, locks=PodLocks(), events=events),
            cleanup=cleanup,
            records=self.records,
            housekeeping=[Repricing(store, self.lifecycle, background).start_due_work],
            queue_publisher=SimpleNamespace(publish=lambda *_: None),
            pool_reconciler=SimpleNamespace(reconcile=lambda *_: None),
            clock=clock,
        )

    async def run(self, seconds, *, watching=True):
        """A round each second. Without `watching`, the store learns only from the answers to its own requests."""
        for _ in range(seconds):
            if watching:
                await self.store.relist()
            self._loop.run_round()
            await self.clock.advance(1)

    def set_pool(self, name="gpu", **fields):
        known = self.cluster.objects["runnerpools"].get(name)
        metadata = {"name": name, "generation": known["metadata"]["generation"] + 1 if known else 1}
        spec = fields | {"github": GITHUB | fields.get("github", {})}
        self.store.pools.observe(self.cluster.put("runnerpools", {"metadata": metadata, "spec": spec}))

    def pods(self, pool=None):
        found = self.cluster.objects["pods"]
        return [name for name, pod in found.items() if pool in (None, pod["metadata"]["labels"][names.POOL])]

    def change_pod(self, name, patch):
        self.store.pods.observe(self.cluster.change("pods", name, patch))
        return self.store.pods.get(name)

    def register(self, name):
        pod = self.change_pod(name, {"spec": {"nodeName": "node"}})
        spec = self.store.pools.get(pod.runner.pool).spec
        return self.change_pod(name, self.lifecycle.registered(pod, spec, 7, Healthy(""), ""))

    def start_job(self, name):
        return self.change_pod(name, self.lifecycle.job_reported(self.register(name), JobReport(run_id=1)))

    def end_pod(self, name, reason="Completed", **report):
        ended = {"exitCode": 0, "finishedAt": timestamp(self.clock())}
        message = FinalReport(had_job=True, **report).model_dump_json()
        agent = {"name": names.AGENT_CONTAINER, "state": {"terminated": ended | {"message": message}}}
        runner = {"name": names.RUNNER_CONTAINER, "state": {"terminated": ended | {"reason": reason}}}
        status = {"phase": "Succeeded", "initContainerStatuses": [agent], "containerStatuses": [runner]}
        self.change_pod(name, {"status": status})

    def record(self, name):
        return self.cluster.objects[RECORDS][name]["status"]

    def counted(self, metric):
        return sum(sample.value for sample in metric.collect()[0].samples if sample.name.endswith("_total"))

    def snapshot(self):
        store = self.store
        pools = [
            Pool(pool.owner.name, pool.spec, revision(pool.owner, pool.spec, INSTALLATION)) for pool in store.pools
        ]
        return Snapshot(self.clock(), pools, self.queued, [pod.runner for pod in store.pods], list(store.volumes))


class _Finished(Exception):
    """Ends the tasks that still wait for the clock."""


@asynccontextmanager
async def memory_operator():
    with suppress(_Finished):
        try:
            async with asyncio.TaskGroup() as tasks:
                yield MemoryOperator(tasks)
                raise _Finished
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
