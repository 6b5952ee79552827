"""No machine is held for nothing, and nothing of ours piles up."""

import json

import requests

from tests.support.cli import warmforge
from tests.support.workflows import workflow
from warmforge.controller.jobs import history, records


def test_a_runner_that_hangs_after_its_job_is_removed_also_after_a_restart(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow())
    pod = rig.busy_pod()
    rig.stop()
    pod.runner.finish()
    rig.start()
    rig.advance(60)
    assert not pod.deleted
    rig.clock.advance(130)
    pod.await_deletion()
    assert pod.name in namespace.await_event("RunnerHung")["message"]
    assert namespace.await_record(pod.name)["status"]["result"] == "Succeeded"


def test_an_idle_runner_that_github_forgot_is_replaced(rig, namespace, github):
    rig.add_node()
    rig.add_pool(minIdleRunners=1)
    zombie = rig.next_pod()
    zombie.register()
    github.faults.forget_runner(zombie.name, silently=True)
    rig.clock.advance(91)
    zombie.confirm_retirement()
    assert zombie.name in namespace.await_event("RunnerNotListed")["message"]
    assert rig.next_pod().name != zombie.name


def test_a_job_that_idle_runners_never_receive_is_set_aside_and_tried_again(rig, namespace, github):
    github.add_repository("acme/private", private=True)
    github.add_runner_group("acme", "Default", allows_public_repositories=False)
    rig.add_node()
    rig.add_pool(maxRunners=1)
    barred = github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    pod.register()
    namespace.await_condition("JobsWaiting", "AwaitingAssignment")
    rig.advance(61)
    rig.clock.advance(61)
    pod.confirm_retirement()
    assert "runner group" in namespace.await_condition("JobsWaiting", "JobNotAssigned")["message"]
    assert namespace.pods() == []

    github.start_run("acme/private", workflow())
    rig.busy_pod().finish()
    github.add_runner_group("acme", "Default", allows_public_repositories=True)
    rig.clock.advance(61)
    assert rig.busy_pod().job.run is barred


def test_the_sweep_removes_our_orphans_and_nobody_elses(rig, namespace, github):
    rig.add_node()
    rig.add_pool(minIdleRunners=1)
    orphan = rig.next_pod()
    orphan.register()
    rig.stop()
    namespace.delete("pods", orphan.name, gracePeriodSeconds=0)
    foreign = ["gpu-large", "gpu-large-0000000-bcdfgh", f"{orphan.name}-2", "office-workstation"]
    for name in foreign:
        url, headers = (
            f"{github.api_url}/orgs/acme/actions/runners/generate-jitconfig",
            {"Authorization": f"Bearer {github.add_token()}"},
        )
        requests.post(
            url, json={"name": name, "labels": ["gpu-large"], "runner_group_id": 1}, headers=headers, timeout=10
        ).raise_for_status()
    rig.start()
    github.wait_until(lambda: orphan.name not in [runner.name for runner in github.runners()])
    rig.advance(1)
    assert [runner.name for runner in github.runners()] == foreign


def test_records_are_capped_by_count_and_by_age(rig, namespace, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 3)
    monkeypatch.setattr(records, "PRUNE_INTERVAL", 0)
    monkeypatch.setattr(history, "SAVE_INTERVAL", 0)
    for number in range(5):
        head = {"apiVersion": "warmforge.dev/v1alpha1", "kind": "RunnerJob", "metadata": {"name": f"job-{number}"}}
        namespace.create(
            "runnerjobs", head | {"spec": {"pool": "gone", "pod": "gone"}, "status": {"phase": "Completed"}}
        )
    namespace.until(
        "three records",
        lambda: [r["metadata"]["name"] for r in namespace.items("runnerjobs")] == ["job-2", "job-3", "job-4"],
    )
    rig.clock.elapse(31 * 86400)
    namespace.until("no record", lambda: not namespace.items("runnerjobs"))
    (other_jobs,) = json.loads(warmforge(namespace, "report", "-o", "json").stdout)["history"]
    assert sum(month["jobs"] for month in other_jobs["months"]) == 5
