"""A model of Kubernetes and of what runs in a pod. Each pod waits for a node of its own."""

import math
from dataclasses import dataclass, replace

from tests.simulation.checks import require
from tests.simulation.faults import Fault
from tests.simulation.scenario import ZONES
from tests.unit.operator.builders import GIB
from warmforge.api.reasons import Cause, Reason
from warmforge.model import Runner, State, Volume

SLOW_NODE = 900
SLOW_PULL = 1200
TAINT_EVICTION = 300
GRACE_PERIOD = 30
_NO_NODE = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
_NO_NODE_IN_ZONE = "0/3 nodes are available: 3 node(s) had volume node affinity conflict."


@dataclass(slots=True)
class Pod:
    runner: Runner  # what the API server shows
    next_step: object
    due: float
    lost: bool = False
    zombie: bool = False  # registered, but not listening
    silent_until: float = 0.0  # its agent cannot reach the operator

    def show(self, **fields):
        self.runner = replace(self.runner, **fields)

    def then(self, step, at):
        self.next_step, self.due = step, at


class Cluster:
    def __init__(self, random, clock, faults, pools, github):
        self._random, self._clock, self._faults, self._pools, self._github = random, clock, faults, pools, github
        self.pods, self.volumes = {}, {}
        self.cordoned = set()
        self._zones = {}  # by volume
        self._names = 0

    def create_volume(self, pool):
        name = self._name("volume")
        self.volumes[name] = Volume(name, pool, False, self._clock.now, 100 * GIB)
        return name

    def create_pod(self, pool, placement, volume):
        if self._faults.bites(Fault.QUOTA, pool.name):
            return False
        name, now = self._name(pool.name), self._clock.now
        runner = Runner(name, pool.name, str(pool.revision), State.STARTING, now, now, placement, volume)
        self.pods[name] = Pod(runner, self._await_node, now)
        return True

    def delete_pod(self, pod, force):
        name, now = pod.runner.name, self._clock.now
        require(pod.lost or name not in self._github.running, "no busy runner is removed", pod.runner)
        self._github.registered.discard(name)
        if force or pod.runner.node is None or pod.runner.stopped:
            self._drop(pod)
            return
        pod.show(deleted_at=now + GRACE_PERIOD)
        if not pod.lost:
            pod.then(self._drop, now + self._random.uniform(1, GRACE_PERIOD))

    def advance(self):
        now = self._clock.now
        for pod in [pod for pod in self.pods.values() if pod.due <= now]:
            pod.next_step(pod, now)

    def hand_out_jobs(self):
        listening = [pod for pod in self.pods.values() if pod.next_step == self._listen and not pod.zombie]
        self._random.shuffle(listening)
        for pod in listening if self._github.queued else ():
            if self._random.random() < 0.7 and self._github.offer(pod.runner.name, self._pools[pod.runner.pool]):
                hours = self._random.random() < 0.002
                pod.then(self._end_job, self._clock.now + self._random.expovariate(1 / (7200 if hours else 90)))

    def lose_node(self, pod):
        if pod.runner.node and not pod.lost:
            self._faults.note(Fault.LOST_NODE)
            pod.lost, pod.silent_until = True, math.inf
            pod.then(self._evict, self._clock.now + TAINT_EVICTION)
            if pod.runner.volume:
                self._faults.begin(Fault.STUCK_ATTACH, pod.runner.volume, TAINT_EVICTION + 360)

    def cordon(self, pod):
        if pod.runner.node:
            self._faults.note(Fault.CORDON)
            self.cordoned.add(pod.runner.node)

    def _name(self, prefix):
        self._names += 1
        return f"{prefix}-{self._names}"

    def _await_node(self, pod, now):
        runner, faults = pod.runner, self._faults
        if runner.volume in self._zones and faults.holds(Fault.DEAD_ZONE, self._zones[runner.volume]):
            if runner.unschedulable is None:
                faults.note(Fault.DEAD_ZONE)
                # The scheduler names the volume only if some other zone has a free node.
                pod.show(unschedulable=self._random.choice((_NO_NODE, _NO_NODE_IN_ZONE)))
        elif faults.holds(Fault.STOCK_OUT, (runner.pool, runner.placement)):
            if runner.unschedulable is None:
                faults.note(Fault.STOCK_OUT)
                pod.show(unschedulable=_NO_NODE)
        elif faults.bites(Fault.SLOW_NODE, runner.pool) or faults.strikes(Fault.SLOW_NODE, 0.01):
            pod.show(unschedulable=_NO_NODE)
            pod.then(self._schedule, now + SLOW_NODE)
        else:
            self._schedule(pod, now)

    def _schedule(self, pod, now):
        volume = pod.runner.volume
        if volume and volume not in self._zones:
            alive = [zone for zone in ZONES if not self._faults.holds(Fault.DEAD_ZONE, zone)]
            self._zones[volume] = self._random.choice(alive)
            self.volumes[volume] = replace(self.volumes[volume], bound=True)
        stuck = volume and (
            self._faults.bites(Fault.STUCK_ATTACH, volume) or self._faults.strikes(Fault.STUCK_ATTACH, 0.01)
        )
        pod.show(node=f"node-{pod.runner.name}", scheduled_at=now, unschedulable=None, mounted=not stuck)
        if stuck:
            pod.then(None, math.inf)
        elif self._faults.bites(Fault.BAD_IMAGE, pod.runner.pool):
            pod.show(fault=Cause(Reason.IMAGE_PULL_FAILED, "No such image."))
            pod.then(None, math.inf)
        else:
            slow = self._faults.bites(Fault.SLOW_PULL, pod.runner.pool) or self._faults.strikes(Fault.SLOW_PULL, 0.005)
            pod.then(self._start, now + (SLOW_PULL if slow else self._random.uniform(1, 20)))

    def _start(self, pod, now):
        pod.show(running_since=now)
        pod.then(self._await_registration, now)

    def _await_registration(self, pod, now):
        if pod.runner.state is State.STARTING:
            return
        pod.zombie = self._faults.strikes(Fault.ZOMBIE, 0.005)
        if self._faults.strikes(Fault.SILENT_AGENT, 0.02):
            pod.silent_until = now + self._random.uniform(10, 1500)
        if self._faults.strikes(Fault.CRASH, 0.005):
            self._exit(pod, now, had_job=False)
        else:
            pod.then(self._listen, math.inf)

    def _listen(self, pod, now):
        """Waits for `hand_out_jobs`."""

    def _end_job(self, pod, now):
        self._github.finish(pod.runner.name, "done")
        if self._faults.strikes(Fault.HUNG, 0.005):
            pod.then(None, math.inf)
            return
        self._exit(pod, now, had_job=True)
        if volume := pod.runner.volume:
            self.volumes[volume] = replace(self.volumes[volume], last_used=now, stored_bytes=GIB)

    def _exit(self, pod, now, had_job):
        pod.show(ended_at=now, running_since=None, stopped=True, had_job=had_job)
        pod.then(None, math.inf)

    def _evict(self, pod, now):
        if pod.runner.deleted_at is None:
            pod.show(deleted_at=now + GRACE_PERIOD)
        pod.then(None, math.inf)  # no kubelet is left to confirm it

    def _drop(self, pod, now=None):
        name = pod.runner.name
        del self.pods[name]
        self.cordoned.discard(pod.runner.node)
        if name in self._github.running:
            self._github.finish(name, "lost")
