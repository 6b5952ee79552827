"""Runner registrations and their sessions, from generate-jitconfig to the end of their one job."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from sandbox.github import tokens
from sandbox.github.errors import ApiError, not_found
from sandbox.github.matching import Matcher
from sandbox.github.model import Job, Runner, RunnerGroup, Scope
from sandbox.github.releases import Releases
from sandbox.github.runs import Runs
from sandbox.github.timers import Timers

_PICKUP_SECONDS, _OFFLINE_SECONDS, _LOST_SECONDS, _UNUSED_SECONDS = 60, 60, 600, 86_400
_GROUP_LIMIT = 10_000


class Fleet:
    def __init__(self, timers: Timers, runs: Runs, releases: Releases) -> None:
        self.matcher = Matcher()
        self.by_id: dict[int, Runner] = {}
        self.by_name: dict[Scope, dict[str, Runner]] = defaultdict(dict)
        self.paused = False
        self.starved: list[str] = []  # patterns for the names of runners that never get a job
        self._by_secret: dict[str, Runner] = {}
        self._group_sizes: Counter[RunnerGroup] = Counter()
        self._ids = itertools.count(21)
        self._timers, self._runs, self._releases = timers, runs, releases
        runs.observers.append(self._on_job)

    def register(self, scope: Scope, name: str, labels: list[str], group: RunnerGroup) -> Runner:
        if name.lower() in self.by_name[scope]:
            raise ApiError(409, f"Already exists - A runner with the name {name} already exists.")
        if self._group_sizes[group] >= _GROUP_LIMIT:
            raise ApiError(422, "The runner group has reached its limit of runners.")
        runner = Runner(next(self._ids), name, labels, scope, group, tokens.new_token())
        self.by_id[runner.id] = self.by_name[scope][name.lower()] = self._by_secret[runner.secret] = runner
        self._group_sizes[group] += 1
        self._watch_silence(runner)
        return runner

    def delete(self, runner: Runner) -> None:
        if runner.busy:
            raise ApiError(422, f"Bad request - Runner {runner.name} is currently running a job and cannot be deleted.")
        self.forget(runner)

    def forget(self, runner: Runner) -> None:
        """Remove the registration. A job that the runner has begun carries on."""
        if runner.registered:
            runner.registered = False
            del self.by_id[runner.id], self.by_name[runner.scope][runner.name.lower()]
            self._group_sizes[runner.group] -= 1
            self.matcher.remove_runner(runner)
        self._withdraw_offer(runner)
        if runner.job is None and not runner.zombie:
            self._by_secret.pop(runner.secret, None)
        _wake(runner)

    def authenticate(self, secret: str) -> Runner:
        if secret not in self._by_secret:
            raise not_found()
        return self._by_secret[secret]

    def open_session(self, runner: Runner, session: str, version: str) -> None:
        if runner.session not in (None, session):
            raise ApiError(409, "A session for this runner already exists.")
        runner.session, runner.version, runner.status = session, version, "online"
        self._watch_silence(runner)

    def close_session(self, runner: Runner, session: str) -> None:
        if runner.session == session:
            runner.session, runner.status = None, "offline"
            self.stop_listening(runner, runner.wake)

    def listen(self, runner: Runner, session: str, wake: Callable[[], object]) -> None:
        """The runner counts as alive, and can be offered a job, until it stops listening."""
        self.open_session(runner, session, runner.version or "0")
        runner.wake = wake
        self._seek_job(runner)

    def stop_listening(self, runner: Runner, wake: Callable[[], object] | None) -> None:
        if runner.wake is wake:
            runner.wake = None
            self.matcher.remove_runner(runner)
            self._watch_silence(runner)

    def offered_job(self, runner: Runner) -> Job | None:
        """The answer to an idle runner's poll."""
        job = runner.job
        if job is None and not (runner.registered or runner.zombie):
            raise not_found()
        if job is None and self._is_refused(runner):
            raise ApiError(403, f"Runner version v{runner.version} is deprecated and cannot receive messages.")
        return job if job and job.status == "queued" else None

    def acquire(self, runner: Runner) -> Job:
        if runner.job is None:
            raise ApiError(409, "The job is no longer available.")
        if runner.job.status == "queued":
            self._runs.begin(runner.job, runner.id, runner.name, runner.group)
        return runner.job

    def lose(self, runner: Runner, held_for: float) -> None:
        """Fail the runner's job. The registration stays, busy, for `held_for` seconds."""
        job = runner.job
        if job is None or job.status != "in_progress":
            raise ValueError(f"Runner {runner.name} is not running a job")
        runner.job = job.runner = None
        runner.status, runner.held_until = "offline", self._timers.now() + held_for
        self._by_secret.pop(runner.secret, None)
        self._timers.after(held_for, lambda: self.forget(runner))
        _wake(runner)
        self._runs.finish(job, "failure", f"The self-hosted runner: {runner.name} lost communication with the server.")

    def reconsider(self) -> None:
        """Match queued jobs to idle runners again, after a rule of assignment has changed."""
        for runner in [*self.matcher.idle_runners(), *self.by_id.values()]:
            self._seek_job(runner)
            if runner.wake and self._is_refused(runner):
                _wake(runner)

    def _is_refused(self, runner: Runner) -> bool:
        return self._releases.refuses(runner.version or "0")

    def _seek_job(self, runner: Runner) -> None:
        idle = runner.wake and runner.registered and not runner.job and not runner.held_until
        if not idle or self._is_refused(runner) or any(re.search(pattern, runner.name) for pattern in self.starved):
            self.matcher.remove_runner(runner)
        elif not self.paused and (job := self.matcher.job_for(runner)):
            self._offer(job, runner)
        else:
            self.matcher.add_runner(runner)

    def _seek_runner(self, job: Job) -> None:
        if not self.paused and (runner := self.matcher.runner_for(job)):
            self._offer(job, runner)
        else:
            self.matcher.add_job(job)

    def _offer(self, job: Job, runner: Runner) -> None:
        """The runner counts as busy from now on. The job stays queued until the runner acquires it."""
        self.matcher.remove_job(job)
        self.matcher.remove_runner(runner)
        job.runner, runner.job = runner, job

        def give_up() -> None:
            if runner.job is job:
                self._withdraw_offer(runner)

        self._timers.after(_PICKUP_SECONDS, give_up)
        _wake(runner)

    def _withdraw_offer(self, runner: Runner) -> None:
        job = runner.job
        if job and job.status == "queued":
            job.runner = runner.job = None
            self._seek_runner(job)

    def _on_job(self, action: str, job: Job) -> None:
        runner = job.runner
        if action == "queued" and job.status == "queued":
            self._seek_runner(job)
        elif action == "cancelling" and runner:
            _wake(runner)
        elif action == "completed" and runner is None:
            self.matcher.remove_job(job)
        elif action == "completed" and runner:
            job.runner = runner.job = None
            if job.runner_id is None:
                # Deferred, so that the runner is not offered a sibling job that is about to be cancelled.
                self._timers.after(0, lambda: self._seek_job(runner))
            else:
                self.forget(runner)

    def _watch_silence(self, runner: Runner) -> None:
        heard_at = runner.last_heard_at = self._timers.now()

        def is_silent() -> bool:
            return runner.wake is None and runner.last_heard_at == heard_at

        def mark_offline() -> None:
            if is_silent():
                runner.session, runner.status = None, "offline"

        def fail_job() -> None:
            if is_silent() and runner.job and runner.job.status == "in_progress":
                self.lose(runner, held_for=0)

        def expire() -> None:
            if is_silent():
                self.forget(runner)

        for seconds, action in ((_OFFLINE_SECONDS, mark_offline), (_LOST_SECONDS, fail_job), (_UNUSED_SECONDS, expire)):
            self._timers.after(seconds, action)


def _wake(runner: Runner) -> None:
    if runner.wake:
        runner.wake()
