"""A job that lost its machine is run again. One that failed by itself is not."""

import pytest

from tests.support.workflows import workflow

PLACEMENTS = [
    {"name": "spot", "nodeSelector": {"pool": "spot"}, "spot": True},
    {"name": "on-demand", "nodeSelector": {"pool": "on-demand"}},
]


@pytest.fixture
def spot_node(rig):
    rig.add_node({"pool": "on-demand"})
    rig.add_pool(placements=PLACEMENTS)
    return rig.add_node({"pool": "spot"})


def preempt(pod):
    """What the kubelet reports on a graceful node shutdown."""
    pod.runner.disconnect()
    message = "Pod was terminated in response to imminent node shutdown."
    disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": message}
    pod.exit(143, "Error", status={"reason": "Terminated", "message": message, "conditions": [disrupted]})


def await_rerun_stage(namespace, pod, reason):
    def reached():
        conditions = namespace.await_record(pod.name)["status"]["conditions"]
        return next((c for c in conditions if (c["type"], c["reason"]) == ("Rerun", reason)), None)

    return namespace.until(reason, reached, timeout=40)


def reruns(github):
    return [request.path.rpartition("/")[2] for request in github.requests if "rerun" in request.path]


@pytest.mark.usefixtures("spot_node")
def test_two_preempted_jobs_get_one_rerun_off_spot_after_the_run_ends_and_no_second(rig, namespace, github):
    github.start_run("acme/app", workflow(jobs=3))
    first, second, survivor = (rig.busy_pod() for _ in range(3))
    for pod in (first, second):
        preempt(pod)
        status = namespace.await_record(pod.name)["status"]
        assert (status["result"], status["reason"], status["placement"]) == ("Lost", "Preempted", "spot")
        await_rerun_stage(namespace, pod, "RerunPending")
    rig.stop()
    rig.start()
    assert reruns(github) == []

    survivor.finish()
    await_rerun_stage(namespace, second, "RerunRequested")
    assert reruns(github) == ["rerun-failed-jobs"]
    again, lost_again = rig.busy_pod(), rig.busy_pod()
    assert [(pod.placement, pod.job.run_attempt) for pod in (again, lost_again)] == [("on-demand", 2)] * 2
    again.finish()
    preempt(lost_again)
    assert "used up" in await_rerun_stage(namespace, lost_again, "RerunSkipped")["message"]
    assert len(reruns(github)) == 1


def test_a_job_on_a_dead_node_is_run_again(rig, namespace, github, spot_node):
    github.start_run("acme/app", workflow(jobs=2))
    lost, failing = rig.busy_pod(), rig.busy_pod()
    failing.finish("failure")
    lost.runner.vanish()
    # The real taint manager then evicts the pod, and no kubelet confirms it.
    namespace.patch("nodes", spot_node, {"spec": {"taints": [{"key": "test/dead", "effect": "NoExecute"}]}})
    namespace.until("the eviction", lambda: lost.deleted)
    rig.clock.advance(11 * 60)
    namespace.until("the pod to go", lambda: lost.read() is None)

    assert namespace.await_record(lost.name, timeout=40)["status"]["reason"] == "NodeLost"
    again = rig.busy_pod()
    assert (again.job.name, again.job.run_attempt) == (lost.job.name, 2)
    assert reruns(github) == ["rerun"]  # that job alone: its sibling failed by itself
    namespace.await_status(queuedJobs=0, startingRunners=0, busyRunners=1)


@pytest.mark.usefixtures("spot_node")
def test_failures_of_the_jobs_own_making_are_named_and_not_run_again(rig, namespace, github):
    github.start_run("acme/app", workflow(jobs=4))
    failing, greedy, untidy, deleted = (rig.busy_pod() for _ in range(4))
    failing.finish("failure")
    greedy.runner.disconnect()
    greedy.exit(137, "OOMKilled")
    untidy.runner.disconnect()
    untidy.exit(137, "Error", status={"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds"})
    namespace.delete("pods", deleted.name)
    deleted.runner.disconnect()
    deleted.await_deletion()

    records = [namespace.await_record(pod.name)["status"] for pod in (failing, greedy, untidy, deleted)]
    assert [(status["result"], status["reason"]) for status in records] == [
        ("Failed", "StepFailed"),
        ("Failed", "OutOfMemory"),
        ("Failed", "Evicted"),
        ("Lost", "PodDeleted"),
    ]
    assert "resources.memory" in namespace.await_event("OutOfMemory")["message"]
    rig.advance(60)
    assert reruns(github) == []
    assert not any(c["type"] == "Rerun" for status in records for c in status["conditions"])


@pytest.mark.usefixtures("spot_node")
def test_a_node_that_dies_before_its_kubelet_explains_still_counts(rig, namespace, github):
    github.start_run("acme/app", workflow(jobs=2))
    stopped, silent = rig.busy_pod(), rig.busy_pod()
    stopped.runner.disconnect()
    stopped.exit(143, "Error")
    silent.runner.disconnect()
    unready = [{"type": "ContainersReady", "status": "True"}, {"type": "Ready", "status": "False"}]
    silent.set_status({"running": {}}, conditions=unready)
    assert namespace.await_record(stopped.name)["status"]["reason"] == "Preempted"
    rig.clock.advance(200)
    assert namespace.await_record(silent.name)["status"]["reason"] == "NodeLost"
    await_rerun_stage(namespace, silent, "RerunRequested")


def test_a_job_lost_while_no_operator_ran_is_run_again_unless_a_step_had_failed(rig, namespace, github, spot_node):
    github.start_run("acme/app", workflow(jobs=2))
    lost, failing = rig.busy_pod(), rig.busy_pod()
    rig.stop()
    failing.runner.finish("failure")
    github.faults.lose_runner(lost.name)
    namespace.delete("nodes", spot_node)
    for pod in (lost, failing):
        namespace.delete("pods", pod.name, gracePeriodSeconds=0)
    rig.start()

    records = [namespace.await_record(pod.name)["status"] for pod in (lost, failing)]
    assert [(status["result"], status["reason"]) for status in records] == [
        ("Lost", "NodeLost"),
        ("Failed", "StepFailed"),
    ]
    await_rerun_stage(namespace, lost, "RerunRequested")
    assert reruns(github) == ["rerun"]
