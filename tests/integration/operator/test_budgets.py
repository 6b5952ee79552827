"""Usage totals, budgets and sharing, on the real API server."""

import json

import pytest

from tests.support.cli import await_why
from tests.support.workflows import workflow
from warmforge.api.usage import Ledger, month_of, next_month
from warmforge.api.values import parse_time

APP = "acme/app"
PRICED = {"resources": {"gpu": 2}, "placements": [{"name": "l4", "pricePerHour": 36}]}
LONG = {"timeout-minutes": 6000}


def stored(namespace, name="warmforge-usage"):
    found = namespace.get("configmaps", name)
    return Ledger.load(found["data"]["usage.json"]) if found else Ledger()


def test_totals_match_a_known_workload_across_a_kill_and_a_months_end(rig, namespace, github, clock):
    midnight = next_month(clock() + 3600)
    clock.elapse(midnight - 1500 - clock())
    rig.add_node(gpus=2)
    rig.add_pool(**PRICED)
    github.start_run(APP, workflow(**LONG))
    pod = rig.next_pod()
    pod.await_node()
    clock.elapse(500)  # it pulls its image
    pod.register()
    pod.start_job()
    rig.elapse(400)
    namespace.until("a save", lambda: APP in json.dumps(namespace.get("configmaps", "warmforge-usage")))
    rig.elapse(20)  # counted and never saved
    rig.stop()  # which saves nothing
    clock.elapse(1580)
    rig.start()
    rig.elapse(800)
    pod.finish()
    record = namespace.await_record(pod.name)["status"]
    namespace.delete("runnerjobs", pod.name)
    rig.stop()
    rig.start()
    rig.elapse(60)
    namespace.until("the pod's meter to go", lambda: not stored(namespace).meters)

    began = pod.manifest["metadata"]["annotations"]["warmforge.dev/created"]
    created, started, finished = map(parse_time, (began, record["startedAt"], record["finishedAt"]))
    old, new = (stored(namespace).months[month_of(at)]["gpu-large"] for at in (midnight - 1, midnight))
    assert (set(old), set(new), old[APP].jobs, new[APP].jobs) == ({"", APP}, {APP}, 1, 0)
    seconds = [totals.runner_seconds for totals in (old[""], old[APP], new[APP])]
    assert seconds == pytest.approx([started - created, midnight - started, finished - midnight], abs=2)
    assert finished - started >= 2800
    assert (new[APP].gpu_seconds, new[APP].cost) == pytest.approx((2 * seconds[2], seconds[2] / 100))
    assert record["cost"] == pytest.approx(record["durationSeconds"] / 100)

    clock.elapse(11 * 86400)
    archive = f"warmforge-usage-{month_of(midnight - 1)}"
    namespace.until("the old month to move", lambda: list(stored(namespace).months) == [month_of(midnight)])
    assert stored(namespace, archive).months == {month_of(midnight - 1): {"gpu-large": old}}


def test_a_job_that_begins_and_ends_while_no_operator_runs_counts_for_its_repository(rig, namespace, github, clock):
    clock.elapse(next_month(clock()) - clock())
    rig.add_node(gpus=2)
    rig.add_pool(**PRICED, minIdleRunners=1)
    pod = rig.next_pod()
    pod.register()
    rig.stop()
    clock.elapse(1000)
    github.start_run(APP, workflow())
    pod.take_job()
    report = pod.true_report()
    clock.elapse(300)
    pod.runner.finish()
    pod.exit(job=report, job_seconds=300)
    rig.start()
    pod.await_deletion()

    record = namespace.await_record(pod.name)
    assert (record["spec"]["repository"], record["status"]["durationSeconds"]) == (APP, 300)
    rig.elapse(30)
    namespace.until("the pod's meter to go", lambda: pod.name not in stored(namespace).meters)
    totals = stored(namespace).months[month_of(clock())]["gpu-large"]
    assert (totals[APP].jobs, totals[APP].runner_seconds) == (1, pytest.approx(300))
    assert totals[""].runner_seconds >= 999  # Kubernetes gives a container's end in whole seconds


def test_a_spent_budget_ends_no_job_but_the_longest_duration_does(rig, namespace, github, clock):
    clock.elapse(next_month(clock()) - clock())
    rig.add_node(gpus=8)
    rig.add_pool(**PRICED, budget={"gpuHoursPerMonth": 1, "maxJobDuration": "1h"})
    (running,) = github.start_run(APP, workflow(**LONG)).jobs
    pod = rig.busy_pod()
    rig.elapse(1801)
    (waiting,) = github.start_run(APP, workflow()).jobs
    assert "Raise budget.gpuHoursPerMonth" in await_why(namespace, waiting, "BudgetSpent")
    assert (namespace.pods(), pod.deleted) == ([pod.name], False)

    clock.elapse(1800)
    pod.await_deletion()
    assert "maxJobDuration of 1h" in await_why(namespace, running, "JobTooLong")
    rig.edit_pool(budget={"gpuHoursPerMonth": 100})
    assert rig.busy_pod().job is waiting


def test_a_small_repository_is_not_starved_by_a_matrix(rig, namespace, github):
    github.add_repository("acme/docs")
    github.set_assignment_order("oldest")
    rig.add_node()
    rig.add_pool(maxRunners=2, budget={"perRepository": {"maxRunners": 1}})
    matrix = github.start_run(APP, workflow(jobs=256)).jobs
    assert rig.busy_pod().job is matrix[0]
    assert "may have 1 of pool gpu-large's runners" in await_why(namespace, matrix[1], "RepositoryLimit")
    (small,) = github.start_run("acme/docs", workflow()).jobs
    pod = rig.busy_pod()
    assert pod.job is small

    rig.edit_pool(budget=None)
    (again,) = github.start_run("acme/docs", workflow()).jobs
    await_why(namespace, again, "PoolFull", "acme/docs")
    pod.finish()
    assert rig.busy_pod().job is again


@pytest.mark.parametrize("obstacle", ["permission", "group"])
def test_where_a_runner_may_not_be_reserved_the_organizations_serves(rig, namespace, github, obstacle):
    github.add_repository("acme/docs")
    if obstacle == "group":
        github.add_runner_group("acme", "Default", allows_public_repositories=True, repositories=[APP])
    else:
        app = github.add_app("acme")
        rig.stop()
        namespace.set_secret(github_app_id=app.id, github_app_private_key=app.private_key)
        rig.start()
    rig.add_node()
    rig.add_pool(maxRunners=2)
    matrix = github.start_run(APP, workflow(jobs=3)).jobs
    rig.busy_pod()
    (small,) = github.start_run("acme/docs", workflow()).jobs
    await_why(namespace, small, "PoolFull", "acme/docs")
    assert rig.busy_pod().job in matrix
    assert ("group" if obstacle == "group" else "Administration") in namespace.await_event("SharingApproximate")[
        "message"
    ]
