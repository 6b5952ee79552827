"""Asks GitHub which job a runner has. The runner's report only says where to look."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from warmforge.controller.context import Context
from warmforge.controller.state.pods import RunnerPod
from warmforge.policy.trust import RunFacts
from warmforge.protocol.messages import JobReport
from warmforge.protocol.repositories import is_full_name
from warmforge.tasks import start_task

FACT_LIFE = 60.0  # the jobs of a matrix start together, and share one run and one repository
_REVIEW_EVENTS = ("pull_request_review", "pull_request_review_comment")

T = TypeVar("T")


class Identifier:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._facts: OrderedDict[Hashable, tuple[float, asyncio.Future[Any]]] = OrderedDict()

    async def identify(self, pod: RunnerPod, report: JobReport) -> RunFacts | None:
        source = self._context.source_of(pod)
        client, reported = source.client, report.repository.lower()
        if not self._context.job_of(pod) and is_full_name(reported) and pod.target.covers(reported) and report.run_id:
            asked_at = time.monotonic()
            for listed in await client.jobs(reported, report.run_id):
                source.view.observe(listed, asked_at)
        job = self._context.job_of(pod)
        if job is None or not is_full_name(job.repository):
            return None
        run = await self._shared((job.api_url, job.run_id), lambda: client.run(job.repository, job.run_id))
        repository = await self._shared((job.api_url, job.repository), lambda: client.repository(job.repository))
        return RunFacts(
            repository=job.repository,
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
        while self._facts and next(iter(self._facts.values()))[0] < time.monotonic():
            self._facts.popitem(last=False)
        if key not in self._facts:
            self._facts[key] = time.monotonic() + FACT_LIFE, start_task(fetch())
        try:
            fact: T = await asyncio.shield(self._facts[key][1])
        except Exception:
            self._facts.pop(key, None)
            raise
        return fact


def _event_may_show_fork(report: JobReport, event: str) -> bool:
    """GitHub's record of a review's run can name the base as the head, so only the event's file can clear it."""
    return event in _REVIEW_EVENTS if report.from_fork is None else report.from_fork
