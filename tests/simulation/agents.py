"""A model of the pods' agents. Each call goes straight to the product's `Lifecycle`, and its patch to the pod."""

from functools import cache

from tests.simulation.checks import check_connection, check_hold, check_reservation
from tests.simulation.faults import Fault
from warmforge.api.reasons import Cause
from warmforge.model import State
from warmforge.protocol.messages import GpuProbe, Heartbeat, JobReport, RunnerConnection, Verdict

_NO_CACHE = Verdict(access=None, explanation="Caches are not simulated.")


@cache
def _idle_beat(confirms_idle, connected):
    return Heartbeat(has_job=False, confirms_idle=confirms_idle, connection=RunnerConnection(connected=connected))


class Agents:
    def __init__(self, clock, faults, pools, github, cluster):
        self._clock, self._faults, self._pools, self._github, self._cluster = clock, faults, pools, github, cluster

    def call(self, lifecycle, reservations, observe):
        """Makes every call that is due. `observe` returns a new snapshot, and the jobs that budgets admit in it."""
        now = self._clock.now
        reachable = [pod for pod in self._cluster.pods.values() if pod.runner.running_since and pod.silent_until <= now]
        starting = [pod for pod in reachable if pod.runner.state is State.STARTING]
        for pod in reachable:
            if pod.job and not pod.reported_at:
                self._report_job(pod, lifecycle)
            elif not pod.job and pod.runner.state is not State.STARTING:
                lifecycle.heartbeat(pod.parsed, _idle_beat(pod.runner.state is State.RETIRING, pod.connected))
                check_connection(pod, lifecycle, now)
            if pod.job_ended_at and pod.runner.deleted_at is None:
                self._ask_for_hold(pod, lifecycle)
        observe_once = cache(observe)  # these pods register at the same moment
        for pod in starting:
            self._register(pod, lifecycle, reservations, observe_once)
        for pod in starting:
            reservations.release(pod.runner)

    def _register(self, pod, lifecycle, reservations, observe):
        pool = self._pools[pod.runner.pool]
        if lifecycle.refuse_registration(pod.parsed, pool.object, pool.revision):
            return
        checked = lifecycle.check_gpus(pod.parsed, pool.spec, self._probe_gpus(pod, pool.spec.resources.gpu))
        if isinstance(checked, Cause):
            self._cluster.failed_checks[pool.name][pod.runner.node] = self._clock.now
            self._cluster.delete_pod(pod)
        elif not self._github.down:
            choice = reservations.choose(pod.runner, *observe())
            if choice.must_wait:
                return
            check_reservation(self._cluster, pool, self._github, choice.repository)
            self._github.registered[pod.runner.name] = choice.repository
            pod.patch(lifecycle.registered(pod.parsed, pool.spec, 1, checked, choice.repository))

    def _probe_gpus(self, pod, count):
        errors = 2 if pod.runner.node in self._cluster.bad_nodes else 0
        return GpuProbe(exit_code=0, output=f"NVIDIA L4, 570.86, {errors}\n" * count) if count else None

    def _report_job(self, pod, lifecycle):
        pod.reported_at, pod.identified = self._clock.now, not self._github.down
        if patch := lifecycle.job_reported(pod.parsed, JobReport(repository=pod.job.repository, run_id=pod.job.run_id)):
            pod.patch(patch)
        if pod.identified:
            pod.patch(lifecycle.job_judged(pod.parsed, _NO_CACHE, pod.job.id, None))

    def _ask_for_hold(self, pod, lifecycle):
        pool, now = self._pools[pod.runner.pool], self._clock.now
        conclusion, cordoned = self._github.conclusions[pod.runner.name], pod.runner.node in self._cluster.cordoned
        answer = lifecycle.remaining_hold(pod.parsed, pool.object, cordoned=cordoned)
        if answer is None:
            if self._github.down:
                return
            if hold := lifecycle.start_hold(pod.parsed, pool.spec, conclusion):
                self._faults.note(Fault.HOLD)
                pod.patch(hold.patch)
            answer = hold.seconds if hold else 0
        check_hold(pod, pool, conclusion, cordoned, answer, now)
        self._cluster.hold(pod, answer)
