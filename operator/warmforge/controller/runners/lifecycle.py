"""Every transition in a runner pod's life. Nothing else writes a pod's state or a pool's `History`.

    starting --registered--> idle --job_reported, heartbeat--> busy --job_judged--> --start_hold-->
                              |                                 ^
                              +--retired--> retiring -----------+  (if a job slipped in)

A pod can be removed in any state; `warmforge.planning.deadlines` says when.

Nothing here does I/O, so the simulation in tests/simulation runs this very code. A transition that changes the pod
returns a JSON merge patch. The caller sends the patch, and holds the pod's lock from reading the pod until then.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json, seconds
from warmforge.controller.state import pod_codec as codec
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.manifests.revisions import placement_revisions, registration_revision
from warmforge.model import State
from warmforge.planning.actions import Remove
from warmforge.planning.history import History
from warmforge.policy import connection, gpus
from warmforge.policy.job_container import ImageChange
from warmforge.protocol.messages import ContainerFailure, GpuProbe, Heartbeat, JobReport, RunnerConnection, Verdict

PROVEN_AFTER = 30  # a runner that stays connected for this many seconds shows that its pool works again
CONNECT_PATIENCE = 40  # seconds for a runner to connect to GitHub; its own second try comes after 30


@dataclass(frozen=True, slots=True)
class RegistrationRefusal:
    message: str
    final: bool  # if not, the agent should ask again


@dataclass(frozen=True, slots=True)
class NewHold:
    since: float
    seconds: int
    patch: Json


class PodCreation:
    """One attempt to create a pod. If the pool is edited meanwhile, the outcome does not count against the new spec."""

    def __init__(self, history: History, clock: Callable[[], float]) -> None:
        self._history, self._clock = history, clock
        self.began_at = clock()

    @property
    def may_create_volume(self) -> bool:
        return self._history.volumes_paused_until <= self.began_at

    @property
    def avoided_nodes(self) -> list[str]:
        return self._history.bad_nodes(self.began_at)

    @property
    def restricted(self) -> bool:
        """Whether the namespace is known to enforce the Pod Security level `restricted`."""
        return self._history.restricted

    def found_restricted(self) -> None:
        self._history.restricted = True

    def volume_refused(self) -> None:
        """The pause counts from now, so a claim whose request timed out is known before another is made."""
        self._history.note_volume_trouble(None, self._clock())

    def refused(self, cause: Cause) -> None:
        self._history.note_failure(cause, self.began_at, self._clock())

    def accepted(self) -> None:
        self._history.note_accepted(self.began_at)

    def accepted_late(self) -> None:
        """The pod exists, although its request seemed to fail."""
        self._history.note_accepted(self._clock())


class Lifecycle:
    """Keeps in memory what no pod stores. A restart loses that safely: agents confirm again, and back-offs reset."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._histories: defaultdict[str, History] = defaultdict(History)
        self._generations: dict[str, int] = {}  # by pool UID
        self._confirmed_idle: set[str] = set()
        self._unconnected: dict[str, Cause] = {}
        self._still_registered: set[str] = set()  # retired while GitHub could not be reached

    @property
    def histories(self) -> Mapping[str, History]:
        """By pool, for the planner to read."""
        return self._histories

    @property
    def confirmed_idle(self) -> frozenset[str]:
        """The retiring pods whose agent has confirmed that no job slipped in."""
        return frozenset(self._confirmed_idle)

    @property
    def unconnected(self) -> Mapping[str, Cause]:
        """The idle pods whose runner has had its time to connect to GitHub, each with what stopped it."""
        return dict(self._unconnected)

    # Pools

    def pool_changed(self, pool: PoolObject) -> None:
        if self._generations.get(pool.owner.uid) != pool.generation:
            self._generations[pool.owner.uid] = pool.generation
            self._histories.pop(pool.owner.name, None)  # the edit may fix what failed, so end the back-off

    def pool_gone(self, pool: PoolObject) -> None:
        self._histories.pop(pool.owner.name, None)
        self._generations.pop(pool.owner.uid, None)

    # Creation and registration

    def begin_creation(self, pool: PoolObject) -> PodCreation | None:
        """None if the pool began to drain, or to back off, after the plan was made."""
        history, now = self._histories[pool.owner.name], self._clock()
        return None if pool.draining(now) or history.retry_at > now else PodCreation(history, self._clock)

    def refuse_registration(self, pod: RunnerPod, pool: PoolObject | None, revision: str) -> RegistrationRefusal | None:
        """Why the pod may not register now, or None if it may. `revision` is what a new pod of the pool would get."""
        # An idle pod may register again, because its agent may have missed the first answer.
        if pod.runner.state not in (State.STARTING, State.IDLE) or pod.runner.deleted_at is not None:
            return RegistrationRefusal("This pod has had its runner, or is being removed.", final=True)
        if pool is None or pool.spec is None or pool.draining(self._clock()):
            return RegistrationRefusal("The pool takes no new runners.", final=False)
        placement = pod.runner.placement, pod.runner.placement_revision
        if pod.runner.revision != revision or placement not in placement_revisions(pool.spec):
            return RegistrationRefusal("The pool has changed, and this pod will be replaced.", final=False)
        return None

    def check_gpus(self, pod: RunnerPod, spec: PoolSpec, probe: GpuProbe | None) -> gpus.Healthy | Cause:
        """A Cause means that the check failed: the pool now avoids the node, and the caller must delete the pod."""
        runner = pod.runner
        if probe is None or runner.state is not State.STARTING:  # after registration, a job could forge the probe
            return gpus.Healthy(pod.gpus)
        finding = gpus.judge(probe, spec, runner.node)
        if isinstance(finding, Cause):
            if runner.node:
                self._histories[runner.pool].note_bad_node(runner.node, self._clock())
            self.registration_failed(pod, finding)
        return finding

    def registration_failed(self, pod: RunnerPod, cause: Cause) -> bool:
        """For a failure that retrying cannot fix. True if the caller must delete the pod, to free its GPUs."""
        if pod.runner.state is not State.STARTING:  # it registered earlier, so it may have a job
            return False
        self._histories[pod.runner.pool].note_failure(cause, pod.runner.created_at, self._clock())
        return True

    def registered(
        self, pod: RunnerPod, spec: PoolSpec, runner_id: int, checked: gpus.Healthy, reserved_for: str
    ) -> Json:
        """Send this patch before the agent gets its config, so that a `starting` pod can never have a job."""
        return self._enter(
            pod,
            State.IDLE,
            codec.RUNNER_ID.to(runner_id),
            codec.GPUS.to(checked.description or None),
            codec.RESERVED_FOR.to(reserved_for or None),
            codec.REGISTRATION_REVISION.to(registration_revision(pod.runner.pool, spec)),
        )

    def repriced(self, pod: RunnerPod, pool: PoolObject | None) -> Json | None:
        """None unless the pod has no job, and its placement's price has changed. This patch needs no lock."""
        if pod.runner.state is State.BUSY or pool is None or pool.spec is None:
            return None
        placement = pool.spec.placement_named(pod.runner.placement)
        if placement is None or placement.price_per_hour == pod.price_per_hour:
            return None
        return codec.patch(pod.uid, codec.PRICE.to(placement.price_per_hour))

    # The job

    def heartbeat(self, pod: RunnerPod, beat: Heartbeat) -> Json | None:
        runner = pod.runner
        if beat.has_job and runner.state is not State.BUSY:
            return self._become_busy(pod)
        if runner.state is State.IDLE:
            self._judge_idle_runner(pod, beat.connection)
        if runner.state is State.RETIRING and beat.confirms_idle:
            self._confirmed_idle.add(runner.name)
        return None

    def job_reported(self, pod: RunnerPod, report: JobReport) -> Json | None:
        """Only the first report is kept: it comes before any workflow code runs, and a later one could be forged."""
        return self._become_busy(pod, codec.JOB_REPORT.to(report)) if pod.report is None else None

    def job_judged(self, pod: RunnerPod, verdict: Verdict, job_id: int | None, seal: str | None) -> Json:
        sealed = [codec.VERDICT_SEAL.to(seal)] if seal else []
        return codec.patch(pod.uid, codec.VERDICT.to(verdict), codec.JOB_ID.to(job_id), *sealed)

    # The job's container, in a container pool. These patches are strategic.

    def image_changed(self, pod: RunnerPod, change: ImageChange, image: str) -> Json:
        """One patch holds the request and the image, so a restart of the operator cannot lead to a second request."""
        sidecar = {"name": names.JOB_CONTAINER, "image": image}
        return codec.patch(pod.uid, codec.IMAGE_CHANGE.to(change)) | {"spec": {"initContainers": [sidecar]}}

    def container_started(self, pod: RunnerPod, change: ImageChange, verdict: Verdict, seal: str | None) -> Json:
        return codec.patch(
            pod.uid, codec.IMAGE_CHANGE.to(change), codec.VERDICT.to(verdict), codec.VERDICT_SEAL.to(seal)
        )

    def container_failed(self, pod: RunnerPod, failure: ContainerFailure) -> Json:
        return codec.patch(pod.uid, codec.CONTAINER_FAILURE.to(failure))

    # Holds, which keep a pod after its job for debugging

    def remaining_hold(self, pod: RunnerPod, pool: PoolObject | None, *, cordoned: bool) -> float | None:
        """How many more seconds to keep the pod. None if that depends on the job's result: call `start_hold`."""
        now = self._clock()
        if pool is None or pool.spec is None or pool.draining(now) or cordoned:
            return 0
        if pod.runner.held_until is not None:
            return max(0, pod.runner.held_until - now)
        wanted = pod.hold_seconds is not None or pool.spec.debug.hold != "Never"
        return None if wanted and _hold_length(pod, pool.spec) else 0

    def start_hold(self, pod: RunnerPod, spec: PoolSpec, conclusion: str | None) -> NewHold | None:
        """`conclusion` must be GitHub's. A hold ends by removing the pod, so a job's own word must not start one."""
        requested = pod.hold_seconds is not None  # with `warmforge hold`
        if not requested and spec.debug.hold == "OnFailure" and conclusion not in ("failure", "timed_out"):
            return None
        now, length = self._clock(), _hold_length(pod, spec)
        return NewHold(now, length, codec.patch(pod.uid, codec.HELD_SINCE.to(now), codec.HOLD_SECONDS.to(length)))

    # Retirement and removal

    def runner_to_retire(self, pod: RunnerPod) -> int | None:
        """The runner id to deregister. None if the pod stopped being idle after the plan was made."""
        return pod.runner_id if pod.runner.state is State.IDLE else None

    def retired(self, pod: RunnerPod, *, deregistered: bool) -> Json:
        if not deregistered:
            self._still_registered.add(pod.runner.name)
        return self._enter(pod, State.RETIRING)

    def may_remove(self, pod: RunnerPod, removal: Remove, *, assigned_job: bool) -> bool:
        """False if the pod is already being deleted, or if it registered or got a job after the plan was made."""
        if pod.runner.deleted_at is not None and not removal.force:
            return False
        if pod.runner.state is not removal.runner.state:
            return False
        return not (assigned_job and removal.cause.reason is Reason.NOT_NEEDED)

    def removing(self, removal: Remove) -> None:
        """Call this before the deletion, so that the pod's replacement is planned with the reason in mind."""
        self._histories[removal.runner.pool].note_removal(removal, self._clock())

    def pod_gone(self, pod: RunnerPod) -> None:
        self._confirmed_idle.discard(pod.runner.name)
        self._unconnected.pop(pod.runner.name, None)

    def take_leftover_runner(self, pod: RunnerPod, *, finished_job: bool) -> int | None:
        """For a pod that is gone: the id of the runner that GitHub may still list. Call it once per pod."""
        name = pod.runner.name
        deregistered = pod.runner.state is State.RETIRING and name not in self._still_registered
        self._still_registered.discard(name)
        return None if deregistered or finished_job else pod.runner_id  # GitHub removes a runner after its job

    def _judge_idle_runner(self, pod: RunnerPod, seen: RunnerConnection | None) -> None:
        runner, history, now = pod.runner, self._histories[pod.runner.pool], self._clock()
        if seen and not seen.connected:
            if now - runner.state_since > CONNECT_PATIENCE and runner.name not in self._unconnected:
                self._unconnected[runner.name] = cause = connection.explain(seen.error)
                history.note_failure(cause, runner.created_at, now)
            return
        if seen:
            self._connected(pod)
        if now - runner.state_since > PROVEN_AFTER:
            history.note_success(runner.created_at)

    def _connected(self, pod: RunnerPod) -> None:
        """A runner that had failed and has now connected, as after an outage, counts like a new one."""
        recovered = self._unconnected.pop(pod.runner.name, None)
        self._histories[pod.runner.pool].note_connected(self._clock() if recovered else pod.runner.created_at)

    def _become_busy(self, pod: RunnerPod, *assignments: codec.Assignment) -> Json:
        self._connected(pod)
        self._histories[pod.runner.pool].note_success(pod.runner.created_at)
        self._confirmed_idle.discard(pod.runner.name)
        return self._enter(pod, State.BUSY, *assignments)

    def _enter(self, pod: RunnerPod, state: State, *assignments: codec.Assignment) -> Json:
        since = [] if state is pod.runner.state else [codec.STATE_SINCE.to(self._clock())]
        return codec.patch(pod.uid, *since, *assignments, state=state)


def _hold_length(pod: RunnerPod, spec: PoolSpec) -> int:
    return seconds(spec.debug.hold_for) if pod.hold_seconds is None else pod.hold_seconds
