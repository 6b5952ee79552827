"""The requests that each operation sends to the stand-in GitHub, and what becomes of their answers."""

import asyncio
import json
import logging

import pytest
import structlog

from sandbox.github import StandInGitHub, openapi
from tests.support.manual_clock import ManualClock
from tests.support.workflows import workflow
from warmforge.api.reasons import Reason
from warmforge.api.target import Target
from warmforge.github import apps
from warmforge.github.credentials import App, Token
from warmforge.github.errors import GitHubError
from warmforge.github.limits import REGISTRATION, WRITE_BURST, WRITES_PER_MINUTE
from warmforge.github.permissions import PermissionChecker
from warmforge.telemetry import logs

RUNNERS = "/orgs/acme/actions/runners"
RIGHTS = {
    "actions": "write",
    "metadata": "read",
    "administration": "write",
    "organization_self_hosted_runners": "write",
}


class SkippingClock(ManualClock):
    """Requests run in threads, so the test cannot tell when to move the clock. Each sleep moves it instead."""

    async def sleep(self, seconds):
        await self.advance(seconds)


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def github():
    with StandInGitHub(record_bodies=True) as github:
        github.add_repository("acme/app")
        yield github
        openapi.validate(github.requests)


@pytest.fixture
def connect(github, clock):
    def connect(app=None, scope="acme", installation=None):
        credentials = App(str(app.id), app.private_key, installation) if app else Token(github.add_token())
        return PermissionChecker(Target(github.api_url, scope, "github"), credentials, clock)

    return connect


def sent(github):
    return [f"{request.method} {request.path} {request.status}" for request in github.requests]


@pytest.mark.parametrize(("scope", "path"), [("acme", "/orgs/acme"), ("acme/app", "/repos/acme/app")])
async def test_an_app_signs_in_once_and_each_operation_is_one_request(github, connect, scope, path):
    app = github.add_app("acme", RIGHTS)
    client = connect(app, scope)
    runner_id, config = await client.register("pod", ["gpu"])
    assert [await client.deregister(runner_id) for _ in range(2)] == [True, True]
    assert config
    assert sent(github) == [
        f"GET {path}/installation 200",
        f"POST /app/installations/{app.installation_id}/access_tokens 201",
        f"POST {path}/actions/runners/generate-jitconfig 201",
        f"DELETE {path}/actions/runners/{runner_id} 204",
        f"DELETE {path}/actions/runners/{runner_id} 404",
    ]
    assert REGISTRATION in client.limits.quotas
    assert (await client.grants()).permissions == RIGHTS


async def test_an_installation_token_is_shared_and_renewed_before_it_expires(github, connect, clock):
    app = github.add_app("acme")
    client, issued = connect(app, installation=app.installation_id), []
    clock.jump(86400)
    for minutes in (0, 49, 2):
        await clock.advance(minutes * 60)
        await asyncio.gather(client.registrations(), client.groups())
        issued.append(sum("access_tokens" in line for line in sent(github)))
    assert issued == [1, 1, 2]


async def test_a_revoked_installation_token_is_replaced_at_once(github, connect):
    client = connect(github.add_app("acme"))
    await client.registrations()
    github.revoke_token(json.loads(github.requests[1].response_body)["token"])
    assert await client.groups()
    assert [request.status for request in github.requests[3:]] == [401, 200, 201, 200]


async def test_a_rate_limit_met_while_signing_in_stops_further_requests(github, connect, clock):
    client = connect(github.add_app("acme"))
    github.faults.fail_requests("access_tokens", 429, times=1, retry_after=30)
    for _ in range(2):
        with pytest.raises(GitHubError) as refused:
            await client.registrations()
        assert refused.value.cause.reason is Reason.RATE_LIMITED
    assert [request.status for request in github.requests] == [200, 429]
    await clock.advance(30)
    assert await client.registrations() == []


async def test_reads_and_deletes_are_tried_three_times_and_a_post_once(github, connect):
    client = connect()
    github.faults.fail_requests()
    for operation in (client.registrations(), client.deregister(1), client.register("pod", ["gpu"])):
        with pytest.raises(GitHubError) as failed:
            await operation
        assert (failed.value.cause.reason, failed.value.status) == (Reason.GITHUB_UNAVAILABLE, 502)
    assert [request.method for request in github.requests] == ["GET"] * 3 + ["DELETE"] * 3 + ["POST"]


async def test_a_busy_runner_stays_and_its_run_is_rerun_only_once_it_has_ended(github, connect):
    client, run = connect(), github.start_run("acme/app", workflow())
    runner_id, config = await client.register("pod", ["gpu-large"], repository="acme/app")
    runner = github.connect(config)
    runner.take_job()
    assert not await client.deregister(runner_id, "acme/app")
    assert not await client.rerun("acme/app", run.id, None)
    runner.finish("failure")
    assert await client.rerun("acme/app", run.id, None)
    assert sent(github)[3:] == [f"POST /repos/acme/app/actions/runs/{run.id}/rerun-failed-jobs 201"]


async def test_an_unchanged_list_is_read_with_its_etag(github, connect):
    client = connect()
    await client.register("pod", ["gpu"])
    first = await client.registrations()
    assert [runner.name for runner in first] == ["pod"]
    assert await client.registrations() == first
    assert sent(github)[1:] == [f"GET {RUNNERS} 200", f"GET {RUNNERS} 304"]


async def test_an_owners_type_is_read_with_one_request(github, connect):
    assert await apps.owner_is_organization(connect().target)
    assert await apps.owner_is_organization(connect(scope="nobody").target) is None
    assert sent(github) == ["GET /users/acme 200", "GET /users/nobody 404"]


async def test_removals_after_the_burst_are_paced(connect, clock):
    client = connect()
    await client.registrations()  # its answer shows that this GitHub has rate limits
    for _ in range(WRITE_BURST):
        await client.deregister(1)
    assert clock.monotonic() == 0
    for _ in range(5):
        await client.deregister(1)
    assert clock.monotonic() == pytest.approx(5 * 60 / WRITES_PER_MINUTE)


@pytest.fixture
def restored_logging():
    root, ours = logging.getLogger(), logging.getLogger("warmforge")
    handlers, levels, config = root.handlers[:], (root.level, ours.level), structlog.get_config()
    yield
    root.handlers[:] = handlers
    root.setLevel(levels[0])
    ours.setLevel(levels[1])
    structlog.configure(**config)


@pytest.mark.usefixtures("restored_logging")
async def test_debug_logs_show_each_request_with_the_bound_fields_and_no_secret(github, connect, capsys):
    logs.configure("debug")
    client = connect(github.add_app("acme"))
    with structlog.contextvars.bound_contextvars(pool="gpu-large"):
        _, config = await client.register("pod", ["gpu"])
    with pytest.raises(GitHubError):
        await apps.redeem(client.target, "one-time-code")
    output = capsys.readouterr().err
    *lines, redeemed = [json.loads(line) for line in output.splitlines()]
    assert [f"{line['method']} {line['path']} {line['status']}" for line in lines] == sent(github)[:3]
    assert {(line["pool"], line["seconds"]) for line in lines} == {("gpu-large", 0)}
    assert lines[-1]["quota_left"] == client.limits.quotas[REGISTRATION].remaining
    assert redeemed["path"] == "/app-manifests/CODE/conversions"
    token = json.loads(github.requests[1].response_body)["token"]
    assert [secret for secret in (token, config, "one-time-code", "eyJ") if secret in output] == []  # eyJ: any JWT


@pytest.mark.usefixtures("restored_logging")
async def test_debug_logs_show_a_request_that_got_no_answer(github, connect, capsys):
    logs.configure("debug")
    github.faults.lose_replies("generate-jitconfig")
    with pytest.raises(GitHubError, match="Cannot reach"):
        await connect().register("pod", ["gpu"])
    line = json.loads(capsys.readouterr().err)
    assert (line["path"], line["status"]) == (f"{RUNNERS}/generate-jitconfig", None)


@pytest.mark.usefixtures("restored_logging")
@pytest.mark.parametrize("set_up", [structlog.reset_defaults, logs.configure], ids=["a command", "the operator"])
async def test_requests_are_not_logged_by_default(connect, capsys, set_up):
    set_up()
    await connect().registrations()
    assert capsys.readouterr() == ("", "")


async def test_writes_follow_a_renamed_repository(clock):
    with StandInGitHub() as github:
        github.add_repository("acme/app")
        github.rename_repository("acme/app", "acme/engine")
        client = PermissionChecker(Target(github.api_url, "acme/app", "github"), Token(github.add_token()), clock)
        runner_id, _ = await client.register("pod", ["gpu"])
        assert [runner.name for runner in await client.registrations()] == ["pod"]
        assert await client.deregister(runner_id)
        assert [request.status for request in github.requests] == [307, 201, 301, 200, 307, 204]
