"""The Lease's timing, on a manual clock. tests/integration/operator/test_leadership.py uses a real API server."""

import asyncio
import copy

import pytest

from tests.support.manual_clock import ManualClock
from warmforge.cluster.client import ClusterError
from warmforge.cluster.lease import DURATION, RENEW_DEADLINE, RETRY, Lease, LeaseLost


class ApiServer:
    """Stores one Lease, and refuses a write whose resourceVersion is out of date."""

    def __init__(self):
        self.lease = None

    @property
    def holder(self):
        return self.lease["spec"]["holderIdentity"]

    def write(self, body):
        version = int(self.lease["metadata"]["resourceVersion"]) if self.lease else 0
        if int(body["metadata"].get("resourceVersion", 0)) != version:
            raise ClusterError(409, "conflict")
        self.lease = {"metadata": {"resourceVersion": str(version + 1)}, "spec": body["spec"]}
        return self.lease


class Replica:
    """One operator, and its connection to the API server. `fault` is "refused", "hangs", "reply lost" or a status."""

    def __init__(self, name, server, clock):
        self.fault = self.led_from = self.lost_at = self.error = None
        self.lease = Lease(self, name, clock)
        self._server, self._clock = server, clock
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        try:
            await self.lease.acquire()
            self.led_from = self._clock.monotonic()
            await self.lease.hold()
        except (LeaseLost, ClusterError) as error:
            self.lost_at, self.error = self._clock.monotonic(), str(error)

    async def _call(self, answer):
        if self.fault == "hangs":
            await asyncio.Event().wait()
        if self.fault == "refused" or isinstance(self.fault, int):
            raise ClusterError(0 if self.fault == "refused" else self.fault, "refused")
        result = copy.deepcopy(answer())
        if self.fault == "reply lost":
            self.fault = None
            raise ClusterError(0, "no answer")
        return result

    async def get(self, _kind, _name):
        return await self._call(lambda: self._server.lease)

    async def create(self, _kind, body):
        return await self._call(lambda: self._server.write(body))

    async def patch(self, _kind, _name, body):
        return await self._call(lambda: self._server.lease and self._server.write(body))


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def server():
    return ApiServer()


@pytest.fixture
async def replicas(server, clock):
    """A leader that renewed its Lease just now, and a standby."""
    both = Replica("leader", server, clock), Replica("standby", server, clock)
    await clock.advance(60)
    yield both
    for replica in both:
        replica.task.cancel()


@pytest.mark.parametrize("jump", [0, 86400, -86400])
async def test_a_renewed_lease_stays_with_its_holder_even_if_wall_time_jumps(replicas, server, clock, jump):
    leader, standby = replicas
    clock.jump(jump)
    await clock.advance(10 * DURATION)
    assert (server.holder, leader.lost_at, standby.led_from) == ("leader", None, None)


@pytest.mark.parametrize("fault", ["refused", "hangs"])
async def test_a_holder_that_cannot_renew_stops_at_the_deadline_before_the_standby_takes_over(
    replicas, server, clock, fault
):
    leader, standby = replicas
    leader.fault, renewed_at = fault, clock.monotonic()
    await clock.advance(2 * DURATION)
    assert leader.lost_at == renewed_at + RENEW_DEADLINE
    assert "could not be renewed" in leader.error
    assert leader.lost_at < renewed_at + DURATION < standby.led_from <= renewed_at + DURATION + 2 * RETRY
    assert server.holder == "standby"


async def test_outages_shorter_than_the_deadline_do_not_add_up(replicas, server, clock):
    leader, standby = replicas
    for _ in range(3):
        leader.fault = "refused"
        await clock.advance(RENEW_DEADLINE - 2 * RETRY)
        leader.fault = None
        await clock.advance(RETRY)
    assert (server.holder, leader.lost_at, standby.led_from) == ("leader", None, None)


async def test_a_renewal_whose_reply_is_lost_is_not_mistaken_for_a_takeover(replicas, server, clock):
    leader, _ = replicas
    leader.fault = "reply lost"
    await clock.advance(2 * DURATION)
    assert (leader.fault, server.holder, leader.lost_at) == (None, "leader", None)


async def test_a_holder_that_was_replaced_stops_at_its_next_renewal(replicas, server, clock):
    leader, _ = replicas
    server.write(server.lease | {"spec": {"holderIdentity": "other"}})
    await clock.advance(2 * RETRY)
    assert "Another operator" in leader.error
    await leader.lease.release()
    assert server.holder == "other"


async def test_a_holder_whose_lease_was_deleted_stops(replicas, server, clock):
    leader, standby = replicas
    standby.task.cancel()
    server.lease = None
    await clock.advance(2 * RETRY)
    assert "was deleted" in leader.error


async def test_a_released_lease_is_taken_over_without_waiting_for_it_to_expire(replicas, server, clock):
    leader, _ = replicas
    leader.task.cancel()
    await leader.lease.release()
    await clock.advance(RETRY)
    assert server.holder == "standby"


@pytest.mark.parametrize(("status", "gives_up"), [(403, True), (500, False)])
async def test_a_standby_gives_up_only_if_it_lacks_access(replicas, clock, status, gives_up):
    _, standby = replicas
    standby.fault = status
    await clock.advance(2 * DURATION)
    assert standby.task.done() is gives_up
