"""Drives the real planner as `warmforge.controller` does (loop, actions and agents), without its I/O."""

from collections import defaultdict

from tests.simulation.checks import check_maximum
from tests.simulation.faults import Fault
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.loop import CONNECT_DEADLINE
from warmforge.controller.runners.agents import PROVEN_AFTER
from warmforge.model import Pool, State
from warmforge.planning.actions import Create, DeleteVolume, Remove, Retire
from warmforge.planning.history import History
from warmforge.planning.snapshot import Snapshot
from warmforge.planning.unserved import UnservedJobs

_UNREACHABLE = Cause(Reason.CONNECTING, "GitHub does not answer.")
_REFUSED = Cause(Reason.POD_REFUSED, "Over quota.")


class Controller:
    """A restart is a new one of these."""

    def __init__(self, clock, faults, pools, github, cluster, plan):
        self._clock, self._faults, self._pools, self._github, self._cluster = clock, faults, pools, github, cluster
        self._plan = plan
        self.histories = defaultdict(History)
        self._unserved = UnservedJobs()
        self._confirmed_idle = set()

    def answer_agents(self):
        now, github = self._clock.now, self._github
        for name, pod in self._cluster.pods.items():
            runner = pod.runner
            if runner.state is State.BUSY or runner.running_since is None or pod.silent_until > now:
                continue
            if runner.state is State.STARTING:
                current = runner.revision == str(self._pools[runner.pool].revision)
                if current and runner.deleted_at is None and not github.down:
                    github.registered.add(name)
                    pod.show(state=State.IDLE, state_since=now)
            elif job := github.running.get(name):
                self.histories[runner.pool].note_success(runner.created_at)
                self._confirmed_idle.discard(name)
                pod.show(state=State.BUSY, state_since=now, job_id=None if github.down else job.id)
            elif runner.state is State.RETIRING:
                self._confirmed_idle.add(name)
            elif now - runner.state_since > PROVEN_AFTER:
                self.histories[runner.pool].note_success(runner.created_at)

    def decide(self):
        return self._plan(self._unserved.mark(self._snapshot()), self.histories).actions

    def apply(self, actions):
        grown = {}
        for action in actions:
            match action:
                case Create():
                    if self._create(action):
                        grown[action.pool] = self._pools[action.pool]
                case Retire():
                    self._retire(action)
                case Remove():
                    self._remove(action)
                case DeleteVolume():
                    del self._cluster.volumes[action.volume.name]
        for pool in grown.values():
            check_maximum(self._cluster, pool)

    def _snapshot(self):
        now, github, pods = self._clock.now, self._github, self._cluster.pods
        queued, complete = github.view()
        blocked = _UNREACHABLE if github.down and not complete else None
        may_register = 3 if self._faults.holds(Fault.FEW_REGISTRATIONS) else 1350
        self._confirmed_idle &= pods.keys()
        return Snapshot(
            now=now,
            pools=[
                Pool(name, pool.spec, str(pool.revision), blocked, complete, may_register=may_register)
                for name, pool in self._pools.items()
            ],
            queued=queued,
            runners=[pod.runner for pod in pods.values()],
            volumes=list(self._cluster.volumes.values()),
            assigned={name: github.seen_assigned[name] for name in pods if name in github.seen_assigned},
            confirmed_idle=frozenset(self._confirmed_idle),
            unlisted=frozenset(
                name
                for name, pod in pods.items()
                if (pod.zombie or pod.lost) and not github.down and now - pod.runner.state_since > CONNECT_DEADLINE
            ),
            runs_with_losses=frozenset(github.runs_with_losses),
            cordoned=frozenset(self._cluster.cordoned),
        )

    def _create(self, action):
        history, now = self.histories[action.pool], self._clock.now
        if history.retry_at > now:
            return False
        volume = action.volume.name if action.volume else None
        if not volume and action.new_volume and history.volumes_paused_until <= now:
            volume = self._cluster.create_volume(action.pool)
        placement = action.placement.name if action.placement else ""
        if not self._cluster.create_pod(self._pools[action.pool], placement, volume):
            history.note_failure(_REFUSED, now, now)
            return False
        history.note_accepted(now)
        return True

    def _retire(self, action):
        pod = self._cluster.pods[action.runner.name]
        if pod.runner.state is State.IDLE and self._github.deregister(pod.runner.name):
            pod.show(state=State.RETIRING, state_since=self._clock.now)

    def _remove(self, action):
        pod = self._cluster.pods[action.runner.name]
        if pod.runner.deleted_at is None or action.force:
            self.histories[pod.runner.pool].note_removal(action, self._clock.now)
            self._cluster.delete_pod(pod, action.force)
