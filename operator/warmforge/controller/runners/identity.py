"""Asks GitHub which job a runner has. The runner's report only says where to look."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

import structlog
from cachetools import TTLCache

from warmforge.clock import Clock
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.pods import RunnerPod
from warmforge.policy.trust import RunFacts
from warmforge.protocol.messages import JobReport
from warmforge.protocol.repositories import is_full_name
from warmforge.tasks import start_task

LOOKUP_LIFE = 60.0  # the jobs of a matrix start together, and share one run and one repository
_REVIEW_EVENTS = ("pull_request_review", "pull_request_review_comment")

T = TypeVar("T")


class JobIdentifier:
    def __init__(self, links: GitHubLinks, clock: Clock) -> None:
        self._links = links
        self._lookups = TTLCache[Hashable, asyncio.Future[Any]](math.inf, LOOKUP_LIFE, clock.monotonic)

    async def identify(self, pod: RunnerPod, report: JobReport) -> RunFacts | None:
        connection = self._links.of_pod(pod)
        client, reported = connection.client, report.repository.lower()
        if not self._links.job_of(pod) and is_full_name(reported) and pod.target.covers(reported) and report.run_id:
            await connection.look_for_job((pod.runner_id or 0, pod.runner.name), (reported, report.run_id))
        job = self._links.job_of(pod)
        if job is None or not is_full_name(job.repository):
            return None
        structlog.contextvars.bind_contextvars(job=job.id)  # for the rest of this call from the agent
        run = await self._shared((job.api_url, job.run_id, reported), lambda: client.run(job.repository, job.run_id))
        repository = await self._shared((job.api_url, job.repository), lambda: client.repository(job.repository))
        return RunFacts(
            repository=run.repository if pod.target.same_owner(run.repository) else job.repository,
            run_id=run.id,
            event=run.event,
            head_branch=run.head_branch,
            head_sha=run.head_sha,
            from_fork=run.from_fork or _event_may_show_fork(report, run.event),
            workflow_path=run.workflow_path,
            default_branch=repository.default_branch,
            repository_id=run.repository_id,
        )

    async def _shared(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Callers with the same key share one request to GitHub, and its answer. A failure is not kept."""
        lookup = self._lookups.get(key)
        if lookup is None:
            lookup = self._lookups[key] = start_task(fetch())
        try:
            answer: T = await asyncio.shield(lookup)
        except Exception:
            self._lookups.pop(key, None)
            raise
        return answer


def _event_may_show_fork(report: JobReport, event: str) -> bool:
    """For a review of a fork's pull request, GitHub's run may not show the fork. Only the event's payload tells."""
    return event in _REVIEW_EVENTS if report.from_fork is None else report.from_fork
