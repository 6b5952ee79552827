"""GitHub's rate limits as its answers describe them. Times are on the monotonic clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime

CORE = "core"
REGISTRATION = "actions_runner_registration"
# GitHub allows 180 writes a minute on one route, and 10,000 registrations an hour.
WRITES_PER_MINUTE = 150
WRITE_BURST = 25
_UNSPECIFIED_WAIT = 60.0


@dataclass(frozen=True, slots=True)
class Quota:
    limit: int
    remaining: int
    resets_at: float


@dataclass(slots=True)
class TokenBucket:
    """A token bucket that may go into debt, so that callers queue up in order."""

    _debt: float = 0.0
    _at: float = 0.0

    def wait(self, rate: float, burst: float, now: float) -> float:
        self._debt, self._at = max(0.0, self._debt - (now - self._at) * rate), now
        return max(0.0, self._debt + 1 - burst) / rate

    def spend(self) -> None:
        self._debt += 1


@dataclass(slots=True)
class RateLimits:
    quotas: dict[str, Quota] = field(default_factory=dict)
    _paused_until: float = 0.0  # by a secondary limit, which covers every bucket
    _refusals: int = 0
    _writes: dict[str, TokenBucket] = field(default_factory=dict)

    def wait(self, bucket: str, now: float) -> float:
        quota = self.quotas.get(bucket)
        refilled_at = quota.resets_at if quota and quota.remaining == 0 else 0.0
        return max(0.0, self._paused_until - now, refilled_at - now)

    def hourly(self, now: float) -> Quota | None:
        """Full again once its hour is over, even if nothing was asked since."""
        quota = self.quotas.get(CORE)
        return replace(quota, remaining=quota.limit) if quota and now >= quota.resets_at else quota

    def reserve_write(self, route: str, now: float) -> float:
        """Books a turn to create or delete a runner, and returns how long to wait for it."""
        if not self.quotas:
            return 0.0  # GitHub Enterprise Server has no limits unless its admin sets them
        turns = self._writes.setdefault(route, TokenBucket())
        wait = turns.wait(WRITES_PER_MINUTE / 60, WRITE_BURST, now)
        turns.spend()
        return wait

    def registrations_within(self, seconds: float, now: float) -> int | None:
        if not self.quotas:
            return None
        paced, quota = int(WRITES_PER_MINUTE * seconds / 60), self.quotas.get(REGISTRATION)
        return min(paced, quota.remaining) if quota and quota.resets_at > now + seconds else paced

    def observe(self, status: int, headers: Mapping[str, str], message: str, now: float) -> bool:
        """Notes an answer, and tells whether it was a refusal for going too fast."""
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
