"""Which pools and jobs a budget holds back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from warmforge.api.reasons import Cause, Reason
from warmforge.api.usage import Totals, next_month
from warmforge.api.values import timestamp
from warmforge.model import Job, Pool
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.deadlines import has_job, is_claiming, repository_of
from warmforge.planning.matching import Capacity, candidates_by_job
from warmforge.planning.snapshot import Snapshot
from warmforge.policy.spending import overrun


def pool_overrun(pool: Pool, snapshot: Snapshot) -> Cause | None:
    budget = pool.spec.budget
    if budget.gpu_hours_per_month is None and budget.cost_per_month is None:
        return None
    spent = overrun(budget, sum(snapshot.usage.get(pool.name, {}).values(), Totals()))
    return _spent(f"Pool {pool.name}", spent, "budget", snapshot.now) if spent else None


def admit(queued: Sequence[Job], snapshot: Snapshot, capacity: Mapping[str, Capacity]) -> AdmittedJobs:
    """Applies `budget.perRepository`, to the oldest jobs first."""
    admission = AdmittedJobs()
    limits = {pool.name: limit for pool in snapshot.pools if (limit := pool.spec.budget.per_repository)}
    if not limits:
        return admission
    running = (
        r for r in snapshot.runners if r.ended_at is None and has_job(r, snapshot) and not is_claiming(r, snapshot)
    )
    taken = Counter((runner.pool, repository_of(runner, snapshot)) for runner in running)
    charged = Counter[str]()

    @cache
    def allowance(pool: str, repository: str) -> tuple[float, Cause | None]:
        """The most runners that the repository may have on the pool, and the limit that sets this number."""
        limit = limits.get(pool)
        if limit and (spent := overrun(limit, snapshot.usage.get(pool, {}).get(repository, Totals()))):
            return 0, _spent(f"On pool {pool}, {repository}", spent, "budget.perRepository", snapshot.now)
        if limit and limit.max_runners is not None:
            message = f"{repository} may have {limit.max_runners} of pool {pool}'s runners at once."
            fix = "Raise budget.perRepository.maxRunners to run more."
            return limit.max_runners, Cause(Reason.REPOSITORY_LIMIT, f"{message} {fix}")
        return float("inf"), None

    for job, candidates in candidates_by_job(sorted(queued, key=lambda job: (job.created_at, job.id)), snapshot.pools):
        allowed, wished = [], snapshot.pools_to_try.get(job.id, candidates)
        for pool in wished:
            most, cause = allowance(pool, job.repository)
            if cause and taken[pool, job.repository] >= most:
                admission.barred[pool] = cause
            else:
                allowed.append(pool)
        if allowed:
            # The job counts against the limit of one pool. It may move only to pools that have no such limit.
            chosen = _pool_to_charge(allowed, charged, capacity)
            admission.pools[job.id] = tuple(pool for pool in allowed if pool == chosen or pool not in limits)
            taken[chosen, job.repository] += 1
            charged[chosen] += 1
        elif wished:
            admission.held_back[job.id] = admission.barred[wished[0]]
            admission.counts[wished[0]] += 1
    return admission


def _pool_to_charge(allowed: Sequence[str], charged: Counter[str], capacity: Mapping[str, Capacity]) -> str:
    """Prefers pools in the same order as `matching.assign`, so that the job stays with a pod that is on its way."""
    failed_lately = any(capacity[pool].failed_lately for pool in allowed)

    def has_room(pool: str) -> tuple[bool, bool, bool]:
        room, jobs = capacity[pool], charged[pool]
        return failed_lately and jobs < room.underway, jobs < room.soon, jobs < room.eventually

    return max(allowed, key=has_room)


def _spent(who: str, spent: tuple[str, str], parent: str, now: float) -> Cause:
    renewal = timestamp(next_month(now))[:10]
    message = f"{who} has spent this month's {spent[0]}, so no pod starts before {renewal} (UTC)."
    return Cause(Reason.BUDGET_SPENT, f"{message} Raise {parent}.{spent[1]} to start pods sooner.")
