"""The bounds that all of the operator's ports share, and the agents' fair share. Each 127.0.0.x is another caller."""

import asyncio
import contextlib
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from tests.support.manual_clock import ManualClock
from tests.support.ports import free_port
from warmforge.clock import Clock
from warmforge.protocol.messages import HEARTBEAT_PATH, Instruction
from warmforge.protocol.pod import TOKEN_AUDIENCE
from warmforge.server.agents import agent_app
from warmforge.server.authentication import REVIEW_LIFE, REVIEWS_PER_ADDRESS, PodAuthenticator
from warmforge.server.listener import PortLimits, serving

pytestmark = pytest.mark.timeout(60)
LONG = 600


class Client:
    def __init__(self, port):
        self._port, self.writers = port, []

    async def send(self, data, caller=1):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port, local_addr=(f"127.0.0.{caller}", 0))
        self.writers.append(writer)
        writer.write(data)
        return reader, writer


@contextlib.asynccontextmanager
async def served(app, **limits):
    client = Client(port := free_port())
    async with serving(app, port, limits=PortLimits(**{"seconds": LONG} | limits)):
        yield client
        for writer in client.writers:
            writer.close()


def post(body, path="/", token="", missing=0):
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Length: {len(body) + missing}\r\n\r\n".encode() + body


async def status(connection):
    """Once the server has closed it. None without an answer."""
    try:
        answer = await connection[0].read()
    except ConnectionError:
        return None
    return int(answer.split()[1]) if answer else None


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


def reading_app():
    async def read(request):
        await request.read()
        return web.Response()

    app = web.Application()
    app.router.add_post("/", read)
    return app


@pytest.mark.parametrize("sent", [b"", b"POST / HTTP/1.1\r\nHo", post(b"a", missing=1)])
async def test_an_unfinished_request_is_closed_at_its_deadline(sent):
    async with served(reading_app(), seconds=0.05) as client:
        assert await status(await client.send(sent)) is None


@pytest.mark.parametrize("limits", [{"connections": 4}, {"received_bytes": 50_000}], ids=["connections", "bytes"])
async def test_a_flood_loses_its_own_connections(limits):
    async with served(reading_app(), **limits) as client:
        slow = await client.send(post(b"a", missing=1), caller=2)
        flood = [await client.send(post(bytes(20_000), missing=1)) for _ in range(20)]
        assert [await status(connection) for connection in flood[:15]] == [None] * 15
        assert await status(await client.send(post(b"from behind the same proxy"))) == 200
        slow[1].write(b"b")
        assert await status(slow) == 200


async def test_a_malformed_request_is_refused_and_not_logged(caplog):
    async with served(reading_app()) as client:
        assert await status(await client.send(b"POST / HTTP/1.1\r\nContent-Length: x\r\n\r\n")) == 400
    assert not caplog.records


class SlowParts:
    """The API server, which never judges the token `made-up`, and the controller, which waits for `go`."""

    namespace = "ci"

    def __init__(self):
        self.reviews, self.begun, self.finished, self.go = 0, [], [], asyncio.Event()
        self.register = self.job_started = self.container = self.hold = self.heartbeat

    async def create(self, _, review):
        token = review["spec"]["token"]
        self.reviews += 1
        try:
            await asyncio.sleep(LONG if token == "made-up" else 0)
        finally:
            self.reviews -= 1
        extra = {f"authentication.kubernetes.io/pod-{key}": [token] for key in ("name", "uid")}
        user = {"username": "system:serviceaccount:ci:default", "extra": extra}
        return {"status": {"authenticated": True, "audiences": [TOKEN_AUDIENCE], "user": user}}

    async def heartbeat(self, pod, _):
        self.begun.append(pod.name)
        await self.go.wait()
        self.finished.append(pod.name)
        return Instruction(next_seconds=1)


def heartbeat(token):
    return post(b'{"has_job": false}', HEARTBEAT_PATH, token)


async def test_made_up_tokens_take_one_callers_share_of_reviews_and_only_while_they_wait():
    parts = SlowParts()
    parts.go.set()
    async with served(agent_app(parts, PodAuthenticator(parts, Clock()))) as client:
        flood = [await client.send(heartbeat("made-up"), caller=2) for _ in range(50)]
        assert await status(await client.send(heartbeat("pod"))) == 200
        assert parts.reviews == REVIEWS_PER_ADDRESS
        for _, writer in flood:
            writer.close()
        await until(lambda: not parts.reviews)


async def test_a_token_is_reviewed_again_only_when_its_review_has_expired():
    clock, cluster = ManualClock(), SlowParts()
    cluster.create = AsyncMock(wraps=cluster.create)
    authenticator, reviews = PodAuthenticator(cluster, clock), []
    for seconds in (0, REVIEW_LIFE - 1, 2):
        await clock.advance(seconds)
        assert (await authenticator.identify("pod", "127.0.0.1")).name == "pod"
        reviews.append(cluster.create.await_count)
    assert reviews == [1, 1, 2]


async def test_a_pod_has_one_call_at_a_time_which_outlasts_a_flood_and_its_caller():
    parts = SlowParts()
    async with served(agent_app(parts, PodAuthenticator(parts, Clock())), connections=4) as client:
        patient, gone = await client.send(heartbeat("patient")), await client.send(heartbeat("gone"))
        await until(lambda: len(parts.begun) == 2)
        gone[1].close()
        assert await status(await client.send(heartbeat("gone"))) == 503
        flood = [await client.send(b"") for _ in range(10)]
        assert await status(flood[0]) is None
        parts.go.set()
        assert await status(patient) == 200
        assert sorted(parts.finished) == ["gone", "patient"]
