"""Writes that only keep the books never hold a pod or a verdict, and are made up for later."""

from types import SimpleNamespace

import pytest

from tests.unit.operator.builders import job, jobs
from tests.unit.operator.memory_cluster import ANSWER_LOST, HANGS, REFUSED
from tests.unit.operator.memory_operator import CLAIMS, RECORDS, memory_operator
from warmforge.api import names
from warmforge.api.reasons import Reason
from warmforge.controller.jobs import records
from warmforge.controller.jobs.history import HistoryKeeper
from warmforge.controller.jobs.record_writer import PATIENCE
from warmforge.controller.runners.holds import DebugHolds
from warmforge.github.errors import GitHubError
from warmforge.tasks import start_task

WRITES = [("create", RECORDS), ("patch", RECORDS), ("patch", CLAIMS), ("patch", "configmaps"), ("create", "events")]
FAULTS = [REFUSED, HANGS, ANSWER_LOST]


async def busy_pods(operator, count=1, **fields):
    operator.set_pool(maxRunners=count, placements=[{"name": "spot", "pricePerHour": 3600}], **fields)
    operator.queued = jobs(count)
    await operator.run(1)
    operator.queued = []
    return [operator.start_job(name) for name in operator.pods()]


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_ended_pod_goes_and_its_results_are_saved_once_the_api_takes_them(fault):
    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator)
        name = pod.runner.name
        await operator.run(5)
        operator.cluster.faults = dict.fromkeys(WRITES, fault)
        operator.github.on_runner[name] = job(status="completed", conclusion="failure")
        operator.end_pod(name, "OOMKilled", stored_bytes=123, tools={"ccache": {"hits": 3, "misses": 1}})
        await operator.run(PATIENCE + 1)
        assert operator.pods() == []

        await operator.run(100)
        operator.cluster.faults = {}
        await operator.run(70)
        status = operator.record(name)
        assert (status["phase"], status["reason"], status["cost"]) == ("Completed", "OutOfMemory", 5)
        assert status["cache"]["hitRate"] == "75%"
        assert (
            operator.cluster.objects[CLAIMS][pod.runner.volume]["metadata"]["annotations"][names.STORED_BYTES] == "123"
        )
        assert (operator.counted(operator.metrics.jobs), operator.counted(operator.metrics.lookups)) == (1, 4)


async def test_many_pods_wait_for_hanging_writes_together():
    async with memory_operator() as operator:
        pods = await busy_pods(operator, 40)
        operator.cluster.faults = dict.fromkeys(WRITES, HANGS)
        for pod in pods:
            operator.end_pod(pod.runner.name)
        await operator.run(PATIENCE + 1)
        assert operator.pods() == []


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_starting_job_does_not_wait_for_its_record(fault):
    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator)
        operator.cluster.faults = dict.fromkeys(WRITES, fault)

        async def open_as_admission_does():
            for _ in range(2):
                await operator.records.open(pod, None)

        opening = start_task(open_as_admission_does())
        await operator.run(PATIENCE)
        assert opening.result() is None
        operator.cluster.faults = {}
        await operator.run(40)
        assert operator.record(pod.runner.name)["phase"] == "Running"
        assert [owner["kind"] for owner in operator.store.pods.get(pod.runner.name).owners] == [
            "RunnerPool",
            "RunnerJob",
        ]


async def test_a_pod_stays_until_the_node_that_it_exposed_is_stored():
    async with memory_operator() as operator:
        await operator.exposure.load()
        (pod,) = await busy_pods(operator, docker={"enabled": True})
        operator.cluster.faults = {("patch", "configmaps"): REFUSED}
        operator.end_pod(pod.runner.name)
        await operator.run(20)
        assert operator.pods() == [pod.runner.name]
        operator.cluster.faults = {}
        await operator.run(5)
        assert (operator.pods(), operator.exposure.nodes()) == ([], ["node"])


async def test_a_held_pods_record_is_not_pruned_or_its_job_would_count_again_at_the_pods_end(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 0)
    monkeypatch.setattr(HistoryKeeper, "needs", lambda *_: False)
    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator)
        name = pod.runner.name
        operator.github.on_runner[name] = job(status="completed", conclusion="failure", step_failed=True)
        operator.records.note_end(pod)  # as a hold does
        await operator.run(30)
        operator.end_pod(name)
        await operator.run(30)
        assert (operator.counted(operator.metrics.jobs), operator.cluster.created[RECORDS]) == (1, [name])
        assert operator.cluster.objects[RECORDS] == {}


@pytest.mark.parametrize(("answers", "result"), [(True, "Lost"), (False, "Unknown")])
async def test_a_job_whose_node_is_gone_is_lost_only_if_github_could_be_asked_about_its_steps(answers, result):
    async def ask(*_):
        if not answers:
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, "No answer.")
        return job(status="in_progress")

    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator)
        name, github = pod.runner.name, operator.github
        github.on_runner[name] = job(status="in_progress")
        github.job, github.completed, github.observe = ask, lambda _: None, lambda *_: None
        await operator.records.open(pod, None)
        operator.store.pods.on_gone.clear()  # no operator sees it go
        del operator.cluster.objects["pods"][name]
        await operator.run(2)
        await operator.clock.advance(records.CONCLUSION_DEADLINE)
        await operator.run(2)
        assert operator.record(name)["result"] == result


async def test_the_time_that_no_operator_ran_is_not_in_the_cost_of_a_job_whose_result_comes_late():
    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator)
        name, github = pod.runner.name, operator.github
        ended = job(status="completed", conclusion="success", completed_at=pod.runner.state_since + 5)

        async def ask(*_):
            raise GitHubError(Reason.GITHUB_UNAVAILABLE, "Bad Gateway", 502)

        github.on_runner[name] = job(status="in_progress")
        github.job, github.completed, github.observe = ask, lambda _: None, lambda *_: None
        await operator.records.open(pod, None)
        await operator.clock.advance(3600)
        operator.store.pods.on_gone.clear()  # no operator sees it go
        del operator.cluster.objects["pods"][name]
        await operator.run(2)
        assert operator.record(name)["cost"] >= 3600
        github.completed = lambda _: ended
        await operator.run(5)
        assert operator.record(name)["cost"] == pytest.approx(5, abs=1)


async def test_a_jump_of_the_clock_is_not_in_the_cost_of_a_job_that_is_held():
    async with memory_operator() as operator:
        (pod,) = await busy_pods(operator, debug={"hold": "Always"})
        name = pod.runner.name
        await operator.run(5)
        operator.clock.jump(86400)
        operator.github.on_runner[name] = job(status="completed", conclusion="success")
        events = SimpleNamespace(emit=lambda *_: None)
        holds = DebugHolds(operator.store, operator.lifecycle, operator.records, operator.usage.timer, events)
        assert await holds.seconds_to_hold(pod)
        assert operator.record(name)["cost"] == 5
