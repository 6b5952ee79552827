"""Workflow runs and jobs."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from sandbox.github import auth
from sandbox.github.errors import ApiError, not_found
from sandbox.github.gateway import Call, Route
from sandbox.github.model import Attempt, Job, Repository, Run
from sandbox.github.views import Json

_SEARCH_LIMIT = 1000
_FILTERS: dict[str, Callable[[Run], str]] = {
    "actor": lambda run: run.trigger.actor.login,
    "branch": lambda run: run.trigger.head_branch,
    "event": lambda run: run.trigger.event,
    "head_sha": lambda run: run.trigger.sha,
    "check_suite_id": lambda run: str(run.id),
}


def _repository(call: Call) -> Repository:
    repository = call.repository()
    auth.require_actions(call.credential, repository, "read" if call.request.method == "GET" else "write")
    return repository


def _run(call: Call) -> Run:
    repository, run = _repository(call), call.world.runs.runs.get(call.number("run_id"))
    if run is None or run.repository is not repository:
        raise not_found()
    return run


def _attempt(call: Call) -> Attempt:
    attempts, number = _run(call).attempts, call.number("attempt_number")
    if not 0 < number <= len(attempts):
        raise not_found()
    return attempts[number - 1]


def _job(call: Call) -> Job:
    repository, job = _repository(call), call.world.runs.jobs.get(call.number("job_id"))
    if job is None or job.run.repository is not repository:
        raise not_found()
    return job


def _span(text: str) -> tuple[float, float]:
    """The start and the end of a day or a second."""
    if text == "*":
        return -math.inf, math.inf
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise ApiError(422, f'"{text}" is not a recognized date/time format.') from error
    start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return start, start + (1 if "T" in text else 86_400)


def _created_between(query: str) -> tuple[float, float]:
    first, dots, last = query.partition("..")
    if dots:
        return _span(first)[0], _span(last)[1]
    date = re.sub(r"^[<>]=?", "", query)
    start, end = _span(date)
    ranges = {">": (end, math.inf), ">=": (start, math.inf), "<": (-math.inf, start), "<=": (-math.inf, end)}
    return ranges.get(query.removesuffix(date), (start, end))


def list_runs(call: Call) -> Json:
    repository, query = _repository(call), call.request.url.query
    runs = repository.runs_by_state.get(query["status"], []) if "status" in query else repository.runs
    for name in _FILTERS.keys() & query.keys():
        runs = [run for run in runs if _FILTERS[name](run) == query[name]]
    if "created" in query:
        start, end = _created_between(query["created"])
        runs = [run for run in runs if start <= run.created_at < end]
    searched = any(name in query for name in ("status", "created", *_FILTERS))
    listed = [
        call.views.run(run.attempts[-1]) for run in call.page((runs[-_SEARCH_LIMIT:] if searched else runs)[::-1])
    ]
    if query.get("exclude_pull_requests", "").lower() == "true":
        listed = [{**run, "pull_requests": []} for run in listed]
    call.seconds += len(listed) * call.world.load.seconds_per_run
    return {"total_count": len(runs), "workflow_runs": listed}


def _jobs_page(call: Call, jobs: Sequence[Job]) -> Json:
    load, now = call.world.load, call.world.clock()
    listed = [job for job in jobs if load.is_listed(job, now)]
    page = call.page(listed)
    call.seconds += load.seconds_for_jobs(_run(call), len(page))
    return {"total_count": len(listed), "jobs": [_show(call, job) for job in page]}


def _show(call: Call, job: Job) -> Json:
    now = call.world.clock()
    return call.views.job(call.world.load.as_seen(job, now), now)


def list_jobs(call: Call) -> Json:
    attempts = _run(call).attempts
    chosen = attempts if call.request.url.query.get("filter") == "all" else attempts[-1:]
    return _jobs_page(call, [job for attempt in chosen for job in attempt.jobs])


def cancel(call: Call) -> Json:
    call.world.runs.cancel(_run(call), force=call.request.url.path.endswith("/force-cancel"))
    return {}


def rerun(call: Call) -> Json:
    call.world.runs.rerun(_run(call), failed_only=call.request.url.path.endswith("/rerun-failed-jobs"))
    return {}


def rerun_job(call: Call) -> Json:
    job = _job(call)
    call.world.runs.rerun(job.run, job=job)
    return {}


_ACTIONS = "/repos/{owner}/{repo}/actions"
_RUN = _ACTIONS + "/runs/{run_id}"
ROUTES = [
    Route("GET", _ACTIONS + "/runs", list_runs),
    Route("GET", _RUN, lambda call: call.views.run(_run(call).attempts[-1])),
    Route("GET", _RUN + "/jobs", list_jobs),
    Route("GET", _RUN + "/attempts/{attempt_number}", lambda call: call.views.run(_attempt(call))),
    Route("GET", _RUN + "/attempts/{attempt_number}/jobs", lambda call: _jobs_page(call, _attempt(call).jobs)),
    Route("POST", _RUN + "/cancel", cancel, 202),
    Route("POST", _RUN + "/force-cancel", cancel, 202),
    Route("POST", _RUN + "/rerun", rerun, 201),
    Route("POST", _RUN + "/rerun-failed-jobs", rerun, 201),
    Route("GET", _ACTIONS + "/jobs/{job_id}", lambda call: _show(call, _job(call))),
    Route("POST", _ACTIONS + "/jobs/{job_id}/rerun", rerun_job, 201),
]
