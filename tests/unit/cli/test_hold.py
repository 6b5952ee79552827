import asyncio
from unittest.mock import create_autospec

import pytest

from warmforge.api import names
from warmforge.api.features import LONGEST_HOLD
from warmforge.api.values import timestamp
from warmforge.cluster.client import Cluster
from warmforge.debugging import RemainingHold, set_hold

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("held_for", "asked", "stored", "remaining"),
    [
        (None, 600, 600, RemainingHold(600, has_begun=False)),
        (100, 600, 700, RemainingHold(600, has_begun=True)),
        (100, LONGEST_HOLD, LONGEST_HOLD, RemainingHold(LONGEST_HOLD - 100, has_begun=True)),
        (100, None, 0, None),
    ],
)
def test_a_hold_is_extended_from_now_up_to_the_limit(held_for, asked, stored, remaining):
    cluster = create_autospec(Cluster, instance=True)
    annotations = {names.HELD_SINCE: timestamp(NOW - held_for)} if held_for else {}
    pod = {"metadata": {"name": "pod", "annotations": annotations}}
    assert asyncio.run(set_hold(cluster, pod, asked, NOW)) == remaining
    assert cluster.patch.await_args.args[1:] == (
        "pod",
        {"metadata": {"annotations": {names.HOLD_SECONDS: str(stored)}}},
    )
