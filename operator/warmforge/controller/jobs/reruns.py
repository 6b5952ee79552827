"""Re-runs jobs that were lost with their machine. The progress is stored in each RunnerJob's `Rerun` condition."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.background import Background
from warmforge.controller.jobs.record_writer import log_fields_of_record
from warmforge.controller.jobs.records import RERUN, reference
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.objects import JobRecord, PoolObject
from warmforge.controller.state.store import Collection
from warmforge.controller.status.conditions import condition
from warmforge.controller.status.events import Events
from warmforge.github.errors import GitHubError
from warmforge.policy import rerun

CHECK_INTERVAL = 10
DEADLINE = 7 * 86400

Loss = tuple[JobRecord, JobSpec, JobStatus]


def _stage(status: JobStatus) -> str | None:
    return next((found.reason for found in status.conditions if found.type == RERUN), None)


class Reruns:
    def __init__(
        self,
        *,
        records: Collection[JobRecord],
        pools: Collection[PoolObject],
        links: GitHubLinks,
        background: Background,
        events: Events,
        clock: Callable[[], float],
    ) -> None:
        self._records, self._pools, self._links = records, pools, links
        self._background, self._events, self._clock = background, events, clock

    def start_due_work(self) -> None:
        for (repository, run_id), losses in self._losses().items():
            if any(_stage(status) == Reason.RERUN_PENDING for _, _, status in losses):
                # While the queue shows the run as unfinished, asking GitHub would tell nothing new.
                connection = self._links.of_record(losses[-1][1])
                if connection and not connection.view.has_run(repository, run_id):
                    work = partial(self._decide, repository, run_id)
                    self._background.start(
                        "rerun",
                        (repository, run_id),
                        work,
                        min_interval=CHECK_INTERVAL,
                        log_fields=log_fields_of_record(losses[-1][1]),
                    )

    def _losses(self) -> dict[tuple[str, int], list[Loss]]:
        by_run: defaultdict[tuple[str, int], list[Loss]] = defaultdict(list)
        for record in self._records:
            if record.lost and record.lost[0].run_id:
                by_run[record.lost[0].repository, record.lost[0].run_id].append((record, *record.lost))
        return by_run

    async def _decide(self, repository: str, run_id: int) -> None:
        losses = self._losses().get((repository, run_id), [])
        pending = [loss for loss in losses if _stage(loss[2]) == Reason.RERUN_PENDING]
        if not pending:
            return
        try:
            cause = await self._request(repository, run_id, losses, pending)
        except GitHubError as error:
            if error.cause.reason is not Reason.PERMISSION_MISSING:
                raise
            cause = Cause(Reason.RERUN_SKIPPED, str(error))
        now = self._clock()
        if cause is None and now - pending[0][0].created_at > DEADLINE:
            cause = Cause(Reason.RERUN_SKIPPED, "The run did not end within a week.")
        if cause is None:
            return
        done = cause.reason is Reason.RERUN_REQUESTED
        for record, _, status in pending:
            conditions = [old for old in status.conditions if old.type != RERUN]
            conditions.append(condition(RERUN, done, cause, status.conditions, now))
            patch = {"status": {"conditions": [item.to_json() for item in conditions]}}
            await self._records.patch(record.name, patch)
            self._events.emit(reference(record), cause, warning=not done)

    async def _request(self, repository: str, run_id: int, losses: list[Loss], pending: list[Loss]) -> Cause | None:
        """Asks GitHub for the re-run if one is due. Returns the outcome, or None while it is too early to decide."""
        spec = max((spec for _, spec, _ in pending), key=lambda spec: spec.run_attempt or 1)
        connection, pool = self._links.of_record(spec), self._pools.get(spec.pool)
        if connection is None or pool is None or pool.spec is None:
            return Cause(Reason.RERUN_SKIPPED, "Its pool is gone.")
        run = await connection.client.run(repository, run_id)
        if run.attempt > (spec.run_attempt or 1):  # by a person, or by us just before a crash
            return Cause(Reason.RERUN_REQUESTED, f"The run is on attempt {run.attempt}.")
        if run.status != "completed" or self._undecided_siblings(run_id):
            return None
        jobs = [
            rerun.EndedJob(
                job.id,
                job.conclusion,
                job.created_at,
                job.completed_at or 0,
                ours=bool(self._records.get(job.runner_name or "")),
            )
            for job in await connection.client.jobs(repository, run_id)
        ]
        lost = {spec.job_id for _, spec, _ in pending if spec.job_id and spec.run_attempt == run.attempt}
        made = {spec.run_attempt for _, spec, status in losses if _stage(status) == Reason.RERUN_REQUESTED}
        decision = rerun.decide(lost, jobs, run.cancelled, len(made), pool.spec.lost_job_reruns)
        if isinstance(decision, Cause):
            return decision
        if not await connection.client.rerun(repository, run_id, decision.job_id):
            return None
        connection.poller.reader.poll_soon(repository, run_id)
        return Cause(Reason.RERUN_REQUESTED, f"Asked GitHub for attempt {run.attempt + 1}.")

    def _undecided_siblings(self, run_id: int) -> bool:
        """Another job of the run may yet turn out to be lost, and then one re-run must cover both."""
        return any(record.unfinished and record.unfinished[0].run_id == run_id for record in self._records)
