import hmac
import json
from urllib.parse import urlencode

import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.unit.operator.builders import spec
from warmforge.clock import Clock
from warmforge.queue.connection import GitHubConnection
from warmforge.queue.poller import Poller
from warmforge.queue.view import JobView
from warmforge.server.webhook import MAX_BODY, public_app

SECRET = b"acme's secret"


def event(action="queued", repository="Acme/App", **fields):
    job = {"id": 1, "run_id": 2, "status": "queued", "labels": ["GPU"]} | fields
    return json.dumps({"action": action, "repository": {"full_name": repository}, "workflow_job": job}).encode()


def sign(body, secret=SECRET):
    return "sha256=" + hmac.new(secret, body, "sha256").hexdigest()


def deliver(client, body, signature=None, kind="workflow_job"):
    headers = {"X-GitHub-Event": kind, "X-Hub-Signature-256": sign(body) if signature is None else signature}
    return client.post("/webhook", data=body, headers={name: value for name, value in headers.items() if value})


@pytest.fixture
def view():
    return JobView(lambda: None)


@pytest.fixture
async def client(view):
    connections = []
    for owner, secret in {"acme": SECRET, "other": b"other's secret", "polled": b""}.items():
        github = spec(github={"url": f"https://github.com/{owner}"}).github
        poller = Poller(view, lambda job: True, lambda: None, lambda old, new: None, Clock())
        connection = GitHubConnection(github.target, None, view, poller, None, lambda: None, Clock())  # never run
        connection.configure([github])
        connection.webhook_secret = secret
        connections.append(connection)
    async with TestClient(TestServer(public_app(lambda: connections))) as client:
        yield client


@pytest.mark.parametrize("body", [event(), urlencode({"payload": event()}).encode()], ids=["json", "form"])
async def test_a_signed_delivery_queues_its_job_once(client, view, body):
    assert [(await deliver(client, body)).status for _ in range(2)] == [202, 202]
    assert [(job.repository, job.labels) for job in view.queued.values()] == [("acme/app", {"gpu"})]


@pytest.mark.parametrize(
    "signature",
    ["", "sha256=", "sha256=é", sign(event(), b"wrong"), sign(event(), b""), sign(event(id=2)), sign(event())[7:]],
    ids=["none", "empty", "not ASCII", "wrong secret", "empty secret", "other body", "no prefix"],
)
async def test_a_bad_signature_is_refused_with_the_fix(client, view, signature):
    response = await deliver(client, event(), signature)
    assert (response.status, view.queued) == (401, {})
    assert "webhook_secret" in await response.text()


@pytest.mark.parametrize(
    ("body", "kind", "status"),
    [
        pytest.param(event(repository="other/app"), "workflow_job", 202, id="another secret's repository"),
        pytest.param(event(status="waiting"), "workflow_job", 202, id="queued but gated"),
        pytest.param(event("in_progress"), "workflow_job", 202, id="status lags behind action"),
        (b"{}", "ping", 200),
        *((body, "workflow_job", 400) for body in (b"", b"{", b"{}", b"\xff", b"payload=[]")),
        pytest.param(event(labels=None), "workflow_job", 400, id="no labels"),
        pytest.param(event(repository="acme/.."), "workflow_job", 400, id="no repository"),
    ],
)
async def test_signed_deliveries_that_queue_nothing(client, view, body, kind, status):
    assert ((await deliver(client, body, kind=kind)).status, view.queued) == (status, {})


async def test_a_runner_named_by_a_job_that_still_waits_is_not_believed(client, view):
    await deliver(client, event(runner_id=5, runner_name="pod"))
    assert (list(view.queued), view.on_runner("pod")) == ([1], None)


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_an_oversized_body_is_refused(client):
    assert (await deliver(client, b" " * (MAX_BODY + 1))).status == 413


async def test_a_standby_is_healthy_but_takes_no_deliveries_and_serves_nothing_else():
    async with TestClient(TestServer(public_app(lambda: None))) as client:
        assert (await deliver(client, event())).status == 503
        paths = ("/healthz", "/webhook", "/metrics", "/v1/register")
        assert [(await client.get(path)).status for path in paths] == [200, 405, 404, 404]
