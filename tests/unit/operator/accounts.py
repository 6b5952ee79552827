"""The usage totals and the job history on a cluster in memory, whose clock is apart from the operator's."""

from types import SimpleNamespace

from tests.support.manual_clock import ManualClock
from tests.unit.operator.builders import manifest
from tests.unit.operator.memory_cluster import MemoryCluster
from warmforge.api import names
from warmforge.api.values import timestamp
from warmforge.controller.jobs.history import HistoryKeeper
from warmforge.controller.jobs.timing import SteadyClock
from warmforge.controller.jobs.usage import UsageTracker
from warmforge.controller.state.store import ClusterStore
from warmforge.protocol.messages import JobReport


class _LabelledCluster(MemoryCluster):
    async def items(self, kind, selector=""):
        return [i for i in await super().items(kind) if not selector or selector in i["metadata"].get("labels", {})]


class Accounts:
    def __init__(self, now):
        self.clock, self.server_clock = ManualClock(now), ManualClock(now)
        self.cluster, self._due = _LabelledCluster(self.server_clock), []

    async def start(self):
        """A new operator. The one before it saves nothing more."""
        background = SimpleNamespace(start=lambda _group, _name, work: self._due.append(work))
        self.store, self.steady = ClusterStore(self.cluster, lambda: None), SteadyClock(self.clock, self.server_clock)
        self.usage = UsageTracker(self.cluster, self.store.pods, background, self.steady)
        self.history = HistoryKeeper(self.cluster, self.store.records, background, self.steady)
        self.store.pods.on_gone.append(self.usage.pod_gone)
        await self.store.relist()
        await self.usage.load()
        return self

    async def wait(self, seconds):
        for clock in (self.clock, self.server_clock):
            await clock.advance(seconds)

    async def run(self, seconds):
        """A round of the operator before and after that time."""
        for wait in (0, seconds):
            await self.wait(wait)
            await self.store.relist()
            self.usage.update()
            self.history.start_due_work()
            while self._due:
                await self._due.pop()()

    def start_job(self, name="pod", repository="acme/app"):
        pod, now = manifest(resources={"gpu": 1}), timestamp(self.clock())
        notes = {names.CREATED: now, names.STATE_SINCE: now}
        notes[names.JOB_REPORT] = JobReport(run_id=1, repository=repository).model_dump_json()
        pod["metadata"]["annotations"] |= notes
        pod["metadata"]["labels"][names.STATE] = "busy"
        pod["metadata"]["name"], pod["spec"]["nodeName"] = name, "node"
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(self.server_clock())}
        self.store.pods.observe(self.cluster.put("pods", pod | {"status": {"conditions": [scheduled]}}))

    async def end_job(self, name="pod"):
        """Returns the pod as it ended. It is then deleted."""
        state = {"terminated": {"exitCode": 0, "finishedAt": timestamp(self.server_clock())}}
        status = {"containerStatuses": [{"name": names.RUNNER_CONTAINER, "state": state}]}
        self.store.pods.observe(self.cluster.change("pods", name, {"status": status}))
        pod = self.store.pods.get(name)
        self.usage.count(pod)
        await self.usage.save()
        del self.cluster.objects["pods"][name]
        await self.store.relist()
        return pod
