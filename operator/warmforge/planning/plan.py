"""The planner: from a snapshot to actions and reasons. It changes nothing that it is given."""

from collections import defaultdict
from collections.abc import Mapping

from warmforge.model import Runner, Volume
from warmforge.planning import budgets, deadlines, matching
from warmforge.planning.actions import Plan
from warmforge.planning.history import History
from warmforge.planning.pool import Demand, PoolPlanner
from warmforge.planning.snapshot import Snapshot


def plan(snapshot: Snapshot, histories: Mapping[str, History]) -> Plan:
    runners: defaultdict[str, list[Runner]] = defaultdict(list)
    volumes: defaultdict[str, list[Volume]] = defaultdict(list)
    for runner in snapshot.runners:
        runners[runner.pool].append(runner)
    for volume in snapshot.volumes:
        volumes[volume.pool].append(volume)
    planners = {
        pool.name: PoolPlanner(
            pool, runners.pop(pool.name, []), volumes[pool.name], histories.get(pool.name, History()), snapshot
        )
        for pool in snapshot.pools
    }

    # GitHub's lists lag, and can show a job as queued that one of our pods is known to have.
    taken = {runner.job_id for runner in snapshot.runners if runner.job_id}
    queued = [job for job in snapshot.queued if job.id not in taken and job.id not in snapshot.set_aside]
    room = {name: planner.room() for name, planner in planners.items()}
    admission = budgets.admit(queued, snapshot, room)
    queued = [job for job in queued if job.id not in admission.held_back] if admission.held_back else queued
    pools_to_try = {**snapshot.pools_to_try, **admission.pools}
    demand = matching.assign(queued, snapshot.pools, room, pools_to_try)
    repeated = [job for job in queued if job.run_attempt > 1 and job.run_id in snapshot.runs_with_losses]
    reruns = matching.assign(repeated, snapshot.pools, room, pools_to_try)
    set_aside = matching.assign([job for job in snapshot.queued if job.id in snapshot.set_aside], snapshot.pools, room)

    result = Plan(admission=admission)
    for pool in snapshot.pools:
        name, target = pool.name, pool.spec.github.target
        starting = sum(planners[other.name].starting for other in snapshot.pools if other.spec.github.target == target)
        may_start = None if pool.may_register is None else max(0, pool.may_register - starting)
        wanted = Demand(demand[name], reruns[name], set_aside[name], admission.counts[name], admission.barred.get(name))
        result.reports[name] = planners[name].meet(wanted, may_start)
        result.actions += planners[name].actions
    for orphans in runners.values():
        result.actions += filter(None, (deadlines.without_pool(runner, snapshot) for runner in orphans))
    return result
