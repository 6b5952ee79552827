"""GitHub's rate limits, as its answers describe them."""

from email.utils import formatdate

import pytest

from tests.unit.operator.builders import NOW
from warmforge.github.limits import CORE, REGISTRATION, SERVER_SECONDS_PER_MINUTE, RateLimits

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


def test_response_times_count_against_a_share_of_githubs_time():
    limits = RateLimits()
    limits.note_response_time(30, T)
    assert limits.server_time_wait(10, T) == 0  # GitHub Enterprise Server has no limits unless its admin sets them
    limits.observe(200, quota(10), "", T)
    assert limits.server_time_wait(10, T) == pytest.approx(21 * 60 / SERVER_SECONDS_PER_MINUTE)
    limits.note_response_time(3000, T)
    assert limits.server_time_wait(10, T + 60) == 0
