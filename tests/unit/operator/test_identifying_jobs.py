"""Finding out which job a runner has while GitHub's lists lag, on a manual clock."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.direct_github import direct_site
from tests.support.matrix import identify_matrix, start_runners
from tests.support.workflows import workflow


@pytest.fixture
async def site():
    async with direct_site() as site:
        yield site
        assert site.refusals == []


@pytest.mark.parametrize(("jobs", "spread"), [(1, 0), (256, 0), (256, 120)])
@pytest.mark.parametrize("lag", [0, 60])
async def test_each_job_is_identified_before_its_hook_gives_up_with_few_calls(site, jobs, spread, lag):
    site.github.load.at_scale()
    site.github.load.lag = lag
    outcome = await identify_matrix(site, jobs, spread)
    assert outcome.cached == jobs
    assert outcome.longest_wait < lag + (2 if jobs == 1 and not lag else 40)
    assert outcome.calls <= max(2 * jobs, 25 if lag else 5)


async def test_a_queued_job_that_names_the_runner_is_its_job_and_stays_out_of_the_queue(site):
    site.github.load.lag = 60
    run = site.github.start_run("acme/app", workflow(jobs=3))
    await site.start()
    await site.seconds_until(lambda: all(map(site.sees, run.jobs)))
    start_runners(site.github, 3)
    named = next(job for job in run.jobs if job.id % 3 == 0)
    await site.clock.advance(20)
    assert site.sees(named)  # a runner may be named and never take the job, so only its own report settles it
    await site.connection.look_for_job((named.runner_id, named.runner_name), ("acme/app", run.id))
    for _ in range(60):
        assert (site.connection.view.on_runner(named.runner_name).id, site.sees(named)) == (named.id, False)
        await site.clock.advance(1)


async def test_another_runners_job_is_not_taken_for_this_ones(site):
    run = site.github.start_run("acme/app", workflow())
    await site.start()
    start_runners(site.github, 1)
    (job,) = run.jobs
    site.github.load.lag = 60
    await site.connection.look_for_job((job.runner_id + 1, job.runner_name), ("acme/app", run.id))
    assert site.connection.view.on_runner(job.runner_name) is None


async def test_a_webhook_that_names_no_runner_does_not_hide_the_listing_that_it_overtook(site):
    (job,) = site.github.start_run("acme/app", workflow()).jobs
    await site.start()
    await site.clock.advance(1)
    start_runners(site.github, 1)
    site.github.load.seconds_per_request = 1
    looking = asyncio.create_task(
        site.connection.look_for_job((job.runner_id, job.runner_name), ("acme/app", job.run_id))
    )
    await site.clock.advance(0.5)
    site.connection.poller.announce(replace(site.connection.view.queued[job.id], status="in_progress"))
    await site.clock.advance(1)
    await looking
    assert site.connection.view.on_runner(job.runner_name)
