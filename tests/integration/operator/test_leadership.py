"""One operator is active at a time."""

import asyncio

import pytest

from warmforge.clock import Clock
from warmforge.cluster import lease
from warmforge.cluster.client import connect


@pytest.fixture
async def leases(namespace, monkeypatch):
    for name, seconds in {"DURATION": 2, "RENEW_DEADLINE": 30, "RETRY": 0.05}.items():
        monkeypatch.setattr(lease, name, seconds)
    async with connect(namespace.name, str(namespace.cluster.kubeconfig)) as cluster:
        yield lease.Lease(cluster, "first", Clock()), lease.Lease(cluster, "second", Clock())


def holder(namespace):
    return namespace.get("leases", "warmforge")["spec"].get("holderIdentity")


async def test_a_standby_takes_the_lease_of_a_silent_holder_which_then_stops(namespace, leases):
    first, second = leases
    await first.acquire()
    await second.acquire()
    assert holder(namespace) == "second"
    with pytest.raises(lease.LeaseLost, match="Another operator"):
        await first.hold()
    await first.release()
    assert holder(namespace) == "second"


async def test_a_renewed_lease_stays_until_it_is_released(namespace, leases):
    first, second = leases
    await first.acquire()
    holding, waiting = asyncio.create_task(first.hold()), asyncio.create_task(second.acquire())
    done, _ = await asyncio.wait([holding, waiting], timeout=2 * lease.DURATION)
    assert (done, holder(namespace)) == (set(), "first")
    holding.cancel()
    await first.release()
    await waiting
    assert holder(namespace) == "second"
