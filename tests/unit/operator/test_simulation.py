"""A short run of the simulation, and proof that each of its checks can fail."""

from dataclasses import replace

import pytest

from tests.simulation.checks import Violation
from tests.simulation.run import Run, simulate
from warmforge.model import State
from warmforge.planning import deadlines
from warmforge.planning.actions import Create, DeleteVolume, Remove, Retire
from warmforge.planning.plan import plan


def test_no_rule_is_broken():
    totals = simulate(400, sizes=(3, 30, 200))
    assert [(str(broken), broken.__notes__) for broken in totals.violations] == []
    assert totals.outcomes["done"] + totals.outcomes["cancelled"] == 400
    assert len(totals.fired) >= 12


def test_a_seed_repeats_its_run():
    assert simulate(10, sizes=(10,)) == simulate(10, sizes=(10,))


def never(*kinds):
    return lambda actions, _: [action for action in actions if not isinstance(action, kinds)]


def removes_busy_pods(_, snapshot):
    return [Remove(runner, deadlines.NOT_ASSIGNED) for runner in snapshot.runners if runner.state is State.BUSY]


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
        (never(Retire, DeleteVolume), "nothing is left"),
    ],
)
def test_a_broken_planner_is_caught(spoil, rule):
    def planner(snapshot, histories):
        result = plan(snapshot, histories)
        return replace(result, actions=spoil(result.actions, snapshot))

    with pytest.raises(Violation, match=rule):
        Run(0, 20, planner).play()
