"""How long draining waits for runner pods, on a manual clock."""

import asyncio

import pytest

from tests.support.manual_clock import ManualClock
from warmforge.api import names
from warmforge.api.values import timestamp
from warmforge.cluster import kinds
from warmforge.cluster.drain import POLL, UNINSTALL_SECONDS, drain

TIMEOUT = 240


class FakeCluster:
    namespace = "ci"

    def __init__(self):
        self.pool = {"name": "gpu", "finalizers": [names.FINALIZER]}
        self.pods = {state: {"name": state, "labels": {names.STATE: state}} for state in ("starting", "busy")}

    async def items(self, kind, _selector=""):
        return [{"metadata": metadata} for metadata in ([self.pool] if kind == kinds.POOLS else self.pods.values())]

    async def patch(self, kind, name, body):
        (self.pool if kind == kinds.POOLS else self.pods[name]).update(body["metadata"])

    async def delete(self, _kind, name):
        del self.pods[name]


@pytest.fixture
def clock():
    return ManualClock()


async def test_draining_ends_as_soon_as_the_pods_are_gone_and_the_operator_has_released_the_pool(clock):
    cluster, said = FakeCluster(), []
    draining = asyncio.create_task(drain(cluster, TIMEOUT, said.append, clock))
    await clock.advance(10)
    cluster.pods.clear()
    await clock.advance(10)
    assert not draining.done()
    cluster.pool["finalizers"] = []
    await clock.advance(POLL)
    assert (draining.done(), said[-1]) == (True, "No runner pod is left.")


async def test_at_the_timeout_a_starting_pod_is_deleted_and_a_busy_pod_is_left_without_an_owner(clock):
    cluster, said = FakeCluster(), []
    draining = asyncio.create_task(drain(cluster, TIMEOUT, said.append, clock))
    await clock.advance(TIMEOUT)
    assert not draining.done()
    await clock.advance(POLL)
    assert {name: pod["ownerReferences"] for name, pod in cluster.pods.items()} == {"busy": None}
    assert cluster.pool["finalizers"] == []
    assert cluster.pool["annotations"] == {names.DRAIN_UNTIL: timestamp(clock() + UNINSTALL_SECONDS)}
    assert (draining.done(), said[-1]) == (True, "Stopped waiting after 240 s.")
