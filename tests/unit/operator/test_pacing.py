"""GitHub's rate limits, and the schedule that keeps polling inside them."""

from email.utils import formatdate

import pytest

from tests.unit.operator.builders import NOW
from warmforge.github.limits import CORE, REGISTRATION, Quota, RateLimits
from warmforge.queue.schedule import PollPacer, WatchedRepository

T = 5000.0  # our monotonic clock, which has nothing to do with GitHub's


def quota(remaining, resource=CORE):
    values = {"limit": 5000, "remaining": remaining, "reset": int(NOW) + 900, "resource": resource}
    return {f"x-ratelimit-{name}": str(value) for name, value in values.items()} | {
        "date": formatdate(NOW, usegmt=True)
    }


@pytest.mark.parametrize(
    ("status", "headers", "message", "refused", "core", "registration"),
    [
        (200, quota(10), "", False, 0, 0),
        (200, {}, "", False, 0, 0),
        (200, quota(0), "", False, 900, 0),
        (403, quota(10), "Resource not accessible by integration", False, 0, 0),
        (403, quota(0), "API rate limit exceeded", True, 900, 0),
        (429, quota(0, REGISTRATION), "", True, 0, 900),
        (403, quota(10) | {"retry-after": "30"}, "", True, 30, 30),
        (403, quota(10), "You have exceeded a secondary rate limit", True, 60, 60),
        (429, {"retry-after": "soon", "x-ratelimit-limit": "many"}, "", True, 60, 60),
    ],
)
def test_how_long_an_answer_makes_us_wait(status, headers, message, refused, core, registration):
    limits = RateLimits()
    assert limits.observe(status, headers, message, T) is refused
    assert (limits.wait(CORE, T), limits.wait(REGISTRATION, T)) == (core, registration)
    assert limits.wait(CORE, T + 900) == 0


def test_unexplained_refusals_back_off_until_a_call_passes():
    limits, now, waits = RateLimits(), T, []
    for status in (429, 429, 429, 200, 429):
        for _ in range(3):  # calls that were in flight together count once
            limits.observe(status, {}, "", now)
        waits.append(limits.wait(CORE, now))
        now += waits[-1]
    assert waits == [60, 120, 240, 0, 60]


def sent_within(period, limit, *, charged):
    pacer, now, sent = PollPacer(), T, 0
    while (now := now + pacer.reserve(limit and Quota(limit, limit, T + 3600), now)) < T + period:
        pacer.account(charged)
        sent += 1
    return sent


@pytest.mark.parametrize("limit", [None, 5000])
def test_unchanged_answers_are_paced_only_by_the_secondary_limit(limit):
    assert 400 < sent_within(60, limit, charged=False) <= 900 / 2
    assert sent_within(600, limit, charged=False) > 3000


@pytest.mark.parametrize("limit", [1000, 5000, 15000])
def test_polling_uses_under_half_of_the_hourly_quota(limit):
    assert limit / 3 < sent_within(3600, limit, charged=True) < limit / 2


def test_polling_leaves_the_last_of_the_quota_to_trust_checks():
    assert PollPacer().reserve(Quota(5000, 100, T + 700), T) == 700
    assert PollPacer().reserve(Quota(5000, 100, T - 1), T) == 0


@pytest.mark.parametrize(
    ("fields", "repositories", "interval"),
    [
        ({}, 1, 10),
        ({}, 200, 60),
        ({"active_at": T - 5}, 200, 10),
        ({"active_at": T - 5, "webhook_at": T - 5}, 1, 60),
        ({"webhook_at": T - 3600}, 1, 10),
    ],
    ids=["alone", "quiet among many", "active among many", "webhooks arrive", "webhooks stopped"],
)
def test_poll_interval(fields, repositories, interval):
    assert WatchedRepository(0, tried_at=T, **fields).due_at(10, repositories, T) == T + interval


def test_a_new_repository_is_due_at_once():
    assert WatchedRepository(T).due_at(10, 200, T) == T


@pytest.mark.parametrize(("current_at", "fresh"), [(None, False), (T - 25, True), (T - 300, False)])
def test_a_view_goes_stale_when_polls_keep_failing(current_at, fresh):
    assert WatchedRepository(0, tried_at=T, current_at=current_at).fresh(10, 1, T) is fresh
