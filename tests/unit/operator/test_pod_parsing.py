"""A restarted operator knows a runner only by its pod."""

import pytest

from tests.unit.operator.builders import GIB, NOW, manifest, spec
from warmforge.api import names
from warmforge.api.pool import Placement
from warmforge.api.reasons import Reason
from warmforge.api.values import timestamp
from warmforge.controller.state.pods import parse_pod
from warmforge.manifests.merge import merge
from warmforge.manifests.pod import Claim
from warmforge.model import State


def parsed(status=None, metadata=None, node=None, **fields):
    stored = {"uid": "uid", "resourceVersion": "1", "creationTimestamp": timestamp(NOW)} | (metadata or {})
    return parse_pod(merge(manifest(**fields), {"metadata": stored, "spec": {"nodeName": node}, "status": status}))


def containers(name="runner", **state):
    return {"containerStatuses" if name == "runner" else "initContainerStatuses": [{"name": name, "state": state}]}


def exited(code, name="runner", **fields):
    return containers(name, terminated={"exitCode": code, "finishedAt": timestamp(NOW + 50)} | fields)


def test_a_new_pod_reads_back_as_it_was_written():
    pod = parsed(claim=Claim("cache", GIB), placement=Placement(name="spot"))
    runner = pod.runner
    assert (runner.pool, runner.state, runner.volume, runner.placement) == ("gpu", State.STARTING, "cache", "spot")
    assert (runner.created_at, runner.scheduled_at, runner.ended_at, runner.fault) == (NOW, None, None, None)
    assert pod.target == spec().github.target


def test_somebody_elses_pod_with_our_label_is_ignored():
    assert parsed(podTemplate={"spec": {"initContainers": [{"name": "agent", "env": None}]}}) is None
    assert parsed(metadata={"annotations": {"kubernetes.io/config.mirror": "by a node"}}) is None


@pytest.mark.parametrize("text", ["", "x", "nan", "-1", "9" * 5000], ids=len)
def test_a_node_cannot_hide_a_pod_by_editing_its_annotations(text):
    notes = {value: text for value in vars(names).values() if str(value).startswith("warmforge.dev/")}
    pod = parsed(metadata={"annotations": notes}, node="node", claim=Claim("cache", GIB), docker={"enabled": True})
    assert (pod.runner.node, pod.runner.volume, pod.privileged, pod.price_per_hour) == ("node", "cache", True, None)


def test_a_state_from_a_newer_operator_counts_as_busy():
    assert parsed(metadata={"labels": {"warmforge.dev/state": "debugging"}}).runner.state is State.BUSY


def test_the_schedulers_explanation_is_kept():
    condition = {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}
    assert parsed({"conditions": [condition]}).runner.unschedulable == "Insufficient nvidia.com/gpu"


def test_a_node_with_a_slow_clock_brings_no_deadline_forward():
    runner = parsed(containers(running={"startedAt": timestamp(NOW - 3600)}), node="node").runner
    assert (runner.node, runner.scheduled_at, runner.running_since) == ("node", NOW, NOW)


@pytest.mark.parametrize(
    ("name", "waiting", "reason"),
    [
        ("runner", "PodInitializing", None),
        ("runner", "ImagePullBackOff", Reason.IMAGE_PULL_FAILED),
        ("copy-runner", "ErrImagePull", Reason.IMAGE_PULL_FAILED),
        ("runner", "CreateContainerConfigError", Reason.POD_FAILED),
        ("agent", "CrashLoopBackOff", Reason.POD_FAILED),
    ],
)
def test_faults(name, waiting, reason):
    fault = parsed(containers(name, waiting={"reason": waiting})).runner.fault
    assert (fault and fault.reason) == reason


@pytest.mark.parametrize(
    ("status", "reason", "said"),
    [
        (exited(0), Reason.RUNNER_EXITED, "without a job"),
        (exited(7), Reason.RUNNER_OUTDATED, "runnerImage"),
        (exited(78, message="The image has no bash"), Reason.POD_FAILED, "no bash"),
        (exited(137, reason="OOMKilled"), Reason.OUT_OF_MEMORY, "resources.memory"),
        (exited(1, "copy-runner") | {"phase": "Failed"}, Reason.POD_FAILED, "copy-runner"),
        ({"phase": "Failed", "reason": "Evicted", "message": "disk is full"}, Reason.EVICTED, "disk is full"),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, Reason.POD_FAILED, "UnexpectedAdmissionError"),
    ],
)
def test_why_a_pod_ended(status, reason, said):
    runner = parsed(status).runner
    assert runner.ended_at is not None
    assert runner.exit.reason is reason
    assert said in runner.exit.message


def test_a_copy_that_failed_is_a_fault_while_the_runner_waits_for_it():
    status = containers(running={}) | exited(1, "copy-runner", message="No space left on device")
    assert "No space left" in parsed(status).runner.fault.message


def test_an_agent_that_crashed_does_not_end_the_job():
    status = containers(running={"startedAt": timestamp(NOW)}) | exited(137, "agent", reason="OOMKilled")
    pod = parsed(status | {"phase": "Running"})
    assert (pod.runner.ended_at, pod.interruption) == (None, None)


@pytest.mark.parametrize(("status", "reason"), [(containers(running={}), Reason.POD_DELETED), (exited(0), None)])
def test_a_deletion_interrupts_only_a_job_that_still_runs(status, reason):
    interruption = parsed(status, {"deletionTimestamp": timestamp(NOW + 60)}).interruption
    assert (interruption and interruption.reason) == reason


@pytest.mark.parametrize(("message", "had_job"), [('{"had_job": true}', True), ("{}", False), ("Traceback", False)])
def test_the_agents_final_report_tells_of_a_job_that_the_operator_missed(message, had_job):
    assert parsed(exited(0, "agent", message=message)).runner.had_job is had_job
