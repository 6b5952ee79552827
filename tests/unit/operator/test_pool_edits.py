"""Which edits of a pool replace which pods, and what a job costs after an edit."""

import pytest

from tests.unit.operator.builders import jobs, only, pending, planned, pool
from tests.unit.operator.memory_operator import memory_operator
from warmforge.planning.actions import Remove, Retire

SPOT = {"name": "spot", "nodeSelector": {"kind": "spot"}, "pricePerHour": 1}
OTHER = {"name": "other", "nodeSelector": {"kind": "other"}}
BEFORE = {"labels": ["gpu"], "resources": {"gpu": 1}, "placements": [SPOT, OTHER]}
NONE, IDLE, BOTH = [], [Retire], [Remove, Retire]


@pytest.mark.parametrize(
    ("edit", "endings"),
    [
        ({"placements": [SPOT | {"pricePerHour": 2, "fallbackAfter": "9m", "spot": True}, OTHER]}, NONE),
        ({"placements": [OTHER | {"nodeSelector": {}}, SPOT, {"name": "new"}]}, NONE),
        ({"maxRunners": 9, "minIdleRunners": 1, "lostJobReruns": 3, "debug": {"hold": "Always"}}, NONE),
        ({"github": {"pollInterval": "1m", "secretName": "rotated", "repositories": ["app"]}}, NONE),
        ({"cache": {"volume": {"maxCount": 3}}, "trust": {"tags": ["v*"]}, "budget": {"costPerMonth": 9}}, NONE),
        ({"defaultLabels": True}, NONE),
        ({"labels": ["gpu", "more"]}, IDLE),
        ({"defaultLabels": False}, IDLE),
        ({"github": {"runnerGroup": "other"}}, IDLE),
        ({"gpuCheck": {"minDriverVersion": "570"}}, IDLE),
        ({"placements": [SPOT | {"nodeSelector": {}}, OTHER]}, BOTH),
        ({"placements": [SPOT | {"tolerations": [{"key": "spot"}]}, OTHER]}, BOTH),
        ({"placements": [OTHER]}, BOTH),
        ({"placements": []}, BOTH),
        ({"image": "other"}, BOTH),
        ({"resources": {"gpu": 2}}, BOTH),
        ({"env": [{"name": "A"}]}, BOTH),
        ({"gpuCheck": {"enabled": False}}, BOTH),
        ({"trust": {"allowForks": False}}, BOTH),
    ],
)
async def test_an_edit_replaces_only_the_pods_that_it_would_have_changed(edit, endings):
    async with memory_operator() as operator:
        operator.set_pool(**BEFORE)
        operator.queued = jobs(3)
        await operator.run(1)
        _, idle, busy = operator.pods()
        operator.register(idle)
        operator.start_job(busy)
        operator.set_pool(**BEFORE | edit)
        snapshot = operator.snapshot()
        result = planned(*snapshot.pools, runners=snapshot.runners, queued=jobs(3))
        assert [type(action) for action in only(Remove | Retire, result)] == endings


def test_a_pod_of_an_earlier_release_is_outdated_because_it_does_not_say_what_its_placement_was():
    result = planned(pool(), runners=[pending(placement_revision="")], queued=jobs(1))
    assert [action.cause.reason for action in only(Remove, result)] == ["SpecChanged"]


@pytest.mark.parametrize("price", [2, None])
async def test_a_new_price_reaches_the_pods_that_have_no_job(price):
    async with memory_operator() as operator:
        operator.set_pool(**BEFORE)
        operator.queued = jobs(3)
        await operator.run(1)
        pods = _, idle, busy = operator.pods()
        operator.register(idle)
        operator.start_job(busy)
        operator.set_pool(**BEFORE | {"placements": [SPOT | {"pricePerHour": price}, OTHER]})
        await operator.run(1)
        assert [operator.store.pods.get(name).price_per_hour for name in pods] == [price, price, 1]
