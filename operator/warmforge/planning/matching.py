"""Divides the queued jobs among the pools. GitHub picks the runner for a job, so the result is a count per pool."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from warmforge.api.values import amount
from warmforge.model import Job, Pool


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many queued jobs a pool can take."""

    soon: int  # with pods that exist, or that are likely to start
    eventually: int  # also with pods that a failure or a lack of nodes may delay
    underway: int = 0  # the part of `soon` for which the pool already has a pod
    failed_lately: bool = False  # the pool's pods recently failed, or got no node


def serves(pool: Pool, job: Job) -> bool:
    github = pool.spec.github
    return (
        job.api_url == github.target.api_url
        and github.target.covers(job.repository)
        and (not github.only_repositories or job.repository in github.only_repositories)
        and job.labels <= {label.lower() for label in pool.spec.runner_labels(pool.name)}
        # A bare `runs-on: self-hosted` must not start a GPU.
        and not job.labels.isdisjoint(label.lower() for label in pool.spec.own_labels(pool.name))
    )


def smallest_first(pools: Iterable[Pool]) -> list[Pool]:
    def size(pool: Pool) -> tuple[int, float, float, int, str]:
        resources = pool.spec.resources
        return resources.gpu, amount(resources.cpu), amount(resources.memory), len(pool.spec.labels), pool.name

    return sorted(pools, key=size)


def candidates_by_job(jobs: Iterable[Job], pools: Sequence[Pool]) -> Iterator[tuple[Job, tuple[str, ...]]]:
    """Each job with the pools that serve it, smallest first. Jobs with equal repository and labels share one lookup."""
    known: dict[tuple[str, str, frozenset[str]], tuple[str, ...]] = {}
    for job in jobs:
        kind = job.api_url, job.repository, job.labels
        if kind not in known:
            serving = [pool for pool in pools if serves(pool, job)]
            known[kind] = tuple(pool.name for pool in (smallest_first(serving) if len(serving) > 1 else serving))
        yield job, known[kind]


def oldest_by_pool(jobs: Iterable[Job], pools: Sequence[Pool]) -> dict[str, float]:
    """For each pool, when the oldest job was queued that has this pool as its first choice."""
    oldest: dict[str, float] = {}
    for job, names in candidates_by_job(jobs, pools):
        if names:
            oldest[names[0]] = min(job.created_at, oldest.get(names[0], job.created_at))
    return oldest


def assign(
    jobs: Sequence[Job],
    pools: Sequence[Pool],
    capacity: Mapping[str, Capacity],
    pools_to_try: Mapping[int, tuple[str, ...]] | None = None,
) -> Counter[str]:
    """Counts each job for the smallest matching pool that can take it soon.

    If no pool can, the job counts for the smallest pool that can take it eventually, or else for the smallest that
    matches. `pools_to_try` replaces the matching pools of some jobs.
    """
    instead = pools_to_try or {}
    wishes = Counter(instead.get(job.id, names) for job, names in candidates_by_job(jobs, pools) if names)

    demand = Counter[str]()
    # Jobs with the fewest choices go first, so that a flexible job does not take the only slot they could use.
    for candidates in sorted(wishes, key=lambda names: (len(names), names)):
        left = wishes[candidates]
        # If one of these pools failed lately, pods that already exist get the jobs first. Otherwise that pool would
        # take a job back from another pool's pod that is still waiting for its node or image.
        failed_lately = any(capacity[name].failed_lately for name in candidates)
        limits = [(name, capacity[name].underway) for name in candidates if failed_lately]
        limits += [(name, capacity[name].soon) for name in candidates]
        limits += [(name, capacity[name].eventually) for name in candidates]
        for name, limit in limits:
            taken = max(0, min(left, limit - demand[name]))
            demand[name] += taken
            left -= taken
        demand[candidates[0]] += left
    return demand
