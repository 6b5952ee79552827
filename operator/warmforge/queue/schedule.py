"""When each repository is due for a poll, and how fast polling as a whole may go. Callers pass in monotonic time."""

from dataclasses import dataclass

from warmforge.api.reasons import Cause
from warmforge.github.limits import Quota, TokenBucket

QUIET_AFTER = 120.0  # a repository with no activity for this long is "quiet", and is polled less often
QUIET_SPACING = 0.3  # seconds of interval for each watched repository: among 200, a quiet one is polled once a minute
DEEP_SCAN_EVERY = 600.0  # lists runs by status, because the newest runs do not show the re-run of an old run
WEBHOOK_MEMORY = 600.0  # for this long after a webhook, the interval is WEBHOOK_STRETCH times as long
WEBHOOK_STRETCH = 6
REQUESTS_PER_MINUTE = 360  # with the burst, under half of GitHub's secondary limit of 900
REQUEST_BURST = 80
QUOTA_SHARE = 0.4  # of the hourly quota; with the burst, under half
QUOTA_BURST = 0.08  # of the hourly quota
QUOTA_RESERVE = 0.1  # polling stops when less is left, so that trust checks and runner removals still work


@dataclass(slots=True)
class WatchedRepository:
    """The polling state of one repository."""

    added_at: float
    tried_at: float | None = None  # when the latest poll began
    current_at: float | None = None  # when the view last held all of its jobs
    scanned_at: float = float("-inf")  # when its runs were last listed by status
    active_at: float = float("-inf")
    webhook_at: float = float("-inf")
    fingerprint: int | None = None  # of its newest runs, at the latest poll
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
    """Keeps polling within a share of two limits: requests a minute, and the hourly quota."""

    def __init__(self) -> None:
        self._requests = TokenBucket()
        self._quota = TokenBucket()

    def reserve(self, quota: Quota | None, now: float) -> float:
        """Reserves a slot for one request, and returns the seconds to wait before sending it."""
        wait = self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST, now)
        self._requests.spend()
        if quota is None or quota.limit == 0:
            return wait  # GitHub Enterprise Server has no quota unless its admin sets one
        if quota.remaining < quota.limit * QUOTA_RESERVE:
            wait = max(wait, quota.resets_at - now)
        return max(wait, self._quota.wait(quota.limit * QUOTA_SHARE / 3600, quota.limit * QUOTA_BURST, now))

    def has_slack(self, quota: Quota | None, now: float) -> bool:
        """Whether half of each burst is unspent. Deep scans wait for that, so they never delay finding new jobs."""
        if self._requests.wait(REQUESTS_PER_MINUTE / 60, REQUEST_BURST / 2, now):
            return False
        if quota is None or quota.limit == 0:
            return True
        return not self._quota.wait(quota.limit * QUOTA_SHARE / 3600, quota.limit * QUOTA_BURST / 2, now)

    def account(self, used_quota: bool) -> None:
        if used_quota:
            self._quota.spend()
