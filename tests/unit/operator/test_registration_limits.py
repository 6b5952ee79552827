"""No more pods start, and none registers faster, than GitHub allows."""

from dataclasses import replace

import pytest

from tests.unit.operator.builders import jobs, only, pending, planned, pool
from warmforge.github.limits import CORE, REGISTRATION, Quota, RateLimits
from warmforge.planning.actions import Create

LIMITED = {CORE: Quota(5000, 5000, 3600)}


@pytest.mark.parametrize(("allowed", "starting", "new"), [(None, 1, 4), (3, 0, 3), (3, 2, 1), (1, 2, 0)])
def test_pools_of_one_target_share_its_registrations(allowed, starting, new):
    pools = [replace(pool(name), may_register=allowed) for name in ("gpu", "cpu")]
    runners = [pending(f"pod-{number}", pool="cpu") for number in range(starting)]
    result = planned(*pools, queued=jobs(4) + jobs(starting, ["cpu"], first=10), runners=runners)
    assert len(only(Create, result)) == new


@pytest.mark.parametrize(
    ("quotas", "booked", "route", "later", "wait"),
    [
        ({}, 500, "register", 0, 0),
        (LIMITED, 24, "register", 0, 0),
        (LIMITED, 25, "register", 0, 0.4),
        (LIMITED, 174, "register", 0, 60),
        (LIMITED, 174, "register", 45, 15),
        (LIMITED, 174, "deregister", 0, 0),
    ],
)
def test_writes_take_turns_after_a_burst(quotas, booked, route, later, wait):
    limits = RateLimits(quotas)
    for _ in range(booked):
        limits.reserve_write("register", 0)
    assert limits.reserve_write(route, later) == pytest.approx(wait)


@pytest.mark.parametrize(
    ("quotas", "expected"),
    [
        ({}, None),
        (LIMITED, 1500),
        ({REGISTRATION: Quota(10_000, 7, 601)}, 7),
        ({REGISTRATION: Quota(10_000, 7, 599)}, 1500),
    ],
)
def test_registrations_within_ten_minutes(quotas, expected):
    assert RateLimits(quotas).registrations_within(600, now=0) == expected


@pytest.mark.parametrize(("now", "remaining"), [(3599, 7), (3600, 5000)])
def test_the_hourly_quota_is_full_again_after_its_hour(now, remaining):
    assert RateLimits({CORE: Quota(5000, 7, 3600)}).hourly(now).remaining == remaining
