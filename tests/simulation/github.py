"""A model of GitHub: the true queue, who gets which job, and the operator's late view of both."""

from collections import Counter
from dataclasses import replace

from tests.simulation.faults import Fault
from tests.unit.operator.builders import API
from warmforge.model import Job

STALE_AFTER = 30  # of an outage, before the operator knows that its view is old


class GitHub:
    def __init__(self, random, clock, faults):
        self._random, self._clock, self._faults = random, clock, faults
        self.queued, self.running = {}, {}  # by job, and by runner
        self.registered = {}  # by runner: the repository that it is reserved for, or ""
        self.conclusions = {}  # by runner whose job has ended
        self.runs_with_losses = set()
        self.outcomes = Counter()
        self.waits = []
        self.progress_at = clock.now
        self.seen_queued, self.seen_assigned = {}, {}
        self._news = {}  # by job: when the operator hears, and what
        self._reached_at = clock.now
        self._last_id = 0

    @property
    def down(self):
        return self._faults.active(Fault.OUTAGE)

    def enqueue(self, labels, repository, run_id=None, attempt=1):
        self._last_id = id = self._last_id + 1
        if not self.queued:
            self.progress_at = self._clock.now
        self.queued[id] = Job(id, API, repository, run_id or id, attempt, labels, "queued", self._clock.now)
        self._announce(self.queued[id])

    def offer(self, name, pool):
        """Hands a listening runner any job that its labels match, whichever its pod was started for."""
        if name not in self.registered or self.down:
            return None
        reserved_for = self.registered[name]
        matching = [
            job for job in self.queued.values() if job.labels <= pool.labels and reserved_for in ("", job.repository)
        ]
        if not matching or self._faults.affects(Fault.WRONG_GROUP, pool.name):
            return None
        job = self.queued.pop(self._random.choice(matching).id)
        self.running[name] = job = replace(job, status="in_progress", runner_name=name)
        self.waits.append(self._clock.now - job.created_at)
        self.progress_at = self._clock.now
        self._announce(job)
        return job

    def finish(self, name, outcome):
        job = self.running.pop(name)
        self.progress_at = self._clock.now  # other jobs may have waited for this one's runner
        self.registered.pop(name, None)
        self.conclusions[name] = "success" if outcome == "done" and self._random.random() < 0.8 else "failure"
        self._complete(job, outcome)
        if outcome == "lost":
            self.runs_with_losses.add(job.run_id)
            self.enqueue(job.labels, job.repository, job.run_id, job.run_attempt + 1)

    def cancel_one(self):
        if self.queued:
            self._faults.note(Fault.CANCEL)
            self._complete(self.queued.pop(self._random.choice(list(self.queued))), "cancelled")

    def deregister(self, name):
        if self.down or (name in self.running and not self._faults.happens(Fault.FALSE_IDLE, 0.5)):
            return False
        self.registered.pop(name, None)
        return True

    def view(self):
        """The queued jobs as the operator sees them, and whether the operator believes that list to be complete."""
        now = self._clock.now
        if not self.down:
            self._reached_at = now
            for job in [job for at, job in self._news.values() if at <= now]:
                del self._news[job.id]
                self.seen_queued.pop(job.id, None)
                if job.status == "queued":
                    self.seen_queued[job.id] = job
                elif job.runner_name:
                    self.seen_assigned[job.runner_name] = job
        if self._faults.active(Fault.PARTIAL_VIEW):
            return [job for job in self.seen_queued.values() if job.id % 2], False
        return list(self.seen_queued.values()), now - self._reached_at < STALE_AFTER

    def _complete(self, job, outcome):
        self.outcomes[outcome] += 1
        self._announce(replace(job, status="completed", completed_at=self._clock.now))

    def _announce(self, job):
        delay = self._random.uniform(10, 120) if self._faults.happens(Fault.LATE_NEWS, 0.1) else 0
        self._news[job.id] = self._clock.now + delay, job
