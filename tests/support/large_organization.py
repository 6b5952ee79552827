"""An organization of PyTorch's size on the stand-in GitHub, and the times that the operator takes to follow its jobs.

It has 2,000 repositories, of which 10 are busy and one always answers 500. About 1,000 runs are unfinished, all with a
hosted job whose steps keep changing. 30 of them are ours, and half of those begin with a hosted job. A run begins every
5 seconds. Each run of ours asks for a label of its own, so that a pod can be told to be its pod.
"""

import itertools
import random
import statistics
from collections import defaultdict
from dataclasses import dataclass

from tests.unit.standin.harness import job, workflow

LABELS = [f"gpu-{number}" for number in range(120)]
NEW_RUN, LATER_JOB, PUSH, OTHER_EVENT, CANCELLED = "new run", "later job", "push", "other event", "cancelled"
LIFE = 300  # on average, of a run of ours in a busy repository, which is then cancelled
HOSTED = "ubuntu-latest"


def hosted(seconds, jobs=1):
    """The stand-in runs such a job for as long as its timeout, less a second."""
    matrix = {"strategy": {"matrix": {"shard": list(range(jobs))}}} if jobs > 1 else {}
    return job(HOSTED, **{"timeout-minutes": (seconds + 1) / 60}, **matrix) if seconds else job(HOSTED, **matrix)


def run_hosted_jobs(github):
    github.run_hosted_jobs_for(lambda one: 0 if one.timeout_minutes == 360 else one.timeout_minutes * 60 - 1)


def p95(samples):
    return statistics.quantiles(samples, n=20, method="inclusive")[-1]


@dataclass
class OurRun:
    kind: str
    run: object
    label: str
    ends_at: float | None  # None: as soon as it has had its pod
    has_pod: bool = False
    cancelled_at: float | None = None

    @property
    def job(self):
        return next((one for one in self.run.jobs if one.labels == [self.label]), None)


class LargeOrganization:
    def __init__(self, github, clock, repositories=2000, runs=1000, seed=0):
        self.github, self.clock, self.random = github, clock, random.Random(seed)
        self.ours, self.seconds = [], defaultdict(list)
        self.measures_from = float("inf")
        self.other_events = True
        self._free, self._steps, self._next_at = list(LABELS), itertools.count(), 0
        self._other_life = (runs - 30) * 10
        self.busy = [f"acme/busy-{number}" for number in range(10)]
        self.quiet = [f"acme/quiet-{number}" for number in range(repositories - 12)]
        run_hosted_jobs(github)
        github.limits.core_per_hour = 12_500
        finished = workflow(lint=hosted(0))
        for number, name in enumerate([*self.quiet, "acme/failing", *self.busy]):
            github.add_repository(name)
            for _ in range(40 if number % 20 == 0 or name in self.busy else 2):
                github.start_run(name, finished, path=".github/workflows/lint.yml")
        # Our own workflows are new, which is the harder case. The others have succeeded before.
        for name, number in itertools.product(self.busy, range(3)):
            github.start_run(name, finished, path=f".github/workflows/test-{number}.yml")
        github.faults.fail_requests("^GET /repos/acme/failing/", 500)
        ages = {round(number * (runs - 1) / 29): LIFE - number * 10 for number in range(30)}
        for number in range(runs):
            if number in ages:
                self._start_ours(staged=len(self.ours) % 2, life=ages[number])
            else:
                self._start_other(self.random.uniform(1, self._other_life))
        github.load.at_scale()
        github.load.lag = 2

    def step(self, labels_with_pods):
        """Call this at least once a second."""
        now = self.clock()
        if now >= self._next_at:
            self._next_at, number = max(self._next_at, now - 1) + 5, next(self._steps)
            if number % 2:
                self._start_other(self._other_life)
            else:
                self._start_ours(staged=number % 4, life=LIFE * self.random.uniform(0.8, 1.2))
            if number % 4 == 1:
                self._start_quiet(PUSH, "push")
            if number % 24 == 3 and self.other_events:
                self._start_quiet(OTHER_EVENT, "workflow_dispatch")
        for ours in list(self.ours):
            self._follow(ours, ours.label in labels_with_pods, now)

    def cancel(self, ours):
        self.github.cancel(ours.run)
        ours.cancelled_at = self.clock()

    def _follow(self, ours, has_pod, now):
        if ours.cancelled_at is None:
            if has_pod and not ours.has_pod:
                ours.has_pod = True
                self._record(ours.kind, ours.job.created_at, now)
            # A run stays until it has had its pod, so that no slow case goes uncounted.
            if ours.has_pod and now >= (ours.ends_at or now):
                self.cancel(ours)
        elif not has_pod:
            self._record(CANCELLED, ours.cancelled_at, now)
            self.ours.remove(ours)
            self._free.append(ours.label)

    def _record(self, kind, since, now):
        if since >= self.measures_from:
            self.seconds[kind].append(now - since)

    def still_waiting(self, kind):
        """For how long each measured job of this kind that has no pod yet has waited."""
        jobs = [ours.job for ours in self.ours if ours.kind == kind and not ours.has_pod and ours.job]
        return [self.clock() - one.created_at for one in jobs if one.created_at >= self.measures_from]

    def _start(self, repository, text, path, event=None):
        event = event or self.random.choice(["push", "pull_request", "pull_request"])
        return self.github.start_run(repository, text, event=event, path=f".github/workflows/{path}.yml")

    def _start_other(self, life):
        text = workflow(test=hosted(life, jobs=self.random.choice([1, 4, 8, 20])))
        self._start(self.random.choice(self.busy), text, f"test-{self.random.randrange(3)}")

    def _start_ours(self, staged, life):
        label = self._free.pop(0)
        jobs = {"docs": hosted(life, jobs=4), "gpu": job(label)}
        if staged:
            jobs |= {"build": hosted(life * self.random.uniform(0.2, 0.6)), "gpu": job(label, needs="build")}
        run = self._start(self.random.choice(self.busy), workflow(**jobs), "staged" if staged else "gpu")
        self.ours.append(OurRun(LATER_JOB if staged else NEW_RUN, run, label, self.clock() + life))

    def _start_quiet(self, kind, event):
        label, repository = self._free.pop(0), self.quiet.pop(self.random.randrange(len(self.quiet)))
        self.ours.append(OurRun(kind, self._start(repository, workflow(gpu=job(label)), "gpu", event), label, None))
