"""What the poller asks GitHub and when, on a manual clock."""

import asyncio

import pytest

from tests.support.manual_clock import ManualClock
from warmforge.api.reasons import Reason
from warmforge.github.errors import GitHubError
from warmforge.github.limits import CORE, Quota, RateLimits
from warmforge.github.models import parse_job, parse_newest_runs, parse_run
from warmforge.queue.poller import CONCURRENT_REPOSITORIES, UNREADABLE_GRACE, Poller
from warmforge.queue.schedule import DEEP_SCAN_EVERY, REQUEST_BURST, REQUESTS_PER_MINUTE, WEBHOOK_STRETCH
from warmforge.queue.view import LISTING_LAG, JobView

APP, DOCS = "acme/app", "acme/docs"
INTERVAL = 10


class FakeClient:
    """The reads of GitHubClient that the poller uses. Each run has one job, which has the run's id and status."""

    def __init__(self, clock):
        self.limits = RateLimits()
        self.statuses = {}  # by repository and run id
        self.off_first_page = set()  # run ids
        self.errors, self.latency = {}, 0
        self.calls = []
        self._clock = clock

    def times(self, kind, repository=APP):
        return [at for at, *call in self.calls if call == [kind, repository]]

    async def _request(self, kind, repository, pace):
        account = await pace()
        self.calls.append((self._clock.monotonic(), kind, repository))
        await self._clock.sleep(self.latency)
        account(False)
        if repository in self.errors:
            raise self.errors[repository]
        return {run_id: status for (name, run_id), status in self.statuses.items() if name == repository}

    async def newest_runs(self, repository, pace):
        runs = await self._request("newest", repository, pace)
        page = [{"id": run_id, "status": runs[run_id]} for run_id in runs.keys() - self.off_first_page]
        return parse_newest_runs({"workflow_runs": page, "total_count": len(runs)})

    async def runs(self, repository, status, pace):
        runs = await self._request(status, repository, pace)
        fields = {"created_at": "", "event": "push", "head_sha": "", "repository": {"id": 1}}
        return [parse_run(fields | {"id": run_id}) for run_id in runs if runs[run_id] == status]

    async def jobs(self, repository, run_id, pace):
        runs = await self._request("jobs", repository, pace)
        if run_id not in runs:
            raise GitHubError(Reason.PERMISSION_MISSING, "Not Found", 404)
        return [parse_job({"id": run_id, "run_id": run_id, "status": runs[run_id], "labels": []}, "", repository)]


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def github(clock):
    return FakeClient(clock)


@pytest.fixture
def view():
    return JobView(lambda: None)


@pytest.fixture
async def poller(github, view, clock):
    poller = Poller(github, view, lambda: None, clock)
    poller.interval = INTERVAL
    poller.watch([APP])
    task = asyncio.create_task(poller.run())
    yield poller
    assert not task.done()
    task.cancel()
    await asyncio.wait([task])


async def test_a_job_is_found_and_then_dropped_within_one_interval_each(poller, github, view, clock):
    assert not poller.complete([])
    await clock.advance(1)
    assert poller.complete([])
    github.statuses[APP, 1] = "queued"
    await clock.advance(INTERVAL)
    assert list(view.queued) == [1]
    github.statuses[APP, 1] = "completed"
    await clock.advance(INTERVAL)
    assert (view.queued, view.completed(1).id) == ({}, 1)


@pytest.mark.parametrize("jump", [0, 86400, -86400])
async def test_a_quiet_repository_costs_one_request_an_interval_even_if_wall_time_jumps(poller, github, clock, jump):
    await clock.advance(15)
    clock.jump(jump)
    await clock.advance(15)
    assert github.calls == [(at, "newest", APP) for at in (0, 10, 20, 30)]
    assert poller.complete([])


async def test_polling_slows_down_while_webhooks_arrive(poller, github, clock):
    poller.note_job_webhook(APP)
    await clock.advance(2 * WEBHOOK_STRETCH * INTERVAL)
    assert github.times("newest") == [0, 60, 120]


async def test_the_rerun_of_an_old_run_is_found_by_the_next_deep_scan(poller, github, view, clock):
    github.statuses[APP, 1], github.off_first_page = "completed", {1}
    await clock.advance(1)
    github.statuses[APP, 1] = "queued"
    await clock.advance(DEEP_SCAN_EVERY - INTERVAL)
    assert view.queued == {}
    await clock.advance(2 * INTERVAL)
    assert list(view.queued) == [1]


async def test_the_jobs_of_a_deleted_run_are_dropped(poller, github, view, clock):
    github.statuses[APP, 1] = "queued"
    await clock.advance(1)
    github.statuses.clear()
    await clock.advance(LISTING_LAG - 1)
    assert list(view.queued) == [1]
    await clock.advance(INTERVAL)
    assert (view.queued, poller.watched[APP].problem) == ({}, None)


async def test_the_jobs_of_a_repository_that_is_no_longer_watched_are_dropped(poller, github, view, clock):
    github.statuses[APP, 1] = "queued"
    await clock.advance(1)
    assert list(view.queued) == [1]
    poller.watch([DOCS])
    assert view.queued == {}


async def test_an_outage_keeps_the_jobs_and_makes_only_that_repository_stale(poller, github, view, clock):
    poller.watch([APP, DOCS])
    github.statuses[APP, 1] = "queued"
    await clock.advance(1)
    github.errors[APP] = GitHubError(Reason.GITHUB_UNAVAILABLE, "Bad Gateway", 502)
    await clock.advance(7 * INTERVAL)
    assert [poller.complete(names) for names in ([APP], [DOCS], [])] == [False, True, False]
    assert (list(view.queued), poller.watched[APP].problem.reason) == ([1], Reason.GITHUB_UNAVAILABLE)
    github.errors.clear()
    await clock.advance(INTERVAL)
    assert (poller.complete([]), poller.watched[APP].problem) == (True, None)


async def test_an_unreadable_repository_loses_its_jobs_after_a_grace_period(poller, github, view, clock):
    github.statuses[APP, 1] = "queued"
    await clock.advance(1)
    github.errors[APP] = GitHubError(Reason.PERMISSION_MISSING, "Forbidden", 403)
    await clock.advance(UNREADABLE_GRACE - INTERVAL)
    assert (list(view.queued), poller.complete([])) == ([1], True)
    await clock.advance(2 * INTERVAL)
    assert view.queued == {}


async def test_only_a_few_repositories_are_polled_at_once(poller, github, clock):
    await clock.advance(1)
    github.latency, github.calls = 2, []
    poller.watch([f"acme/{number}" for number in range(2 * CONCURRENT_REPOSITORIES)])
    await clock.advance(1)
    assert len(github.calls) == CONCURRENT_REPOSITORIES
    await clock.advance(2)
    assert len(github.calls) == 2 * CONCURRENT_REPOSITORIES


async def test_many_runs_are_read_no_faster_than_the_pace(poller, github, view, clock):
    github.statuses = {(APP, run_id): "queued" for run_id in range(500)}
    await clock.advance(60)
    assert len(github.calls) == pytest.approx(REQUEST_BURST + REQUESTS_PER_MINUTE, abs=1)
    await clock.advance(15)
    assert len(view.queued) == 500


async def test_polling_pauses_until_the_reset_when_little_quota_is_left(poller, github, clock):
    await clock.advance(1)
    github.limits.quotas[CORE] = Quota(5000, 100, resets_at=200)
    await clock.advance(100)
    assert poller.paused_until == 200
    await clock.advance(100)
    assert github.times("newest")[:2] == [0, 200]
