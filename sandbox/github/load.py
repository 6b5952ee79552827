"""How a busy GitHub slows down and falls behind. The figures in `at_scale` follow public reports."""

from dataclasses import dataclass, field, replace

from sandbox.github.model import Job, Run

REQUEST_DEADLINE = 10.0  # GitHub ends a request after this many seconds, with a 502
STEP_SECONDS = 5.0  # a running job, hosted or not, begins a new step this often


@dataclass
class Load:
    """By default every answer is quick and current. A test may change the numbers at any time."""

    seconds_per_request: float = 0.0
    seconds_per_run: float = 0.0  # for each run on a page, and likewise for jobs and repositories
    seconds_per_job: float = 0.0
    seconds_per_repository: float = 0.0
    heavy_runs: set[Run] = field(default_factory=set)  # a page with 84 or more of their jobs misses the deadline
    lag: float = 0.0  # seconds by which the API's jobs are behind

    def at_scale(self) -> None:
        """Listing 280 jobs then takes about 12 seconds."""
        self.seconds_per_request, self.seconds_per_job = 0.08, 0.04
        self.seconds_per_run = self.seconds_per_repository = 0.004

    def seconds_for_jobs(self, run: Run, count: int) -> float:
        return count * (0.12 if run in self.heavy_runs else self.seconds_per_job)

    def is_listed(self, job: Job, now: float) -> bool:
        """While listings lag, they lack one new job in fifty altogether."""
        return job.id % 50 != 0 or now - job.created_at >= self.lag

    def as_seen(self, job: Job, now: float) -> Job:
        """The job with the status that it had `lag` seconds ago. One in three names its runner all the same."""
        then, has_run = now - self.lag, job.runner_id is not None
        if not self.lag or job.status in ("queued", "waiting") or (job.completed_at or now) <= then:
            return job
        earlier = replace(job, conclusion=None, completed_at=None, steps=[])
        if has_run and job.started_at <= then:
            return replace(earlier, status="in_progress")
        if job.id % 3 == 0:
            return replace(earlier, status="queued")
        return replace(earlier, status="queued", runner_id=None, runner_name=None, runner_group=None)
