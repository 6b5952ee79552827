"""RunnerJobs for the report's tests."""

from warmforge.api.job import CacheUse, JobSpec, JobStatus
from warmforge.api.values import parse_time, timestamp
from warmforge.controller.jobs.records import cache_use
from warmforge.protocol.build_summary import BuildSummary, CauseCount
from warmforge.protocol.messages import FinalReport

START = parse_time("2026-11-28T12:00:00Z")
PULL_REQUEST = {"event": "pull_request", "ref": "refs/pull/7/merge", "scope": "pr-7"}


def explained(header):
    """For `record`'s `cache`: a run that a changed header made miss, and whose Rust bypassed the cache."""
    build = BuildSummary(
        compiles=150,
        bypassed=50,
        missed=98,
        saved_seconds=45,
        miss_cause=CauseCount(cause="header", count=97, detail=header, detail_count=97),
        bypass_cause=CauseCount(cause="cargo", count=50),
    )
    return cache_use(FinalReport(build=build), None).model_dump(exclude={"scope", "hits", "misses"})


def record(day, rate, lookups=100, seconds=600, result="Succeeded", scope="trusted", image=None, cache=None, **spec):
    """A push to main, whose commit is the day's number repeated."""
    usual = {
        "repository": "acme/app",
        "workflow": ".github/workflows/ci.yml",
        "job_name": "build",
        "event": "push",
        "ref": "refs/heads/main",
        "sha": f"{day:02}" * 20,
        "url": f"https://github.com/acme/app/actions/runs/{day}/job/1",
    }
    hits, started = lookups * rate // 100, START + day * 86400
    status = JobStatus(
        phase="Completed" if result else "Running",
        result=result,
        image=image,
        queued_at=timestamp(started - 30),
        started_at=timestamp(started),
        duration_seconds=seconds,
        cache=CacheUse(scope=scope, hits=hits, misses=lookups - hits, **cache or {}),
    )
    return JobSpec(pool="gpu", pod=f"gpu-{day}", **usual | spec), status


def history(*runs):
    """One run a day. Each is a hit rate in percent, or that with `record`'s other arguments."""
    pairs = (run if isinstance(run, tuple) else (run, {}) for run in runs)
    return [record(day, rate, **options) for day, (rate, options) in enumerate(pairs)]
