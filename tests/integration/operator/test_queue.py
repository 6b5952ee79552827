"""Finding queued jobs, by polling alone and by webhook."""

import hashlib
import hmac

import pytest
import requests

from tests.support.workflows import workflow


def polls(github, status=None):
    return [r for r in github.requests if r.path.endswith(("/runs", "/jobs")) and status in (None, r.status)]


def test_polling_reads_every_page_of_runs_and_jobs(rig, namespace, github):
    github.start_run("acme/app", workflow(jobs=130))
    for _ in range(101):
        github.start_run("acme/app", workflow())
    rig.add_pool(maxRunners=0)
    namespace.await_status(queuedJobs=231)
    namespace.await_condition("JobsWaiting", "PoolFull")
    assert namespace.pods() == []


def test_an_unchanged_queue_costs_no_quota(rig, namespace, github):
    github.start_run("acme/app", workflow())
    rig.add_pool(maxRunners=0)
    namespace.await_status(queuedJobs=1)
    paid, free = len(polls(github, 200)), len(polls(github, 304))
    namespace.until("more polls", lambda: len(polls(github, 304)) >= free + 4)
    assert len(polls(github, 200)) == paid


def test_a_queued_job_inside_a_running_run_is_found(rig, namespace, github):
    rig.add_node()
    rig.add_pool(maxRunners=1)
    run = github.start_run("acme/app", workflow(jobs=2))
    first = rig.busy_pod()
    rig.stop()
    assert run.status == "in_progress"
    rig.edit_pool(maxRunners=2)
    rig.start()
    assert rig.busy_pod().job is not first.job


def test_jobs_for_other_runners_start_nothing(rig, namespace, github):
    github.leave_hosted_jobs_queued()
    github.add_repository("acme/unlisted")
    github.start_run("acme/unlisted", workflow())
    for runs_on in ("ubuntu-latest", "self-hosted", ["self-hosted", "linux"], ["gpu-large", "windows"]):
        github.start_run("acme/app", workflow(runs_on=runs_on))
    github.start_run("acme/app", workflow(runs_on=["Self-Hosted", "GPU-Large"]))
    rig.add_pool(github={"repositories": ["App"]})
    namespace.await_status(queuedJobs=1, startingRunners=1)
    seen = len(polls(github))
    namespace.until("another poll", lambda: len(polls(github)) > seen + 11)
    assert len(namespace.pods()) == 1


@pytest.fixture
def webhooks_only(rig, namespace, github):
    namespace.set_secret("hooked", github_token=github.add_token(), webhook_secret="s3cret\n")
    rig.add_pool(github={"secretName": "hooked", "pollInterval": "1h"})
    namespace.await_condition("Ready", "Ready")
    namespace.until("the first poll", lambda: len(polls(github)) == 1)


@pytest.mark.usefixtures("webhooks_only")
@pytest.mark.parametrize("content_type", ["json", "form"])
def test_a_signed_webhook_starts_a_pod(rig, namespace, github, content_type):
    github.add_webhook(rig.webhook_url, "s3cret", content_type)
    github.start_run("acme/app", workflow())
    namespace.await_pods(1)
    assert [(delivery.event, delivery.status) for delivery in github.deliveries] == [
        ("ping", 200),
        ("workflow_job", 202),
    ]
    assert len(polls(github)) == 1


@pytest.mark.usefixtures("webhooks_only")
def test_the_public_port_refuses_everything_else(rig, namespace, github):
    github.add_webhook(rig.webhook_url, "guessed")
    github.add_webhook(rig.webhook_url, None)
    github.start_run("acme/app", workflow())
    github.wait_for_webhooks()
    assert {delivery.status for delivery in github.deliveries} == {401}

    def post(body):
        signature = "sha256=" + hmac.new(b"s3cret", body, hashlib.sha256).hexdigest()
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": "workflow_job"}
        return requests.post(rig.webhook_url, body, headers=headers, timeout=10).status_code

    assert [post(body) for body in (b"", b"{}", b"{", b"payload=[]", b" " * 3_000_000)] == [400, 400, 400, 400, 413]
    root = rig.webhook_url.removesuffix("/webhook")
    assert requests.get(f"{root}/healthz", timeout=10).status_code == 200
    assert requests.post(f"{root}/v1/register", timeout=10).status_code == 404
    assert namespace.pods() == []


def test_a_queued_run_behind_a_page_of_finished_ones_is_found(rig, namespace, github):
    github.start_run("acme/app", workflow())
    for _ in range(101):
        github.start_run("acme/app", workflow(runs_on="ubuntu-latest"))
    rig.add_pool(maxRunners=0)
    namespace.await_status(queuedJobs=1)


def test_pools_that_name_a_renamed_repository_follow_it_and_say_so(rig, namespace, github):
    rig.add_node()
    rig.add_pool("listed", github={"repositories": ["app"]})
    rig.add_pool("own", github={"url": "https://github.com/acme/app"})
    github.start_run("acme/app", workflow(runs_on="own"))
    earlier = rig.next_pod("own")
    earlier.register()
    earlier.take_job()
    namespace.await_status("own", busyRunners=1, queuedJobs=0)
    github.rename_repository("acme/app", "acme/engine")
    for pool in ("listed", "own"):
        (warning,) = namespace.until("a warning", lambda pool=pool: namespace.status(pool).get("warnings"))
        assert (warning["reason"], "acme/app is now acme/engine" in warning["message"]) == ("RepositoryRenamed", True)
        github.start_run("acme/engine", workflow(runs_on=pool))
        pod = rig.next_pod(pool)
        pod.register()
        access = pod.start_job()["access"]
        assert (access["repository"], access["write"]) == ("acme/engine", "trusted")
    assert earlier.report(repository="acme/engine")["access"]["write"] == "trusted"
    earlier.finish()
    assert namespace.await_record(earlier.name)["status"]["result"] == "Succeeded"
