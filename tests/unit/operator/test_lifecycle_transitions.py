"""The transitions of a runner pod, one by one. Each patch is applied to a pod's JSON, and read back by the parser."""

import pytest

from tests.simulation.pod import Pod
from tests.simulation.run import Clock
from tests.unit.operator.builders import GITHUB, NOW, OWNER, manifest
from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import timestamp
from warmforge.controller.runners.lifecycle import PROVEN_AFTER, Lifecycle
from warmforge.controller.state.objects import parse_pool
from warmforge.manifests.revisions import registration_revision
from warmforge.model import State
from warmforge.planning.actions import Remove
from warmforge.policy.gpus import Healthy
from warmforge.protocol.messages import GpuProbe, Heartbeat, JobReport, Verdict

FAILURE = Cause(Reason.POD_REFUSED, "Over quota.")
NOT_NEEDED = Cause(Reason.NOT_NEEDED, "No job waits.")
BROKEN_GPU = GpuProbe(exit_code=9, output="GPU is lost")


def pool(generation=1, draining=False, **fields):
    metadata = {"name": OWNER.name, "uid": OWNER.uid, "resourceVersion": "1", "generation": generation}
    deletion = {"deletionTimestamp": timestamp(NOW)} if draining else {}
    return parse_pool({"metadata": metadata | deletion, "spec": fields | {"github": GITHUB}})


def pod_in(state, annotations=None):
    pod = Pod(manifest(), NOW)
    pod.show_scheduled("node", NOW, mounted=True)
    registered = {names.RUNNER_ID: "7", names.REGISTRATION_REVISION: registration_revision(OWNER.name, pool().spec)}
    registered = {} if state is State.STARTING else registered
    pod.patch({"metadata": {"labels": {names.STATE: state.value}, "annotations": registered | (annotations or {})}})
    return pod


@pytest.fixture
def time():
    return Clock()


@pytest.fixture
def lifecycle(time):
    return Lifecycle(time)


def test_what_each_transition_stores_is_read_back(lifecycle, time):
    pod, report, verdict = pod_in(State.STARTING), JobReport(run_id=42), Verdict(access=None, explanation="None.")
    time.now += 10
    pod.patch(lifecycle.registered(pod.parsed, pool().spec, 7, Healthy("1 x L4"), "acme/app"))
    assert (pod.runner.state, pod.runner.state_since) == (State.IDLE, NOW + 10)
    assert (pod.parsed.runner_id, pod.parsed.gpus, pod.runner.reserved_for) == (7, "1 x L4", "acme/app")
    time.now += 10
    pod.patch(lifecycle.job_reported(pod.parsed, report))
    pod.patch(lifecycle.job_judged(pod.parsed, verdict, 9000, "seal"))
    assert (pod.runner.state, pod.runner.state_since, pod.runner.job_id) == (State.BUSY, NOW + 20, 9000)
    assert (pod.parsed.report, pod.parsed.verdict, pod.parsed.verdict_seal) == (report, verdict, "seal")
    assert lifecycle.job_reported(pod.parsed, JobReport(run_id=43)) is None


def test_registering_again_replaces_the_reservation_and_restarts_no_deadline(lifecycle, time):
    pod = pod_in(State.IDLE, {names.RESERVED_FOR: "acme/app"})
    time.now += 10
    pod.patch(lifecycle.registered(pod.parsed, pool().spec, 8, Healthy(""), ""))
    assert (pod.parsed.runner_id, pod.runner.reserved_for, pod.runner.state_since) == (8, "", NOW)


@pytest.mark.parametrize(
    ("state", "its_pool", "current", "final"),
    [
        (State.STARTING, pool(), True, None),
        (State.IDLE, pool(), True, None),
        (State.BUSY, pool(), True, True),
        (State.RETIRING, pool(), True, True),
        (State.STARTING, None, True, False),
        (State.STARTING, pool(draining=True), True, False),
        (State.STARTING, pool(), False, False),
    ],
)
def test_who_may_register(lifecycle, state, its_pool, current, final):
    pod = pod_in(state)
    refusal = lifecycle.refuse_registration(pod.parsed, its_pool, pod.runner.revision if current else "newer")
    assert (refusal and refusal.final) is final


def test_a_failed_gpu_check_backs_the_pool_off_and_avoids_the_node(lifecycle, time):
    gpu_pool = pool(resources={"gpu": 1})
    assert lifecycle.check_gpus(pod_in(State.STARTING).parsed, gpu_pool.spec, BROKEN_GPU).reason is Reason.GPU_UNHEALTHY
    assert lifecycle.begin_creation(gpu_pool) is None
    time.now += 60
    assert lifecycle.begin_creation(gpu_pool).avoided_nodes == ["node"]


def test_a_registered_pod_cannot_fail_its_pool(lifecycle):
    gpu_pool, pod = pool(resources={"gpu": 1}), pod_in(State.IDLE, {names.GPUS: "1 x L4"})
    assert lifecycle.check_gpus(pod.parsed, gpu_pool.spec, BROKEN_GPU) == Healthy("1 x L4")
    assert not lifecycle.registration_failed(pod.parsed, FAILURE)
    assert lifecycle.begin_creation(gpu_pool).avoided_nodes == []


def test_only_an_edit_ends_a_back_off_early(lifecycle):
    lifecycle.pool_changed(pool())
    first, second = lifecycle.begin_creation(pool()), lifecycle.begin_creation(pool())
    first.refused(FAILURE)
    lifecycle.pool_changed(pool())  # its status was written
    assert lifecycle.begin_creation(pool()) is None
    lifecycle.pool_changed(pool(generation=2))
    second.refused(FAILURE)  # of the old spec
    assert lifecycle.begin_creation(pool(generation=2)) is not None


@pytest.mark.parametrize(("idle_for", "failure"), [(PROVEN_AFTER, FAILURE), (PROVEN_AFTER + 1, None)])
def test_a_runner_that_stays_up_clears_its_pools_failure(lifecycle, time, idle_for, failure):
    lifecycle.begin_creation(pool()).refused(FAILURE)
    time.now += idle_for
    assert lifecycle.heartbeat(pod_in(State.IDLE).parsed, Heartbeat(has_job=False)) is None
    assert lifecycle.histories[OWNER.name].failure == failure


def test_a_job_that_slips_into_a_retiring_runner_voids_the_confirmation(lifecycle):
    pod = pod_in(State.IDLE)
    pod.patch(lifecycle.retired(pod.parsed, deregistered=True))
    lifecycle.heartbeat(pod.parsed, Heartbeat(has_job=False, confirms_idle=True))
    assert lifecycle.confirmed_idle == {pod.runner.name}
    pod.patch(lifecycle.heartbeat(pod.parsed, Heartbeat(has_job=True)))
    assert (pod.runner.state, lifecycle.confirmed_idle) == (State.BUSY, set())


@pytest.mark.parametrize(
    ("planned", "now", "assigned_job", "allowed"),
    [
        (State.STARTING, State.STARTING, False, True),
        (State.STARTING, State.IDLE, False, False),
        (State.RETIRING, State.BUSY, False, False),
        (State.RETIRING, State.RETIRING, True, False),
    ],
)
def test_a_removal_is_dropped_if_the_pod_moved_on_since_the_plan(lifecycle, planned, now, assigned_job, allowed):
    removal = Remove(pod_in(planned).runner, NOT_NEEDED)
    assert lifecycle.may_remove(pod_in(now).parsed, removal, assigned_job=assigned_job) is allowed


@pytest.mark.parametrize(("deregistered", "leftover"), [(True, None), (False, 7)])
def test_a_runner_retired_without_github_is_deregistered_after_its_pod(lifecycle, deregistered, leftover):
    pod = pod_in(State.IDLE)
    pod.patch(lifecycle.retired(pod.parsed, deregistered=deregistered))
    assert lifecycle.take_leftover_runner(pod.parsed, finished_job=False) == leftover


@pytest.mark.parametrize(
    ("hold", "requested", "conclusion", "seconds"),
    [
        ("Never", None, "failure", 0),
        ("Never", "90", "success", 90),
        ("OnFailure", None, "success", 0),
        ("OnFailure", None, "timed_out", 600),
        ("OnFailure", "90", "success", 90),
        ("Always", None, "success", 600),
        ("Always", "0", "failure", 0),
    ],
)
def test_how_long_a_pod_is_held(lifecycle, time, hold, requested, conclusion, seconds):
    its_pool, pod = pool(debug={"hold": hold, "holdFor": "10m"}), pod_in(State.BUSY, {names.HOLD_SECONDS: requested})
    undecided = lifecycle.remaining_hold(pod.parsed, its_pool, cordoned=False) is None
    new = lifecycle.start_hold(pod.parsed, its_pool.spec, conclusion) if undecided else None
    assert (new.seconds if new else 0) == seconds
    if new:
        pod.patch(new.patch)
        time.now += 30
        assert lifecycle.remaining_hold(pod.parsed, its_pool, cordoned=False) == seconds - 30
        assert lifecycle.remaining_hold(pod.parsed, its_pool, cordoned=True) == 0
