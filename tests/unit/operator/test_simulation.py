"""A short run of the simulation, and proof that each of its checks can fail."""

from dataclasses import replace

import pytest

from tests.simulation.checks import Violation
from tests.simulation.faults import Fault
from tests.simulation.run import Run, simulate
from warmforge.api import names
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.model import State
from warmforge.planning import deadlines
from warmforge.planning.actions import AdmittedJobs, Create, DeleteVolume, Remove, Retire
from warmforge.planning.plan import plan
from warmforge.policy.gpus import Healthy


def test_no_rule_is_broken():
    totals = simulate(400, sizes=(3, 30, 200))
    assert [(str(broken), broken.__notes__) for broken in totals.violations] == []
    assert totals.outcomes["done"] + totals.outcomes["cancelled"] + totals.outcomes["too long"] == 400
    assert len(totals.fired) >= 12
    assert {Fault.BAD_GPU, Fault.BUDGET_SPENT, Fault.REPOSITORY_LIMIT, Fault.LONG_JOB, Fault.HOLD} <= set(totals.fired)


def test_a_seed_repeats_its_run():
    assert simulate(10, sizes=(10,)) == simulate(10, sizes=(10,))


def never(*kinds):
    return lambda actions, _: [action for action in actions if not isinstance(action, kinds)]


def removes_busy_pods(_, snapshot):
    return [Remove(runner, deadlines.NOT_ASSIGNED) for runner in snapshot.runners if runner.state is State.BUSY]


def removes_held_pods(actions, snapshot):
    return [Remove(runner, deadlines.NOT_ASSIGNED) for runner in snapshot.runners if runner.held_until] or actions


def shares_a_volume(actions, snapshot):
    first = next(iter(snapshot.volumes), None)
    return [
        replace(action, volume=first or action.volume) if isinstance(action, Create) else action for action in actions
    ]


@pytest.mark.parametrize(
    ("spoil", "rule"),
    [
        (never(Create), "every job runs"),
        (lambda actions, seen: removes_busy_pods(actions, seen) or actions, "no busy runner is removed"),
        (lambda actions, seen: [Create(seen.pools[0].name, None)] * 40, "no pool exceeds its maximum"),
        (shares_a_volume, "no volume has two pods"),
        (removes_held_pods, "no hold is cut short"),
        (never(Retire, DeleteVolume), "nothing is left"),
    ],
)
def test_a_broken_planner_is_caught(spoil, rule):
    def planner(snapshot, histories):
        result = plan(snapshot, histories)
        return replace(result, actions=spoil(result.actions, snapshot))

    with pytest.raises(Violation, match=rule):
        play_until_broken(planner=planner)


def play_until_broken(**broken):
    for seed in range(30):
        Run(seed, 20, **broken).play()


def test_a_planner_that_ignores_usage_is_caught():
    with pytest.raises(Violation, match="no pod starts over budget"):
        play_until_broken(planner=lambda snapshot, histories: plan(replace(snapshot, usage={}), histories))


def test_a_planner_that_ignores_limits_per_repository_is_caught():
    def without_limit(pool):
        budget = pool.spec.budget.model_copy(update={"per_repository": None})
        return replace(pool, spec=pool.spec.model_copy(update={"budget": budget}))

    def planner(snapshot, histories):
        result = plan(replace(snapshot, pools=[without_limit(pool) for pool in snapshot.pools]), histories)
        return replace(result, admission=AdmittedJobs(barred=plan(snapshot, histories).admission.barred))

    with pytest.raises(Violation, match="no runner is reserved for a repository at its limit"):
        play_until_broken(planner=planner)


class PassesEveryGpu(Lifecycle):
    def check_gpus(self, pod, spec, probe):
        return Healthy("")


class ForgetsBadNodes(Lifecycle):
    def check_gpus(self, pod, spec, probe):
        return super().check_gpus(replace(pod, runner=replace(pod.runner, node=None)), spec, probe)


class HoldsPassedJobs(Lifecycle):
    def start_hold(self, pod, spec, conclusion):
        return super().start_hold(pod, spec, "failure")


class DoesNotStoreHolds(Lifecycle):
    def start_hold(self, pod, spec, conclusion):
        hold = super().start_hold(pod, spec, conclusion)
        return hold and replace(hold, patch={})


class NeverBecomesBusy(Lifecycle):
    def job_reported(self, pod, report):
        patch = super().job_reported(pod, report)
        del patch["metadata"]["labels"][names.STATE]
        return patch


class LeavesRunnersRegistered(Lifecycle):
    def take_leftover_runner(self, pod, *, finished_job):
        return None


class IgnoresConnections(Lifecycle):
    def heartbeat(self, pod, beat):
        return super().heartbeat(pod, beat.model_copy(update={"connection": None}))


class NeverRetires(Lifecycle):
    def runner_to_retire(self, pod):
        return None


@pytest.mark.parametrize(
    ("lifecycle", "rule"),
    [
        (PassesEveryGpu, "no job runs on a bad GPU"),
        (ForgetsBadNodes, "new pods avoid a node that failed the GPU check"),
        (HoldsPassedJobs, "a hold lasts as long as the pool asks"),
        (DoesNotStoreHolds, "a hold lasts as long as the pool asks"),
        (NeverBecomesBusy, "no job outlasts maxJobDuration"),
        (LeavesRunnersRegistered, "nothing is left"),
        (IgnoresConnections, "a runner that cannot connect is a failure"),
        (NeverRetires, "nothing is left"),
    ],
)
def test_a_broken_transition_is_caught(lifecycle, rule):
    with pytest.raises(Violation, match=rule):
        play_until_broken(lifecycle=lifecycle)
