import asyncio
from collections import Counter

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.support import loads
from tests.support.ports import free_port
from warmforge.cache.http import body
from warmforge.cache.http.admission import AdmissionRules
from warmforge.cache.http.listener import http_server
from warmforge.cache.http.shares import FairShares


def fill(shares, caller):
    count = 0
    while shares.try_take(caller, 1):
        count += 1
    return count


def test_each_caller_gets_half_of_what_the_others_leave():
    shares = FairShares(64)
    assert [fill(shares, caller) for caller in "abcd"] == [32, 16, 8, 4]


@seed(11)
@settings(database=None, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 40), st.integers(0, 5)), max_size=30))
def test_the_total_is_never_passed_and_cancelled_waits_lose_nothing(requests):
    shares, held = FairShares(40), Counter()

    async def use(caller, amount):
        await shares.take(caller, amount)
        held[caller] += amount
        try:
            assert held.total() <= 40
            await asyncio.sleep(0)
        finally:
            held[caller] -= amount
            shares.give_back(caller, amount)

    async def run():
        tasks = [asyncio.create_task(use(caller, amount)) for caller, amount, _ in requests]
        for turn in range(3):
            await asyncio.sleep(0)
            for task, (*_, cancelled_at) in zip(tasks, requests, strict=True):
                if cancelled_at == turn:
                    task.cancel()
        outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 10)
        assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]

    asyncio.run(run())
    assert shares.try_take("d", 40)


async def test_an_upload_that_only_trickles_ends():
    async def trickle():
        while True:
            now[0] += 1
            await asyncio.sleep(0)
            yield b"a"

    now = [0]
    with pytest.raises(body.BadBody):
        await body.Body(trickle(), 1 << 20, clock=lambda: now[0]).drain()
    assert now[0] < 2 * body.STALL_SECONDS


@pytest.mark.timeout(30)
async def test_a_lookup_has_a_deadline():
    async def never(*_):
        await asyncio.Event().wait()

    port = free_port()
    server = http_server(never, "127.0.0.1", port, AdmissionRules(lookup_seconds=0))
    serving = asyncio.create_task(server.serve())
    while True:
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            break
        except ConnectionRefusedError:
            await asyncio.sleep(0.01)
    writer.write(loads.head("GET", "/"))
    assert (await reader.readline()).startswith(b"HTTP/1.1 503")
    assert server.admission.refused == 1
    writer.close()
    server.stop()
    await serving
