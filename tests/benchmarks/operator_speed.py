"""How fast the operator turns jobs into pods, how it scales, and how soon a standby takes over."""

import statistics
import time

from tests.benchmarks.operator_site import Site, start_cluster
from tests.benchmarks.rows import Rounds, Row, Target
from warmforge.cluster import lease
from warmforge.controller.state.watches import RELIST_INTERVAL

WITHIN_THREE_TIMES = Target("ratio", "at most", 3)


def ready_site(bench, cluster, max_runners):
    site = Site(bench, cluster)
    try:
        site.add_pool(maxRunners=max_runners)
        site.hold_back_webhooks()
    except BaseException:
        site.close()
        raise
    return site


def one_webhook(bench):
    with ready_site(bench, start_cluster(bench), 1000) as site:
        contenders = {
            "operator": lambda: 1000 * site.seconds_until_pods(site.queue(1), 1),
            "bare request": lambda: 1000 * site.seconds_until_pods(site.copies_of_a_pod(1), 1),
        }
        rounds = Rounds(bench.size(61, 5), contenders)
    yield rounds.row("Webhook to pod created", "ms", "operator", "bare request", WITHIN_THREE_TIMES)


def burst(bench):
    cluster, count = start_cluster(bench), bench.size(1000, 50)
    ours, bare = [], []
    for _ in range(3):
        with ready_site(bench, cluster, count) as site:
            ours.append(site.seconds_until_pods(site.queue(count), count))
            copies = site.copies_of_a_pod(count)
            site.operator.kill()
            bare.append(site.seconds_until_pods(copies, count))
    figures = statistics.median(ours), statistics.median(bare)
    yield Row(f"{count:,} jobs to as many pods", "s", *figures, "bare requests", Target("ratio", "at most", 1.75))


def await_periodic_work(site, jobs):
    """The peak must include a poll of every job and a full list of every pod, which come once a minute."""
    site.github.faults.clear()
    earlier, began = len(site.github.requests), time.monotonic()

    def done():
        pages = sum(request.path.endswith("/jobs") for request in site.github.requests[earlier:])
        return pages >= jobs // 100 and time.monotonic() - began > RELIST_INTERVAL + 5

    site.namespace.until("a minute's work", done, 300)


def scale(bench):
    cluster, sizes = start_cluster(bench), bench.size((1000, 10_000), (50, 500))
    per_job = {}
    for jobs in sizes:
        with ready_site(bench, cluster, jobs // 5) as site:
            at_rest = site.operator.peak_megabytes()
            per_job[jobs] = 1000 * site.seconds_until_pods(site.queue(jobs), jobs // 5) / jobs
            if jobs == sizes[1]:
                await_periodic_work(site, jobs)
            site.namespace.await_status(queuedJobs=jobs, startingRunners=jobs // 5)
            peak = site.operator.peak_megabytes()
    few, many = sizes
    name = f"Operator's peak memory, {many // 5:,} pods and {many:,} queued jobs"
    yield Row(name, "MB", peak, at_rest, "at rest", Target("figure", "at most", 250))
    name = f"Time per job at {many:,} jobs"
    yield Row(name, "ms", per_job[many], per_job[few], f"at {few:,}", Target("ratio", "at most", 1.5))


def takeover(bench):
    with Site(bench, start_cluster(bench)) as site:
        standby = site.start_operator()
        site.namespace.until("the standby", lambda: standby.listens(standby.port), 60)
        renewed = site.namespace.get("leases", lease.NAME)["spec"]["renewTime"]
        # The worst case is a kill just after a renewal.
        site.namespace.until(
            "a renewal", lambda: site.namespace.get("leases", lease.NAME)["spec"]["renewTime"] != renewed
        )
        site.operator.kill()
        began = time.monotonic()
        site.namespace.until("the takeover", lambda: standby.listens(standby.agent_port), 60)
        took = time.monotonic() - began
    yield Row("Standby active after kill -9", "s", took, lease.DURATION, "the Lease", Target("figure", "at most", 20))
