"""`warmforge why` and `status` for real conditions. Those that need a kubelet are in the end-to-end tests."""

import json

from tests.support.cli import await_why, url_of, warmforge
from tests.support.workflows import workflow

APP = "acme/app"


def test_labels_that_nothing_serves(rig, namespace, github):
    github.leave_hosted_jobs_queued()
    rig.add_pool()
    rig.add_pool("cpu")
    cases = {
        "gpu-larg": "No pool has the label `gpu-larg`. Did you mean `gpu-large`?",
        "tpu\x1b[2J": "Pools serve: cpu, gpu-large.",
        "self-hosted": "names none of a pool's own labels",
        "ubuntu-latest": "a label of GitHub's own runners",
        ("cpu", "gpu-large"): "No single pool has all",
    }
    for labels, words in cases.items():
        (job,) = github.start_run(APP, workflow(runs_on=labels if isinstance(labels, str) else list(labels))).jobs
        assert words in await_why(namespace, job, "NoMatchingPool")
        assert "\x1b" not in warmforge(namespace, "why", url_of(job)).stdout

    unknown = warmforge(namespace, "why", "https://github.com/acme/app/actions/runs/1/job/2")
    assert (unknown.exit_code, "(NotQueued)" in unknown.stdout) == (1, True)
    assert "No pool serves other/app" in warmforge(namespace, "why", url_of(job, "other/app")).stdout
    rig.stop()
    assert "No operator is active" in await_why(namespace, job, "OperatorDown")


def test_from_no_node_over_a_full_pool_to_preemption(rig, namespace, github):
    node = rig.add_node(gpus=0)
    rig.add_pool(maxRunners=1, resources={"gpu": 1})
    first, _, third = github.start_run(APP, workflow(jobs=3)).jobs
    assert "Insufficient nvidia.com/gpu" in await_why(namespace, first, "Unschedulable")

    namespace.patch("nodes", f"{node}/status", {"status": {"allocatable": {"nvidia.com/gpu": "1"}}})
    pod = rig.busy_pod()
    namespace.await_status(busyRunners=1, startingRunners=0, idleRunners=0, queuedJobs=2)
    assert pod.name in await_why(namespace, first, "Running")
    assert "number 2 in line for pool gpu-large. The pool is at its maxRunners of 1" in await_why(
        namespace, third, "PoolFull"
    )
    whole_run = warmforge(namespace, "why", url_of(first).partition("/job/")[0]).stdout.splitlines()
    assert [line.rpartition("(")[2] for line in whole_run] == ["Running)", "PoolFull) The same applies to 1 more."]

    (shown,) = json.loads(warmforge(namespace, "status", "-o", "json").stdout)["pools"]
    assert (shown["queuedJobs"], shown["busyRunners"], shown["oldestWaitSeconds"] >= 0) == (2, 1, True)
    text = warmforge(namespace, "status").stdout
    assert text.splitlines()[1].split()[:3] == ["gpu-large", "yes", "2"]
    assert "of 5000 requests left" in text

    # The real scheduler takes the GPU away for a more important pod.
    spec = {key: pod.manifest["spec"][key] for key in ("nodeSelector", "tolerations")}
    spec["containers"] = [{"name": "c", "image": "c", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]
    namespace.create(
        "pods", {"metadata": {"name": "urgent"}, "spec": spec | {"priorityClassName": "system-node-critical"}}
    )
    pod.await_deletion()
    assert "Its machine was taken away" in await_why(namespace, first, "Preempted")


def test_a_runner_groups_policy_and_then_a_rate_limit(rig, namespace, github):
    github.add_runner_group("acme", "Default", allows_public_repositories=False)
    rig.add_node()
    rig.add_pool(maxRunners=1)
    (barred,) = github.start_run(APP, workflow()).jobs
    rig.next_pod().register()
    await_why(namespace, barred, "AwaitingAssignment")
    rig.advance(61)
    rig.clock.advance(61)
    assert "runner group admits the job's repository" in await_why(namespace, barred, "JobNotAssigned")

    github.faults.fail_requests("", 429)
    namespace.await_condition("GitHubConnected", "RateLimited")
    (unseen,) = github.start_run(APP, workflow()).jobs
    assert "add a webhook" in await_why(namespace, unseen, "RateLimited")
