"""How much of GitHub's rate limits the operator uses."""

import asyncio
from functools import partial

from sandbox.github import StandInGitHub
from tests.benchmarks.large_organization import limit_rows
from tests.benchmarks.operator_site import SECRET, start_cluster
from tests.benchmarks.rows import Row, Target
from tests.support.direct_github import direct_site
from tests.support.namespace import Namespace
from tests.support.rig import Clock, Rig
from tests.support.workflows import workflow
from warmforge.telemetry import logs

HOURLY_QUOTA = 5000
HALF = Target("ratio", "at most", 0.5)


def calls_per_job(bench):
    """Every job is a run of its own, so that none shares a look-up. Polling goes on beside the webhooks."""
    logs.configure("warning")
    namespace = Namespace(start_cluster(bench))
    bench.cleanup.callback(namespace.close)
    github = bench.cleanup.enter_context(StandInGitHub())
    github.add_repository("acme/app")
    namespace.set_secret(github_token=github.add_token(), webhook_secret=SECRET)
    rig = Rig(namespace, github, Clock())
    bench.cleanup.callback(rig.close)
    rig.start()
    rig.add_node()
    rig.add_pool(github={"pollInterval": "10s"})
    namespace.await_condition("Ready", "Ready")
    github.add_webhook(rig.webhook_url, SECRET)
    jobs = bench.size(60, 3)
    for _ in range(jobs):
        github.start_run("acme/app", workflow())
        pod = rig.busy_pod()
        pod.finish()
        namespace.await_record(pod.name)
    calls = len(github.requests) / jobs
    yield Row(
        "GitHub calls per job, with webhooks", "calls", calls, 1, "registration alone", Target("figure", "at most", 4)
    )


def quiet_repositories(bench):
    """An hour on a manual clock, with no webhooks. Each repository has many recent runs, which is the costly case."""
    logs.configure("error")
    count, seconds = bench.size((200, 3600), (10, 300))

    async def play():
        async with direct_site() as site:
            github, delays = site.github, []
            names = [github.add_repository(f"acme/library-{number}").full_name for number in range(count)]
            for name in names * 35:
                github.start_run(name, workflow(runs_on="ubuntu-latest"))
            github.load.at_scale()
            await site.start()
            while site.clock.monotonic() < seconds:
                (job,) = github.start_run(names[len(delays) % count], workflow(), event="schedule").jobs
                delays.append(await site.seconds_until(partial(site.sees, job)))
                github.cancel(job.run)
            return github, delays

    github, delays = asyncio.run(play())
    yield from limit_rows(github, f"{count} repositories")
    paid = sum(request.status != 304 for request in github.requests)
    note = f"{len(delays)} scheduled jobs were found after {min(delays):.0f} to {max(delays):.0f} s"
    yield Row(f"First hour, {count} repositories", "requests", paid, HOURLY_QUOTA, "the limit", HALF, note)
