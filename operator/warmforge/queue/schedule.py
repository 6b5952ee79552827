"""When to poll a repository and how deeply, and how fast polling as a whole may go. Times are passed in."""

from dataclasses import dataclass

from warmforge.api.reasons import Cause
from warmforge.github.limits import Quota, TokenBucket

QUIET_AFTER = 120.0
QUIET_SPACING = 0.3  # between probes of quiet repositories: 200 of them take a minute
DEEP_SCAN_EVERY = 600.0  # a probe cannot see the re-run of an old run
WEBHOOK_MEMORY = 600.0
WEBHOOK_STRETCH = 6
REQUESTS_PER_MINUTE = 360  # with the burst, under half of GitHub's secondary limit of 900
REQUEST_BURST = 80
QUOTA_SHARE = 0.4  # of the hourly quota; with the burst, under half
QUOTA_BURST = 0.08
QUOTA_RESERVE = 0.1  # kept for trust checks and removals, whoever else uses the credential


@dataclass(slots=True)
class WatchedRepository:
    """One repository."""

    added_at: float
    tried_at: float | None = None
    current_at: float | None = None  # when its jobs were last known to be whole
    scanned_at: float = float("-inf")
    active_at: float = float("-inf")
    webhook_at: float = float("-inf")
    activity: int | None = None
    small: bool = False  # all its runs fit on one page
    problem: Cause | None = None

    def quiet(self, now: float) -> bool:
        return now - self.active_at > QUIET_AFTER

    def interval(self, base: float, repositories: int, now: float) -> float:
        interval = base * WEBHOOK_STRETCH if now - self.webhook_at < WEBHOOK_MEMORY else base
        return max(interval, repositories * QUIET_SPACING) if self.quiet(now) or self.problem else interval

    def due_at(self, base: float, repositories: int, now: float) -> float:
        return self.added_at if self.tried_at is None else self.tried_at + self.interval(base, repositories, now)

    def fresh(self, base: float, repositories: int, now: float) -> bool:
        return self.current_at is not None and now - self.current_at < 3 * self.interval(base, repositories, now) + 30


class PollPacer:
    def __init__(self) -> None:
        self._requests = TokenBucket()
        self._quota = TokenBucket()

    def reserve(self, quota: Quota | None, now: float) -> float:
        """Books one request, and returns how long to wait before sending it."""
        wait = self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST, now)
        self._requests.spend()
        if quota is None or quota.limit == 0:
            return wait  # GitHub Enterprise Server has no quota unless its admin sets one
        if quota.remaining < quota.limit * QUOTA_RESERVE:
            wait = max(wait, quota.resets_at - now)
        return max(wait, self._quota.wait(quota.limit * QUOTA_SHARE / 3600, quota.limit * QUOTA_BURST, now))

    def has_slack(self, quota: Quota | None, now: float) -> bool:
        """Whether half of each burst is unspent. What can wait does so, and leaves that half to new jobs."""
        if self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST / 2, now):
            return False
        if quota is None or quota.limit == 0:
            return True
        return not self._quota.wait(quota.limit * QUOTA_SHARE / 3600, quota.limit * QUOTA_BURST / 2, now)

    def account(self, used_quota: bool) -> None:
        if used_quota:
            self._quota.spend()
