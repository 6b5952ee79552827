"""The ways in which a busy GitHub is awkward."""

import json

from yarl import URL

from sandbox.github.gateway import Request
from tests.unit.standin.harness import ACTIONS, Client, job, workflow


def matrix(size):
    return workflow(build=job(strategy={"matrix": {"shard": list(range(size))}}))


def ask(github, token, path, **query):
    """Without the wait that an answer over HTTP would take."""
    headers = {"Authorization": f"token {token}", "User-Agent": "test"}
    return github.gateway.answer(Request("GET", URL(github.api_url + path).with_query(query), headers))


def test_a_running_jobs_listing_changes_with_its_steps(github, api, clock):
    github.run_hosted_jobs_for(lambda _: 100)
    run = github.start_run("acme/app", workflow(build=job("ubuntu-latest")))
    path = f"{ACTIONS}/runs/{run.id}/jobs"
    known = {"If-None-Match": api.get(path).headers["ETag"]}
    statuses = []
    for seconds in (1, 10):
        clock.now += seconds
        statuses.append(api.get(path, known).status_code)
    clock.now += 100
    assert (statuses, api.get(path).json()["jobs"][0]["conclusion"]) == ([304, 200], "success")


def test_a_large_page_of_a_heavy_run_fails_after_ten_seconds(github):
    run, token = github.start_run("acme/app", matrix(88)), github.add_token()
    github.load.heavy_runs.add(run)
    large, small = (ask(github, token, f"{ACTIONS}/runs/{run.id}/jobs", per_page=size) for size in (100, 30))
    assert (large.status, large.seconds, small.status) == (502, 10, 200)


def test_a_users_tokens_share_ninety_seconds_of_server_time_a_minute(github, clock):
    github.load.seconds_per_request = 9
    ours, theirs = [github.add_token(user="octocat") for _ in range(2)], github.add_token()
    assert [ask(github, token, "/repos/acme/app").status for token in ours * 5] == [200] * 10
    assert [ask(github, token, f"{ACTIONS}/runs").status for token in (ours[0], theirs)] == [403, 200]
    clock.now += 61
    assert ask(github, ours[0], f"{ACTIONS}/runs").status == 200


def test_lagging_lists_show_running_jobs_as_queued_or_not_at_all(github, clock):
    run, token = github.start_run("acme/app", matrix(50)), github.add_token()
    for number in range(6):
        github.connect(Client(github, token).register(f"pod-{number}")).take_job()
    github.load.lag = 60

    def listed():
        jobs = json.loads(ask(github, token, f"{ACTIONS}/runs/{run.id}/jobs", per_page=100).body)["jobs"]
        return (
            len(jobs),
            sum(one["status"] == "in_progress" for one in jobs),
            sum(bool(one["runner_name"]) for one in jobs),
        )

    assert listed() == (49, 0, 2)
    clock.now += 60
    assert listed() == (50, 6, 6)


def test_a_ghost_run_stays_queued_with_no_job_and_cannot_be_cancelled(github, api, clock):
    run = github.start_run("acme/app", workflow(), ghost=True)
    clock.now += 20 * 86400
    assert api.post(f"{ACTIONS}/runs/{run.id}/cancel").status_code == 409
    assert [one["id"] for one in api.get(f"{ACTIONS}/runs", status="queued").json()["workflow_runs"]] == [run.id]
    assert api.get(f"{ACTIONS}/runs/{run.id}/jobs").json()["jobs"] == []


def test_a_former_name_redirects_until_another_repository_takes_it(github, api):
    run = github.start_run("acme/app", workflow())
    github.rename_repository("acme/app", "acme/engine")
    answer = api.get(f"{ACTIONS}/runs/{run.id}")
    assert (answer.history[0].status_code, answer.json()["repository"]["full_name"]) == (301, "acme/engine")
    github.add_repository("acme/app")
    assert api.get(f"{ACTIONS}/runs/{run.id}").status_code == 404
