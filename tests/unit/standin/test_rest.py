import pytest
import requests

from sandbox.actions_runner import VERSION
from sandbox.github import StandInGitHub
from sandbox.github.views import iso
from tests.unit.standin.harness import ACTIONS, RUNNERS, Client, installation_client, job, workflow


def test_a_registration_starts_offline_with_only_its_own_labels(api):
    runner = api.try_to_register("one", ["GPU"]).json()["runner"]
    assert (runner["status"], runner["os"], [label["name"] for label in runner["labels"]]) == (
        "offline",
        "unknown",
        ["GPU"],
    )
    api.register("two")
    assert api.get(RUNNERS, name="one").json() == {"total_count": 1, "runners": [runner]}
    assert api.get(f"{ACTIONS}/runners/{runner['id']}").status_code == 404


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, 409), ({"labels": []}, 422), ({"name": "x" * 65}, 422), ({"group": "1"}, 422), ({"group": 9}, 404)],
)
def test_bad_registrations(api, options, status):
    api.register()
    assert api.try_to_register(**options).status_code == status


def test_a_busy_runner_cannot_be_deleted(github, api):
    busy, idle = github.connect(api.register("busy")), github.connect(api.register("idle"))
    github.start_run("acme/app", workflow())

    refusal = api.delete(f"{RUNNERS}/{busy.record.id}")
    assert refusal.status_code == 422
    assert "running a job" in refusal.json()["message"]
    assert [api.delete(f"{RUNNERS}/{idle.record.id}").status_code for _ in range(2)] == [204, 404]


def test_pages_follow_link_headers(github, api):
    run = github.start_run("acme/app", workflow(build=job(strategy={"matrix": {"shard": list(range(130))}})))
    path = f"{ACTIONS}/runs/{run.id}/jobs"
    assert len(api.get(path).json()["jobs"]) == 30

    first = api.get(path, per_page=500)
    second = api.get(first.links["next"]["url"].removeprefix(github.api_url))
    assert [one["id"] for page in (first, second) for one in page.json()["jobs"]] == [one.id for one in run.jobs]
    assert (len(first.json()["jobs"]), set(second.links)) == (100, {"prev", "first"})


def test_a_filtered_list_stops_at_1000_and_created_reaches_the_rest(github, api, clock):
    text = workflow()
    old = [github.start_run("acme/app", text) for _ in range(5)]
    clock.now += 10
    new = [github.start_run("acme/app", text) for _ in range(1000)]

    def ids(**query):
        return [one["id"] for one in api.get(f"{ACTIONS}/runs", per_page=5, **query).json()["workflow_runs"]]

    assert ids(status="queued") == [run.id for run in new[:-6:-1]]
    assert ids(status="queued", page=201) == []
    oldest = [run.id for run in reversed(old)]
    assert ids(page=201) == ids(status="queued", created=f"<{iso(clock.now)}") == oldest
    assert ids(created=f"*..{iso(clock.now - 10)}") == oldest
    assert ids(created=f">{iso(clock.now)}") == []
    assert api.get(f"{ACTIONS}/runs", created="yesterday").status_code == 422


def test_a_304_is_free_and_an_etag_dies_with_its_token(github, api):
    first = api.get(f"{ACTIONS}/runs")
    unchanged = {"If-None-Match": first.headers["ETag"]}
    second = api.get(f"{ACTIONS}/runs", unchanged)

    assert (second.status_code, second.headers["X-RateLimit-Remaining"]) == (304, "4999")
    assert Client(github, github.add_token()).get(f"{ACTIONS}/runs", unchanged).status_code == 200
    github.start_run("acme/app", workflow())
    assert api.get(f"{ACTIONS}/runs", unchanged).status_code == 200


def test_the_primary_limit_spares_registrations_and_resets(github, api, clock):
    github.limits.core_per_hour = 2
    answers = [api.get(RUNNERS) for _ in range(3)]
    assert [one.status_code for one in answers] == [200, 200, 403]
    assert answers[2].headers["X-RateLimit-Remaining"] == "0"
    assert api.try_to_register().headers["X-RateLimit-Resource"] == "actions_runner_registration"
    resources = api.get("/rate_limit").json()["resources"]
    assert (resources["core"]["used"], resources["actions_runner_registration"]["used"]) == (2, 1)

    clock.now = int(answers[2].headers["X-RateLimit-Reset"])
    assert api.get(RUNNERS).status_code == 200


def test_an_installations_limit_grows_with_its_repositories(github, clock):
    for number in range(29):
        github.add_repository(f"acme/r{number}")
    client = installation_client(github, github.add_app("acme"), clock.now)
    assert client.get(RUNNERS).headers["X-RateLimit-Limit"] == "5500"


def test_the_secondary_limit_counts_points_for_each_endpoint(github, api, clock):
    github.limits.points_per_minute = 10
    answers = [api.try_to_register(f"r{number}") for number in range(3)]
    assert [one.status_code for one in answers] == [201, 201, 403]
    assert api.get(RUNNERS).status_code == 200
    clock.now += int(answers[2].headers["Retry-After"])
    assert api.try_to_register().status_code == 201


def test_registrations_are_limited_for_each_scope(github, api):
    github.limits.registrations_per_five_minutes = 1
    api.register("one")
    assert api.try_to_register("two").status_code == 429
    assert api.try_to_register("two", base=f"{ACTIONS}/runners").status_code == 201


def test_failed_requests_do_no_work(github, api):
    github.faults.fail_requests("POST .*jitconfig", 429, times=2, retry_after=7)
    assert api.get(RUNNERS).status_code == 200
    answers = [api.try_to_register() for _ in range(3)]
    assert [(one.status_code, one.headers.get("Retry-After")) for one in answers] == [
        (429, "7"),
        (429, "7"),
        (201, None),
    ]

    outage = github.faults.fail_requests(status=503)
    assert api.get(RUNNERS).status_code == 503
    outage.clear()
    assert api.get(RUNNERS).status_code == 200


def test_a_lost_reply_leaves_its_work_done(github, api):
    github.faults.lose_replies("jitconfig")
    with pytest.raises(requests.ConnectionError):
        api.register()
    assert api.try_to_register().status_code == 409


def test_a_reply_can_be_delayed(github, api):
    github.faults.delay_replies("runners", 0.1)
    assert api.get(RUNNERS).elapsed.total_seconds() >= 0.1


def test_a_release_deprecates_older_runners_after_30_days(github, api, clock):
    github.publish_runner_release("2.400.0")
    assert api.get("/repos/actions/runner/releases/latest").json()["tag_name"] == "v2.400.0"
    assert all("2.400.0" in one["filename"] for one in api.get(f"{RUNNERS}/downloads").json())
    assert api.get(f"{RUNNERS}/deprecations/{VERSION}").json()["runtime_deprecates_at"] == iso(clock.now + 30 * 86400)
    assert api.get(f"{RUNNERS}/deprecations/2.400.0").json()["runtime_deprecates_at"] is None


def test_enterprise_server_answers_under_its_prefix_only():
    with StandInGitHub(prefix="/api/v3") as github:
        github.add_repository("acme/app")
        api = Client(github, github.add_token())
        assert api.get("/repos/acme/app").json()["url"] == f"{github.url}/api/v3/repos/acme/app"
        assert api.get(f"{RUNNERS}/deprecations/{VERSION}").status_code == 404
        assert api.get("/../../repos/acme/app").status_code == 404
