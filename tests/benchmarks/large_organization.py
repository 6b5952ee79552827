"""How soon jobs get and lose their pods in an organization of PyTorch's size, and what that costs on GitHub."""

import asyncio
import bisect
import re
import statistics
import time
from collections import defaultdict
from itertools import accumulate

from tests.benchmarks.bench import InvalidRun
from tests.benchmarks.operator_site import SECRET, Site, start_cluster
from tests.benchmarks.rows import Row, Target
from tests.support.direct_github import direct_site
from tests.support.large_organization import (
    CANCELLED,
    LABELS,
    LATER_JOB,
    NEW_RUN,
    OTHER_EVENT,
    PUSH,
    LargeOrganization,
    p95,
)
from tests.support.matrix import identify_matrix
from warmforge.telemetry import logs

POLL_INTERVAL = 10
WAITS = {
    NEW_RUN: ("A new run's job", 20),
    LATER_JOB: ("A job that an older run queues later", 60),
    PUSH: ("A job of a push to a quiet repository", 60),
    OTHER_EVENT: ("A job of another event in a quiet repository", None),
    CANCELLED: ("A cancelled job, until its pod has gone", 60),
}


def pool_of(pod_name):
    return pod_name.rsplit("-", 2)[0]


def wait_row(name, samples, target, figure=p95):
    if len(samples) < 2:
        raise InvalidRun(f"Too few samples for: {name}")
    note = f"{len(samples)} jobs, median {statistics.median(samples):.1f} s, longest {max(samples):.1f} s"
    bound = target and Target("figure", "at most", target)
    return Row(name, "s", figure(samples), POLL_INTERVAL, "pollInterval", bound, note)


def wait_rows(organization, kinds, suffix):
    for kind in kinds:
        name, target = WAITS[kind]
        samples = organization.seconds[kind]
        median = statistics.median(samples or [0])
        # A job that still waits counts with its wait so far, if that is already among the longer ones.
        late = [seconds for seconds in organization.still_waiting(kind) if seconds > median]
        yield wait_row(f"{name}, {suffix}", samples + late, target)


def limit_rows(github, suffix):
    requests = github.requests
    if refused := [request for request in requests if request.status in (403, 429)]:
        raise InvalidRun(f"GitHub refused {len(refused)} requests for their rate.")
    routes = defaultdict(list)
    for request in requests:
        routes[re.sub(r"^/repos/[^/]+/[^/]+|\d+", "", request.path)].append(request)
    under = Target("ratio", "at most", 0.99)
    points = max(busiest(each, 60, lambda _: 1) for each in routes.values())
    yield Row(f"Busiest minute of a route, {suffix}", "points", points, 900, "the limit", under)
    seconds = busiest(requests, 60, lambda request: request.seconds)
    yield Row(f"Busiest minute of GitHub's time, {suffix}", "s", seconds, 90, "the limit", under)


def busiest(requests, period, weigh):
    times, sums = [request.time for request in requests], [0, *accumulate(map(weigh, requests))]
    return max(sums[bisect.bisect_left(times, at + period)] - sums[index] for index, at in enumerate(times))


def in_real_time(bench):
    """The operator's process and a real API server. No scheduler takes the pods."""
    (repositories, runs), (warm_up, seconds) = bench.size(((2000, 1000), (120, 420)), ((200, 100), (20, 60)))
    site = bench.cleanup.enter_context(Site(bench, start_cluster(bench), limits=True))
    github = site.github
    organization = LargeOrganization(github, time.time, repositories, runs)
    organization.other_events = False
    for label in LABELS:
        site.add_pool(label, wait=False)

    def play(seconds, until=lambda: False):
        deadline = time.time() + seconds
        while time.time() < deadline and not until():
            if site.operator.process.poll() is not None:
                raise InvalidRun("The operator has stopped. On an overloaded machine it can lose its Lease.")
            organization.step(set(map(pool_of, site.pod_names())))
            time.sleep(0.25)

    def cancel_some(count):
        """Returns the seconds until each pod had gone."""
        chosen = [ours for ours in organization.ours if ours.has_pod and ours.cancelled_at is None][-count:]
        began, waits = time.time(), {}
        for ours in chosen:
            organization.cancel(ours)

        def all_gone():
            waits.update({ours.label: time.time() - began for ours in chosen if ours not in organization.ours} | waits)
            return len(waits) == len(chosen)

        play(300, all_gone)
        return [waits.get(ours.label, 300) for ours in chosen]

    def restart_and_cancel_some(count):
        before = site.pod_names()
        site.restart_operator()
        waits = cancel_some(count)
        needed = {ours.label for ours in organization.ours if ours.has_pod and ours.cancelled_at is None}
        if lost := {name for name in before if pool_of(name) in needed}.difference(site.pod_names()):
            raise InvalidRun(f"After the restart, {len(lost)} pods of queued jobs were removed.")
        return waits

    play(warm_up)
    organization.measures_from = time.time()
    play(seconds)
    yield from wait_rows(organization, (NEW_RUN, LATER_JOB, PUSH, CANCELLED), "95th percentile")
    yield wait_row("A cancelled job just after a restart, longest", restart_and_cancel_some(5), 60, max)
    github.add_webhook(site.operator.webhook_url, SECRET)
    play(30)
    yield wait_row("A cancelled job with a webhook, longest", cancel_some(5), 5, max)
    play(30)
    yield wait_row("The same just after a restart, longest", restart_and_cancel_some(5), 5, max)
    yield from limit_rows(github, "with two restarts")


def over_hours(bench):
    """On a manual clock, and only until the operator's view has the job. The token changes as an App's would."""
    logs.configure("error")
    (repositories, runs), seconds = bench.size(((2000, 1000), 3 * 3600), ((200, 100), 900))

    async def play():
        async with direct_site() as site:
            organization = LargeOrganization(site.github, site.clock, repositories, runs)
            organization.measures_from = site.clock() + 120
            for second in range(seconds):
                if second % 3000 == 0:
                    site.new_token(user="app")
                if second == 0:
                    await site.start(labels=LABELS)
                organization.step({label for job in site.connections.queued() for label in job.labels})
                await site.clock.advance(1)
            return organization

    organization, suffix = asyncio.run(play()), f"over {seconds / 3600:g} hours"
    yield from wait_rows(organization, WAITS, f"95th percentile {suffix}")
    yield from limit_rows(organization.github, suffix)
    requests = organization.github.requests
    hours = defaultdict(int)
    for request in requests:
        hours[(request.time - requests[0].time) // 3600] += request.status != 304
    yield Row("Busiest hour", "requests", max(hours.values()), 12_500, "the limit", Target("ratio", "at most", 0.99))


def lagging_matrix(bench):
    """On a manual clock. The pods start at once, or as fast as runners may register."""
    jobs = bench.size(256, 20)

    async def play(spread):
        async with direct_site() as site:
            site.github.load.at_scale()
            site.github.load.lag = 60
            outcome = await identify_matrix(site, jobs, spread)
            if site.refusals:
                raise InvalidRun(f"GitHub refused {len(site.refusals)} requests for their rate.")
            return outcome

    for spread in (0, 100):
        outcome, name = asyncio.run(play(spread)), f"{jobs} jobs that start within {spread} s"
        yield Row(
            f"{name}: calls to identify each",
            "calls",
            outcome.calls / jobs,
            1,
            "one each",
            Target("figure", "at most", 2),
        )
        yield Row(f"{name}: with their cache", "jobs", outcome.cached, jobs, "all", Target("ratio", "at least", 1))
        yield Row(f"{name}: longest wait", "s", outcome.longest_wait, 120, "the hook's", Target("ratio", "at most", 1))
