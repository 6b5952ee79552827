"""Which of the things that polling reads goes next."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.operator.builders import seeded
from warmforge.queue.lanes import AT_ONCE, Lane, Lanes


def anything(_):
    return True


@pytest.mark.parametrize(
    ("lane", "members", "interval"),
    [
        (Lane(1), 1000, 10),
        (Lane(1, spacing=0.3), 1, 10),
        (Lane(1, spacing=0.3), 200, 60),
        (Lane(1, spacing=2, longest=3), 200, 30),
        (Lane(1, spacing=2, shortest=60), 200, 600),
    ],
)
def test_a_member_is_due_one_interval_after_its_last_read(lane, members, interval):
    lanes = Lanes([lane], poll_interval=10)
    for member in range(members):
        lanes.put(member, lane, since=0, now=0)
    assert (lanes.take(interval - 0.1, True, anything), lanes.overdue(lane, interval + 7)) == (None, 7)
    assert lanes.take(interval, True, anything) == (lane, 0)


@seeded
@given(st.lists(st.tuples(st.integers(1, 10), st.integers(1, 50), st.integers(1, 5)), min_size=2, max_size=5))
def test_overloaded_lanes_share_the_cost_by_weight_whatever_their_sizes(settings):
    costs = {Lane(weight): cost for weight, _, cost in settings}
    lanes, spent = Lanes(costs, poll_interval=10), Counter()
    for lane, (_, size, _) in zip(costs, settings, strict=True):
        for number in range(size):
            lanes.put((lane, number), lane, AT_ONCE, now=0)
    for _ in range(300):
        lane, member = lanes.take(0, True, anything)
        lanes.charge(lane, costs[lane])
        lanes.put(member, lane, AT_ONCE, now=0)
        spent[lane] += costs[lane] / lane.weight
    assert max(spent.values()) - min(spent[lane] for lane in costs) <= 5.001


def test_a_background_lane_waits_for_spare_requests_but_not_for_ever():
    lane = Lane(1, background=10)
    lanes = Lanes([lane], poll_interval=10)
    for member in range(100):
        lanes.put(member, lane, AT_ONCE, now=0, rank=-member)
    assert [now for now in range(21) if lanes.take(now, False, anything)] == [0, 10, 20]
    assert [lanes.take(21, True, anything)[1] for _ in range(2)] == [96, 95]
