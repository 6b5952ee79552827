"""What polling asks the stand-in GitHub and when, on a manual clock."""

import bisect

import pytest

from tests.support.direct_github import direct_site
from tests.support.large_organization import hosted, run_hosted_jobs
from tests.support.workflows import workflow
from tests.unit.standin import harness
from warmforge.api.published_queue import JobGroup, PublishedQueue
from warmforge.api.reasons import Reason
from warmforge.queue.poller import FIRST_LOOK
from warmforge.queue.watchlist import UNREADABLE_GRACE

APP, DOCS = "acme/app", "acme/docs"
INTERVAL = 10
OURS, ELSEWHERE, FINISHED = workflow(), workflow(runs_on="macos-m2"), workflow(runs_on="ubuntu-latest")


def staged(seconds):
    return harness.workflow(build=hosted(seconds), test=harness.job("gpu-large", needs="build"))


def running(jobs=1):
    return harness.workflow(test=hosted(20_000, jobs))


@pytest.fixture
async def site():
    async with direct_site() as site:
        run_hosted_jobs(site.github)
        yield site
        assert site.refusals == []


@pytest.fixture
def github(site):
    return site.github


@pytest.fixture
def clock(site):
    return site.clock


def start(github, text=OURS, repository=APP, times=1, **options):
    return [github.start_run(repository, text, **options) for _ in range(times)][-1]


def add_repositories(github, count):
    return [github.add_repository(f"acme/library-{number}").full_name for number in range(count)]


def busiest_minute(requests):
    times = [request.time for request in requests]
    return max(bisect.bisect_left(times, at + 60) - index for index, at in enumerate(times))


async def test_a_job_is_found_and_then_dropped_within_one_interval_each(site, github, clock):
    await site.start()
    await clock.advance(1)
    assert site.connection.is_complete
    (job,) = start(github).jobs
    assert await site.seconds_until(lambda: site.sees(job)) <= INTERVAL + 1
    github.cancel(job.run)
    assert await site.seconds_until(lambda: not site.sees(job)) <= INTERVAL + 1
    assert site.connection.view.completed(job.id).conclusion == "cancelled"
    await clock.advance(INTERVAL)
    since = clock()
    await clock.advance(600)
    assert site.requests("/jobs", since) == []


@pytest.mark.parametrize("jump", [0, 86400, -86400])
async def test_a_quiet_repository_costs_one_free_request_an_interval_even_if_wall_time_jumps(site, clock, jump):
    await site.start()
    await clock.advance(15)
    clock.jump(jump)
    await clock.advance(16)
    assert [request.status for request in site.requests("/runs")] == [200, 304, 304, 304]


async def test_polling_slows_down_while_webhooks_arrive_and_still_repairs_a_lost_one(site, github, clock):
    await site.start()
    await clock.advance(1)
    (job,) = start(github).jobs
    site.deliver(job)
    await clock.advance(125)
    assert (len(site.requests("/runs")), len(site.requests("/jobs"))) == (3, 2)
    github.cancel(job.run)
    assert await site.seconds_until(lambda: not site.sees(job)) <= 6 * INTERVAL


async def test_a_run_whose_jobs_are_listed_late_is_read_again_soon(site, github, clock):
    github.load.lag = 12
    start(github, FINISHED, times=49)
    (job,) = start(github).jobs
    assert not github.load.is_listed(job, clock())
    await site.start()
    assert await site.seconds_until(lambda: site.sees(job)) <= 12 + INTERVAL / 2


@pytest.mark.parametrize(("is_active", "within"), [(True, INTERVAL + 1), (False, 61 * INTERVAL)])
async def test_the_rerun_of_an_old_run_is_found_by_a_scan(site, github, clock, is_active, within):
    old = start(github)
    github.cancel(old)
    start(github, FINISHED, times=40)
    if is_active:
        start(github, running())
    await site.start()
    await clock.advance(200)
    assert harness.Client(github, github.add_token()).post(f"{harness.ACTIONS}/runs/{old.id}/rerun").ok
    assert await site.seconds_until(lambda: site.sees(old.jobs[0]), 1000) <= within


@pytest.mark.parametrize("others", [ELSEWHERE, running()], ids=["queued for other runners", "running"])
@pytest.mark.parametrize("path", ["ci.yml", "other.yml"])
async def test_a_thousand_other_runs_delay_neither_a_new_job_nor_its_cancellation(site, github, clock, others, path):
    start(github, others, times=1000, path=f".github/workflows/{path}")
    (first,) = start(github).jobs
    await site.start()
    assert await site.seconds_until(lambda: site.sees(first)) <= 2
    await clock.advance(20)
    (second,) = start(github).jobs
    github.cancel(first.run)
    assert await site.seconds_until(lambda: site.sees(second) and not site.sees(first)) <= INTERVAL + 3
    assert busiest_minute(site.requests()) <= 450


async def test_ghost_runs_are_read_rarely_and_hide_no_job(site, github, clock):
    start(github, times=100, ghost=True)
    await site.start()
    await clock.advance(120)
    since = clock()
    await clock.advance(200)
    assert 0 < len(site.requests("/jobs", since)) <= 110
    (job,) = start(github).jobs
    assert await site.seconds_until(lambda: site.sees(job)) <= INTERVAL + 1


@pytest.mark.parametrize("history", ["new", "ours", "ours before a restart"])
async def test_a_job_behind_a_hosted_one_is_found_among_many_runs_of_other_workflows(site, github, clock, history):
    path, published = ".github/workflows/gpu.yml", PublishedQueue()
    if history == "ours":
        github.cancel(start(github, staged(0), path=path))
        start(github, path=path)
    if history != "new":
        start(github, staged(20_000), times=26, path=path)
    if history == "ours before a restart":
        published = PublishedQueue(workflows=[(github.api_url, APP, path)])
    run = start(github, staged(300), path=path)
    start(github, running(), times=300)
    await site.start(published=published)
    await clock.advance(300)
    assert await site.seconds_until(lambda: site.sees(run.job("test"))) <= 4 * INTERVAL


async def test_a_workflow_that_begins_to_use_our_labels_is_found_and_is_then_ours(site, github, clock):
    start(github, running(), times=100)
    start(github, FINISHED)
    await site.start()
    await clock.advance(60)
    first, second = start(github, staged(100)), start(github, staged(600))
    await clock.advance(100)
    assert await site.seconds_until(lambda: site.sees(first.job("test"))) <= 220
    await site.seconds_until(lambda: len(second.jobs) == 2)
    assert await site.seconds_until(lambda: site.sees(second.job("test"))) <= 6 * INTERVAL


async def test_an_approved_job_is_found_though_its_run_has_long_been_stalled(site, github, clock):
    run = start(github, workflow(environment="production"))
    start(github, ELSEWHERE, times=200, path="other.yml")
    start(github, running(), path="other.yml")
    await site.start()
    await clock.advance(300)
    github.approve(run)
    assert await site.seconds_until(lambda: site.sees(run.jobs[0])) <= 2 * INTERVAL


async def test_a_push_says_which_of_many_quiet_repositories_to_read(site, github, clock):
    names = add_repositories(github, 600)
    await site.start()
    await clock.advance(30)
    for name in (names[0], names[300], github.add_repository("acme/brand-new").full_name):
        await clock.advance(1)
        (job,) = start(github, repository=name).jobs
        assert await site.seconds_until(lambda job=job: site.sees(job)) <= 2 * INTERVAL + 5
    (job,) = start(github, repository=names[1], event="schedule").jobs
    assert await site.seconds_until(lambda: site.sees(job)) <= 600 * 0.3 + INTERVAL
    assert site.connection.poller.lag().quiet_round == pytest.approx(180, abs=10)


async def test_unchanged_lists_cost_no_quota_however_many_jobs_they_hold(site, github, clock):
    start(github, workflow(runs_on="macos-m2", jobs=95), times=230)
    await site.start()
    await site.seconds_until(lambda: len({one.path for one in site.requests("/jobs")}) == 230, step=5)
    await clock.advance(1)
    since = clock()
    await site.seconds_until(lambda: len(site.requests("/jobs", since)) > 10, step=20)
    assert {request.status for request in site.requests(since=since)} == {304}


@pytest.mark.parametrize("secret_names", ["aaa", "abc"], ids=["one Secret", "one token in three Secrets"])
async def test_pools_that_share_a_credential_share_its_pace(site, github, clock, secret_names):
    names = add_repositories(github, 3)
    for name, secret_name in zip(names, secret_names, strict=True):
        start(github, repository=name, times=300)
        site.secrets[secret_name] = site.secrets["github"]
    await site.start(*(site.pool(name, secretName=key) for name, key in zip(names, secret_names, strict=True)))
    await clock.advance(70)
    assert busiest_minute(site.requests("/jobs")) <= 450
    counts = [sum(f"/{name}/" in request.path for request in site.requests("/jobs")) for name in names]
    assert min(counts) > max(counts) / 2


async def test_slow_answers_slow_polling_down_before_github_refuses(site, github, clock):
    github.load.seconds_per_request = 1.5
    for name in add_repositories(github, 10):
        start(github, repository=name, times=20)
    await site.start()
    await clock.advance(300)
    assert 200 < sum(request.seconds for request in site.requests()) < 300 * 1.1


async def test_polling_spreads_the_quota_over_the_hour_and_leaves_a_reserve(site, github, clock):
    limit = github.limits.core_per_hour = 1000
    start(github, harness.workflow(docs=hosted(20_000), gpu=harness.job("gpu-large")), times=10)
    await site.start()
    await clock.advance(3500)
    (job,) = start(github).jobs
    assert await site.seconds_until(lambda: site.sees(job)) <= 4 * INTERVAL
    assert 0.7 * limit < sum(request.status == 200 for request in site.requests()) <= 0.9 * limit


async def test_polling_pauses_until_the_reset_when_others_have_used_the_quota(site, github, clock):
    await site.start()
    await clock.advance(1)
    github.limits.core_per_hour = 20
    api = harness.Client(github, site.secrets["github"]["github_token"].decode())
    while int(api.get(f"/repos/{APP}").headers["X-RateLimit-Remaining"]) > 2:
        pass
    await clock.advance(INTERVAL)
    (job,) = start(github).jobs
    assert site.problem.reason is Reason.RATE_LIMITED
    assert await site.seconds_until(lambda: site.sees(job), 4000, step=10) == pytest.approx(3600, abs=20)
    assert site.problem is None


async def test_a_page_that_github_cannot_make_in_time_is_asked_for_in_smaller_parts(site, github, clock):
    github.load.at_scale()
    heavy = start(github, workflow(jobs=88))
    github.load.heavy_runs.add(heavy)
    await site.start()
    await clock.advance(1)
    (job,) = start(github).jobs
    assert await site.seconds_until(lambda: site.sees(job)) <= 2 * INTERVAL
    assert await site.seconds_until(lambda: all(map(site.sees, heavy.jobs))) <= 2 * INTERVAL
    await clock.advance(600)
    assert ([request.status for request in site.requests()].count(502), site.problem) == (1, None)


@pytest.mark.parametrize("seconds", [0, 10])
async def test_a_run_that_cannot_be_listed_affects_no_other(site, github, clock, seconds):
    broken = start(github)
    github.faults.fail_requests(f"{broken.id}/jobs", 502)
    github.faults.delay_replies(f"{broken.id}/jobs", seconds)
    await site.start()
    for _ in range(8):
        (job,) = start(github).jobs
        assert await site.seconds_until(lambda job=job: site.sees(job)) <= 2 * INTERVAL
        await clock.advance(23)
    assert f"run {broken.id} of {APP}" in site.problem.message
    github.faults.clear()
    await site.seconds_until(lambda: site.sees(broken.jobs[0]))
    assert site.problem is None


async def test_a_repository_whose_runs_are_all_slow_affects_no_other(site, github, clock):
    github.add_repository(DOCS)
    start(github, repository=DOCS, times=100)
    github.faults.delay_replies(f"{DOCS}/.*/jobs", 9)
    await site.start()
    await clock.advance(30)
    for _ in range(8):
        (job,) = start(github).jobs
        assert await site.seconds_until(lambda job=job: site.sees(job)) <= 2 * INTERVAL
        await clock.advance(23)
    assert len(site.connection.view.queued) > 8 + 5


@pytest.mark.parametrize(("status", "reason"), [(451, Reason.REPOSITORY_UNREADABLE), (500, Reason.GITHUB_UNAVAILABLE)])
async def test_a_failing_repository_is_named_and_keeps_no_other_from_scaling_down(site, github, clock, status, reason):
    github.add_repository(DOCS)
    fault = github.faults.fail_requests(f"{DOCS}/", status)
    await site.start()
    await clock.advance(300)
    assert (site.connection.is_complete, site.problem.reason, DOCS in site.problem.message) == (True, reason, True)
    assert site.connection.polling_problem(site.pool(repositories=["app"])) is None
    assert fault.hits < 12
    fault.clear()
    assert await site.seconds_until(lambda: site.problem is None) <= 6 * INTERVAL


async def test_an_outage_keeps_the_jobs_and_a_refusal_drops_them_after_a_grace_period(site, github, clock):
    (job,) = start(github).jobs
    await site.start()
    await clock.advance(1)
    github.faults.fail_requests("/actions/runs", 500)
    await clock.advance(2 * UNREADABLE_GRACE)
    assert (site.sees(job), site.connection.poller.is_answered) == (True, False)
    github.faults.clear()
    await clock.advance(7 * INTERVAL)
    github.faults.fail_requests("/actions/runs", 451)
    assert await site.seconds_until(lambda: not site.sees(job), 1000) == pytest.approx(UNREADABLE_GRACE + 25, abs=40)
    github.faults.clear()
    assert await site.seconds_until(lambda: site.sees(job)) <= 7 * INTERVAL


async def test_the_jobs_of_a_repository_that_is_no_longer_watched_are_dropped(site, github, clock):
    github.add_repository(DOCS)
    (job,) = start(github).jobs
    await site.start()
    await site.seconds_until(lambda: site.sees(job))
    site.connections.configure([site.pool(repositories=["docs"])], frozenset(["gpu-large"]), ())
    since = clock() + 1
    await clock.advance(100)
    assert not site.sees(job)
    assert not [request for request in site.requests(since=since) if APP in request.path]


async def test_a_new_token_or_a_new_connection_goes_on_with_the_known_runs(site, github, clock):
    first, second = start(github), start(github)
    await site.start()
    await clock.advance(1)
    site.new_token()
    github.cancel(first)
    assert await site.seconds_until(lambda: not site.sees(first.jobs[0])) <= INTERVAL + 1
    site.new_token("other")
    site.pools = [site.pool(secretName="other")]
    site.connections.configure(site.pools, frozenset(["gpu-large"]), ())
    github.cancel(second)
    assert await site.seconds_until(lambda: not site.sees(second.jobs[0])) <= INTERVAL + 1


def published(github, *jobs):
    groups = [
        JobGroup(
            api_url=github.api_url,
            repository=job.run.repository.full_name,
            labels=job.labels,
            jobs=[(job.id, job.run_id, 0)],
        )
        for job in jobs
    ]
    return PublishedQueue(groups=groups)


async def test_after_a_restart_the_published_runs_decide_which_pods_are_surplus(site, github, clock):
    names = add_repositories(github, 500)
    waiting, cancelled, unreadable = (start(github, repository=name, event="schedule").jobs[0] for name in names[:3])
    github.cancel(cancelled.run)
    github.faults.fail_requests(f"{names[2]}/", 500)
    github.faults.delay_replies(f"{waiting.run_id}/jobs", 4)
    github.load.at_scale()
    await site.start(published=published(github, waiting, cancelled, unreadable))
    site.deliver(cancelled)
    assert [job.id for job in site.connections.unconfirmed()] == [waiting.id, unreadable.id]
    assert FIRST_LOOK <= await site.seconds_until(lambda: site.connection.is_complete, step=0.5) <= FIRST_LOOK + 1
    assert [job.id for job in site.connections.unconfirmed()] == [waiting.id]
    await site.seconds_until(lambda: not site.connections.unconfirmed())
    assert list(map(site.sees, (waiting, cancelled, unreadable))) == [True, False, True]


async def test_a_run_that_github_lists_as_completed_has_no_queued_job_whatever_its_jobs_say(site, github, clock):
    (job,) = start(github).jobs
    await site.start()
    await clock.advance(1)
    github.load.lag = 60
    github.cancel(job.run)
    assert await site.seconds_until(lambda: not site.sees(job)) <= INTERVAL + 1
    for _ in range(70):
        await clock.advance(1)
        assert not site.sees(job)


@pytest.mark.parametrize("settings", [{}, {"repositories": ["app"]}, {"scope": APP}])
async def test_a_renamed_repository_keeps_its_queued_jobs(site, github, clock, settings):
    (job,) = start(github).jobs
    await site.start(site.pool(**settings))
    await clock.advance(1)
    github.rename_repository(APP, "acme/engine")
    await site.seconds_until(lambda: site.renames)
    assert site.renames == [(APP, "acme/engine")]
    assert site.connection.view.queued[job.id].repository == "acme/engine"


async def test_a_repository_that_moved_to_another_owner_is_named_and_not_followed(site, github, clock):
    start(github)
    await site.start(site.pool(repositories=["app"]))
    github.rename_repository(APP, "elsewhere/app")
    await clock.advance(2 * INTERVAL)
    assert (site.renames, "has moved to elsewhere/app" in site.problem.message) == ([], True)


@pytest.mark.parametrize("change", ["edited", "deleted with pods left"])
async def test_a_pool_that_stops_serving_a_repository_leaves_its_jobs_to_another(site, github, change):
    github.add_repository(DOCS)
    (job,) = start(github).jobs
    staying, leaving = site.pool(APP), site.pool()
    await site.start(staying, leaving)
    await site.seconds_until(lambda: site.sees(job))
    pools = [staying, site.pool(repositories=["docs"])] if change == "edited" else [staying]
    site.connections.configure(pools, frozenset(["gpu-large"]), [leaving.target])
    assert site.sees(job)


async def test_the_jobs_of_a_deleted_pool_go_if_no_other_serves_their_repository(site, github):
    github.add_repository(DOCS)
    (job,) = start(github).jobs
    await site.start(site.pool(repositories=["docs"]), site.pool(APP))
    await site.seconds_until(lambda: site.sees(job))
    site.connections.configure(site.pools[:1], frozenset(["gpu-large"]), ())
    assert not site.sees(job)


async def test_a_finished_jobs_webhook_does_not_cancel_the_reading_of_a_published_run(site, github):
    runs = [start(github, harness.workflow(lint=hosted(0), gpu=harness.job("gpu-large"))) for _ in range(6)]
    github.faults.delay_replies("/actions/runs", 6)
    await site.start(published=published(github, *(run.job("gpu") for run in runs)))
    for run in runs:
        site.deliver(run.job("lint"))
    await site.seconds_until(lambda: not site.connections.unconfirmed())
    assert all(site.sees(run.job("gpu")) for run in runs)


async def test_a_job_that_is_listed_late_is_found_though_the_rest_of_its_run_waits(site, github, clock):
    start(github, ELSEWHERE, times=49, path="other.yml")
    await site.start()
    await clock.advance(5)
    github.load.lag = 30
    job = start(github, harness.workflow(gpu=harness.job("gpu-large"), mac=harness.job("macos-m2"))).job("gpu")
    assert not github.load.is_listed(job, clock())
    assert await site.seconds_until(lambda: site.sees(job)) <= 30 + INTERVAL + 1


async def test_a_refused_credential_is_no_longer_reported_once_a_new_one_works(site, github, clock):
    start(github, FINISHED, times=31)
    await site.start()
    await clock.advance(5)
    github.revoke_token(site.secrets["github"]["github_token"].decode())
    await clock.advance(900)
    assert site.problem.reason is Reason.CREDENTIAL_REFUSED
    site.new_token()
    assert await site.seconds_until(lambda: site.problem is None) <= 7 * INTERVAL


async def test_jobs_stay_queued_if_the_organizations_list_is_first_to_show_a_rename(site, github, clock):
    (job,) = start(github).jobs
    await site.start()
    await clock.advance(1)
    github.load.at_scale()
    github.rename_repository(APP, "acme/engine")
    site.connection.poller.watchlist.schedule(site.connection.poller.reader._list, at_once=True)
    for _ in range(50):
        await clock.advance(0.05)
        assert site.sees(job)
    assert site.renames == [(APP, "acme/engine")]


async def test_a_run_that_is_cancelled_and_rerun_between_two_reads_has_only_its_new_job(site, github, clock):
    (first,) = start(github).jobs
    await site.start()
    await clock.advance(1)
    github.cancel(first.run)
    assert harness.Client(github, github.add_token()).post(f"{harness.ACTIONS}/runs/{first.run_id}/rerun").ok
    assert await site.seconds_until(lambda: not site.sees(first)) <= INTERVAL + 1
    assert site.sees(first.run.jobs[0])


async def test_a_rename_is_no_longer_followed_once_another_repository_takes_the_old_name(site, github, clock):
    start(github)
    await site.start(site.pool(APP))
    github.rename_repository(APP, "acme/engine")
    await site.seconds_until(lambda: site.renames)
    site.connections.configure([site.pool("acme/engine")], frozenset(["gpu-large"]), ())
    await clock.advance(70)
    assert site.renames == [(APP, "acme/engine")]
    github.add_repository(APP)
    await clock.advance(130)
    assert site.renames[1:] == [(APP, APP)]


async def test_jobs_that_only_a_deleted_pools_credential_could_see_go_after_a_grace_period(site, github):
    (job,) = start(github).jobs
    await site.start(site.pool(), site.pool(APP))
    await site.seconds_until(lambda: site.sees(job))
    site.new_token("other")
    site.pools = [site.pool(secretName="other")]
    site.connections.configure(site.pools, frozenset(["gpu-large"]), ())
    github.rename_repository(APP, "elsewhere/app")
    assert await site.seconds_until(lambda: not site.sees(job), 1000, step=20) <= UNREADABLE_GRACE + 80
