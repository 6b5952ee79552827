"""A slow API server delays only what it is slow for, and no pod or volume is made twice."""

import pytest

from tests.unit.operator.builders import jobs
from tests.unit.operator.memory_cluster import ANSWER_LOST, HANGS, REFUSED
from tests.unit.operator.memory_operator import CLAIMS, memory_operator
from warmforge.api import names


@pytest.mark.parametrize("plural", ["pods", CLAIMS])
async def test_hanging_creates_in_one_pool_do_not_delay_another(plural):
    async with memory_operator() as operator:
        operator.cluster.faults["create", plural] = lambda body: (
            body["metadata"]["labels"][names.POOL] == "gpu" and HANGS
        )
        operator.set_pool(maxRunners=40, cache={"volume": {"maxCount": 40}})
        operator.set_pool("cpu")
        operator.queued = jobs(40)
        await operator.run(2)
        operator.queued += jobs(1, ["cpu"], first=100)
        await operator.run(1)
        assert (len(operator.pods("gpu")), len(operator.pods("cpu"))) == (0, 1)


@pytest.mark.parametrize("watching", [True, False])
@pytest.mark.parametrize("fault", [HANGS, ANSWER_LOST])
@pytest.mark.parametrize("plural", ["pods", CLAIMS])
async def test_a_create_that_times_out_doubles_nothing(plural, fault, watching):
    async with memory_operator() as operator:
        operator.cluster.faults["create", plural] = fault
        operator.set_pool(maxRunners=10, cache={"volume": {"maxCount": 2}})
        operator.queued = jobs(3)
        await operator.run(31, watching=watching)
        operator.cluster.faults = {}
        await operator.run(40, watching=watching)
        assert len(operator.cluster.created["pods"]) == len(operator.store.pods) == 3
        assert len(operator.cluster.created[CLAIMS]) <= 2


async def test_a_refusal_after_a_lost_answer_does_not_prove_that_the_pod_is_missing():
    async with memory_operator() as operator:
        operator.cluster.faults["create", "pods"] = ANSWER_LOST
        operator.set_pool(cache={"volume": {"enabled": False}})
        operator.queued = jobs(1)
        await operator.run(31, watching=False)
        operator.cluster.faults["create", "pods"] = REFUSED  # as a quota does, which the first pod has used up
        await operator.run(70, watching=False)
        operator.cluster.faults = {}
        await operator.run(40, watching=False)
        assert len(operator.cluster.created["pods"]) == len(operator.store.pods) == 1


async def test_pods_that_are_no_longer_needed_are_not_sent():
    async with memory_operator() as operator:
        operator.cluster.faults["create", "pods"] = HANGS
        operator.set_pool(maxRunners=20)
        operator.queued = jobs(20)
        await operator.run(2)
        operator.cluster.faults, operator.queued = {}, []
        await operator.run(95)
        assert operator.cluster.created["pods"] == []
        operator.queued = jobs(20)
        await operator.run(1)
        assert len(operator.pods()) == 20


async def test_a_volume_whose_deletion_hangs_holds_up_no_pod_and_is_given_to_none():
    async with memory_operator() as operator:
        operator.set_pool()
        operator.queued = jobs(1)
        await operator.run(1)
        (old,) = operator.cluster.objects[CLAIMS]
        operator.cluster.faults["delete", CLAIMS], operator.queued = HANGS, []
        operator.set_pool(cache={"volume": {"maxCount": 0}})
        await operator.run(3)
        operator.set_pool()
        operator.queued = jobs(1)
        await operator.run(1)
        assert [pod.runner.volume not in (old, None) for pod in operator.store.pods] == [True]
        operator.cluster.faults = {}
        await operator.run(35)
        assert old not in operator.cluster.objects[CLAIMS]
