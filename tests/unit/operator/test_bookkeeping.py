"""Writes that only keep the books never hold a pod or a verdict, and are made up for later."""

import pytest

from tests.unit.operator.builders import job, jobs
from tests.unit.operator.memory_cluster import ANSWER_LOST, HANGS, REFUSED
from tests.unit.operator.memory_operator import CLAIMS, RECORDS, memory_operator
from warmforge.api import names
from warmforge.controller.jobs.record_writer import PATIENCE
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
