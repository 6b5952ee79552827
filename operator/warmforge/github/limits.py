"""GitHub's rate limits as its answers describe them. Times are on the monotonic clock."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime

# Resources: GitHub keeps a separate hourly quota for each.
CORE = "core"
REGISTRATION = "actions_runner_registration"
# GitHub allows 180 writes a minute on one route, and 10,000 registrations an hour.
WRITES_PER_MINUTE = 150
WRITE_BURST = 25
# GitHub allows 90 seconds of its servers' time a minute, and says that response times estimate that.
SERVER_SECONDS_PER_MINUTE = 62
_MOST_SERVER_DEBT = 40.0  # GitHub counts only the last minute, so older excess need not be made up for
_UNSPECIFIED_WAIT = 60.0  # after a refusal with no Retry-After; doubles with each further refusal


@dataclass(frozen=True, slots=True)
class Quota:
    limit: int
    remaining: int
    resets_at: float


@dataclass(slots=True)
class TokenBucket:
    """A token bucket that may go into debt: each caller that must wait gets a later slot than the caller before."""

    _debt: float = 0.0
    _at: float = 0.0

    def wait(self, rate: float, burst: float, now: float) -> float:
        """Seconds until a token is free, given `rate` tokens a second and room for `burst`."""
        self._debt, self._at = max(0.0, self._debt - (now - self._at) * rate), now
        return max(0.0, self._debt + 1 - burst) / rate

    def spend(self, tokens: float = 1, most_debt: float = math.inf) -> None:
        self._debt = min(max(0.0, self._debt + tokens), most_debt)


@dataclass(slots=True)
class RateLimits:
    """Those of one credential."""

    quotas: dict[str, Quota] = field(default_factory=dict)
    _paused_until: float = 0.0  # by a secondary limit, which covers every resource
    _refusals: int = 0
    _writes: dict[str, TokenBucket] = field(default_factory=dict)
    _server_time: TokenBucket = field(default_factory=TokenBucket)

    def note_response_time(self, seconds: float, now: float) -> None:
        self.server_time_wait(0, now)  # brings the bucket up to date
        self._server_time.spend(seconds, _MOST_SERVER_DEBT)

    def server_time_wait(self, burst: float, now: float) -> float:
        """Seconds until response times are within `burst` seconds of their steady share."""
        wait = self._server_time.wait(SERVER_SECONDS_PER_MINUTE / 60, burst, now)
        return wait if self.quotas else 0.0

    def wait(self, resource: str, now: float) -> float:
        """Seconds until GitHub takes requests for this resource again."""
        quota = self.quotas.get(resource)
        refilled_at = quota.resets_at if quota and quota.remaining == 0 else 0.0
        return max(0.0, self._paused_until - now, refilled_at - now)

    def hourly(self, now: float) -> Quota | None:
        """The core quota. It counts as full after its reset time, even before a new answer confirms that."""
        quota = self.quotas.get(CORE)
        return replace(quota, remaining=quota.limit) if quota and now >= quota.resets_at else quota

    def reserve_write(self, route: str, now: float) -> float:
        """Reserves a slot to create or delete a runner, and returns the seconds to wait for that slot."""
        if not self.quotas:
            return 0.0  # GitHub Enterprise Server has no limits unless its admin sets them
        bucket = self._writes.setdefault(route, TokenBucket())
        wait = bucket.wait(WRITES_PER_MINUTE / 60, WRITE_BURST, now)
        bucket.spend()
        return wait

    def registrations_within(self, seconds: float, now: float) -> int | None:
        """How many runners can register in the next `seconds`, or None if there is no limit."""
        if not self.quotas:
            return None
        paced, quota = int(WRITES_PER_MINUTE * seconds / 60), self.quotas.get(REGISTRATION)
        return min(paced, quota.remaining) if quota and quota.resets_at > now + seconds else paced

    def observe(self, status: int, headers: Mapping[str, str], message: str, now: float) -> bool:
        """Updates the limits from an answer. Returns whether the answer is a rate-limit refusal."""
        quota = _quota(headers, now)
        if quota:
            self.quotas[headers.get("x-ratelimit-resource", CORE)] = quota
        spent = quota is not None and quota.remaining == 0
        retry_after = headers.get("retry-after", "")
        if not (status == 429 or (status == 403 and (spent or retry_after or "rate limit" in message.lower()))):
            self._refusals = 0
            return False
        if retry_after.isdigit():
            self._paused_until = max(self._paused_until, now + int(retry_after))
        elif not spent and self._paused_until <= now:
            self._paused_until = now + _UNSPECIFIED_WAIT * 2 ** min(self._refusals, 4)
            self._refusals += 1
        return True


def _quota(headers: Mapping[str, str], now: float) -> Quota | None:
    try:
        limit, remaining, reset = (float(headers[f"x-ratelimit-{name}"]) for name in ("limit", "remaining", "reset"))
        # Measured against GitHub's own clock, as ours may differ.
        return Quota(int(limit), int(remaining), now + reset - parsedate_to_datetime(headers["date"]).timestamp())
    except (KeyError, ValueError):
        return None
