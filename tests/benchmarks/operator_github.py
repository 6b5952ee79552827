"""How much of GitHub's rate limits the operator uses."""

import bisect
import re
import time
from collections import defaultdict

from sandbox.github import StandInGitHub
from tests.benchmarks.bench import InvalidRun
from tests.benchmarks.operator_site import SECRET, Site, start_cluster
from tests.benchmarks.rows import Row, Target
from tests.support.namespace import Namespace
from tests.support.rig import Clock, Rig
from tests.support.workflows import workflow
from warmforge.telemetry import logs

HOURLY_QUOTA, POINTS_PER_MINUTE = 5000, 900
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
    """No webhooks, and each repository has more than a page of finished runs, which is the costly case."""
    count, seconds = bench.size((200, 180), (10, 20))
    site = bench.cleanup.enter_context(Site(bench, start_cluster(bench), limits=True))
    github, hosted = site.github, workflow(runs_on="ubuntu-latest")
    names = [f"acme/library-{number}" for number in range(count)]
    for name in names:
        github.add_repository(name)
        for _ in range(101):
            github.start_run(name, hosted)
    site.add_pool(maxRunners=0)
    began, delays = time.time(), []
    while time.time() - began < seconds:
        github.start_run(names[-1 - len(delays) % count], workflow())
        queued_at = time.time()
        site.namespace.await_status(queuedJobs=len(delays) + 1, timeout=300)
        delays.append(time.time() - queued_at)
    requests, ended = github.requests, time.time()
    if refused := [request for request in requests if request.status in (403, 429)]:
        raise InvalidRun(f"GitHub refused {len(refused)} requests for their rate.")

    moments = defaultdict(list)
    for request in requests:
        moments[re.sub(r"^/repos/[^/]+/[^/]+|\d+", "", request.path)].append(request.time)
    busiest = max(bisect.bisect(times, at + 60) - index for times in moments.values() for index, at in enumerate(times))
    note = f"{len(delays)} jobs were found after {min(delays):.0f} to {max(delays):.0f} s"
    yield Row(
        f"Polling {count} repositories, busiest minute", "points", busiest, POINTS_PER_MINUTE, "the limit", HALF, note
    )
    paid = [request.time for request in requests if request.status != 304]
    half = (ended - began) / 2
    first_hour = len(paid) + sum(at > ended - half for at in paid) * (3600 - 2 * half) / half
    yield Row(
        f"Polling {count} repositories, first hour, projected", "requests", first_hour, HOURLY_QUOTA, "the limit", HALF
    )
