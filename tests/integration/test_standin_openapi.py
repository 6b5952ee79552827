import json
import socket
import time
from dataclasses import replace

import pytest
from yarl import URL

from sandbox.actions_runner import VERSION
from sandbox.github import StandInGitHub
from sandbox.github.openapi import validate, validate_webhooks
from sandbox.github.rest import ROUTES
from tests.unit.standin.harness import ACTIONS, RUNNERS, Client, app_client, installation_client, job, run_one, workflow
from tests.unit.standin.test_app_manifests import register


def use_app_routes(github):
    app = github.add_app(
        "acme", {"actions": "write", "administration": "write", "organization_self_hosted_runners": "write"}
    )
    as_app = app_client(github, app, time.time())
    for path in ("/app/installations", "/orgs/acme/installation", "/repos/acme/app/installation"):
        as_app.get(path)
    as_app.post(f"/app/installations/{app.installation_id}/access_tokens", repositories=["missing"])
    api = installation_client(github, app, time.time(), repositories=["app"])
    for path in (
        "/installation/repositories",
        "/orgs/acme/repos",
        "/repos/acme/app",
        "/rate_limit",
        "/users/acme",
        "/repos/acme/none",
    ):
        api.get(path)
    code = URL(register(github).headers["Location"]).query["code"]
    Client(github).post(f"/app-manifests/{code}/conversions")
    return app, api


def use_runner_routes(github, api):
    group = github.add_runner_group("acme", "gpu", repositories=["app"])
    for path in ("", f"/{group.id}", f"/{group.id}/repositories"):
        api.get(f"/orgs/acme/actions/runner-groups{path}")
    github.publish_runner_release("2.400.0")
    api.get("/repos/actions/runner/releases/latest")
    for base in (RUNNERS, f"{ACTIONS}/runners"):
        spare = api.try_to_register("spare", base=base).json()["runner"]["id"]
        api.try_to_register("spare", base=base)
        api.try_to_register("x" * 65, base=base)
        busy = github.connect(api.register("busy", base=base))
        github.start_run("acme/app", workflow())
        busy.take_job()
        api.get(base, {"If-None-Match": api.get(base, per_page=100).headers["ETag"]}, per_page=100)
        for path in (spare, "downloads", f"deprecations/{VERSION}", "deprecations/2.400.0"):
            api.get(f"{base}/{path}")
        for runner_id in (spare, spare, busy.record.id):
            api.delete(f"{base}/{runner_id}")
        busy.finish()
    Client(github).get(RUNNERS)


def use_run_routes(github, api):
    text = workflow(lint=job("ubuntu-latest"), build=job(environment="production"), test=job(needs="build"))
    github.cancel(github.start_run("acme/app", text, fork="mallory/app"))
    run = github.start_run("acme/app", text, pull_request=7)
    path = f"{ACTIONS}/runs/{run.id}"
    api.get(f"{path}/jobs")
    api.post(f"{path}/rerun-failed-jobs")
    github.approve(run)
    failed = run_one(github, api, "failure")
    failed.steps = [{"name": "Set up job", "conclusion": "success"}]
    api.post(f"{path}/cancel")
    for again, stop in ((f"{ACTIONS}/jobs/{failed.id}/rerun", "cancel"), (f"{path}/rerun", "force-cancel")):
        api.post(again)
        api.post(f"{path}/{stop}")
    api.post(f"{path}/rerun-failed-jobs")
    api.get(f"{ACTIONS}/runs", status="waiting", created=">2020-01-01", exclude_pull_requests="true")
    for each in (
        f"{ACTIONS}/runs",
        path,
        f"{path}/attempts/1",
        f"{path}/attempts/1/jobs",
        f"{ACTIONS}/jobs/{failed.id}",
    ):
        api.get(each)


@pytest.fixture(scope="module")
def github():
    with StandInGitHub(record_bodies=True) as github, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        github.add_repository("acme/app")
        app, api = use_app_routes(github)
        github.add_webhook(f"http://127.0.0.1:{deaf.getsockname()[1]}", "s3cret", app=app)
        use_runner_routes(github, api)
        use_run_routes(github, api)
        yield github


def test_every_route_follows_githubs_description(github):
    validate(github.requests)
    succeeded = validate(one for one in github.requests if one.status < 300)
    assert succeeded == {(route.method, route.path) for route in ROUTES}
    assert {one.status for one in github.requests} == {200, 201, 202, 204, 304, 401, 403, 404, 409, 422}


def test_every_webhook_follows_githubs_description(github):
    validate_webhooks(github.deliveries)
    assert {one.action for one in github.deliveries} == {None, "queued", "waiting", "in_progress", "completed"}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"path": "/repos/acme/app/actions/queue"}, "no such route"),
        ({"query": {"labels": "gpu"}}, "unknown query parameter"),
        ({"request_body": b'{"name": "a", "labels": ["gpu"]}'}, "'runner_group_id' is a required"),
        (
            {"request_body": b'{"name": "a", "labels": ["gpu"], "runner_group_id": 1, "job": 4}'},
            "unknown request field",
        ),
        ({"response_body": json.dumps({"runner": {"id": "1"}, "encoded_jit_config": ""}).encode()}, "runner.id"),
        ({"status": 200}, "undocumented status"),
    ],
)
def test_the_check_notices_wrong_traffic(github, change, complaint):
    registration = next(one for one in github.requests if one.path.endswith("jitconfig"))
    with pytest.raises(AssertionError, match=complaint):
        validate([replace(registration, **change)])


def test_the_check_notices_a_wrong_webhook(github):
    delivery = github.deliveries[1]
    with pytest.raises(AssertionError, match="run_id"):
        validate_webhooks([replace(delivery, payload={**delivery.payload, "workflow_job": {"id": 1}})])
