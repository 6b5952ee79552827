"""Fair sharing: which repository gets a full pool's next runner."""

from collections import Counter
from collections.abc import Collection, Mapping

from warmforge.model import Pool, Runner
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.deadlines import has_job, repository_of
from warmforge.planning.matching import candidates_by_job
from warmforge.planning.snapshot import Snapshot


def repositories_by_priority(
    pool: Pool,
    snapshot: Snapshot,
    admission: AdmittedJobs,
    runners: Collection[Runner],
    registering: Collection[str],
    last_served: Mapping[str, float],
) -> list[str] | None:
    """The repositories that need the pool's next runner, starting with the one that has the fewest runners.

    Returns None if the runner need not be reserved for any repository. `runners` are the current runners of all pools.
    `registering` has one repository for each reserved runner that is registering right now.
    """
    taken = {runner.job_id for runner in runners} | snapshot.set_aside | admission.held_back.keys()
    waiting: dict[str, list[float]] = {}
    for job, candidates in candidates_by_job(snapshot.queued, snapshot.pools):
        if job.id not in taken and pool.name in admission.pools.get(job.id, candidates):
            waiting.setdefault(job.repository, []).append(job.created_at)
    live = [runner for runner in runners if runner.ended_at is None]
    busy = Counter(repository_of(r, snapshot) for r in live if r.pool == pool.name and has_job(r, snapshot))
    is_full = sum(map(len, waiting.values())) + busy.total() > pool.spec.max_runners
    if pool.name not in admission.barred and not (is_full and len(waiting) > 1):
        return None
    promised = Counter([*registering, *(r.reserved_for for r in live if r.reserved_for and not has_job(r, snapshot))])
    return sorted(
        (name for name, jobs in waiting.items() if len(jobs) > promised[name]),
        key=lambda name: (busy[name] + promised[name], last_served.get(name, 0), min(waiting[name])),
    )
