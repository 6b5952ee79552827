"""The faults that a test can switch on, as `github.faults`."""

from sandbox.github.faults import Fault
from sandbox.github.model import Runner
from sandbox.github.world import World


class FaultSwitches:
    """A request pattern is a regular expression searched in "METHOD /path", a webhook pattern in the action.

    `times=None` lasts until the returned fault, or everything, is cleared.
    """

    def __init__(self, world: World) -> None:
        self._world = world

    def fail_requests(
        self, pattern: str = "", status: int = 502, *, times: int | None = None, retry_after: int | None = None
    ) -> Fault:
        """403 and 429 read as a secondary rate limit."""
        return self._add(Fault("fail", pattern, times, status, retry_after))

    def lose_replies(self, pattern: str, *, times: int | None = 1, status: int = 0) -> Fault:
        """Do the work, then cut the connection, or answer with `status`."""
        return self._add(Fault("lose", pattern, times, status))

    def delay_replies(self, pattern: str, seconds: float, *, times: int | None = None) -> Fault:
        """Do the work, then answer after so many real seconds."""
        return self._add(Fault("delay", pattern, times, seconds=seconds))

    def drop_webhooks(self, pattern: str = "", *, times: int | None = None) -> Fault:
        return self._add(Fault("drop", pattern, times))

    def repeat_webhooks(self, pattern: str = "", *, times: int | None = None) -> Fault:
        return self._add(Fault("repeat", pattern, times))

    def hold_webhooks(self) -> None:
        with self._world.locked():
            self._world.webhooks.held = self._world.webhooks.held or []

    def release_webhooks(self, *, reverse: bool = False) -> None:
        with self._world.locked():
            self._world.webhooks.release(reverse)

    def report_idle(self, name: str) -> None:
        """The runner reads as not busy, and deleting it succeeds while its job carries on."""
        with self._world.locked():
            self._runner(name).reported_idle = True

    def forget_runner(self, name: str, *, silently: bool = False) -> None:
        """Remove the registration. An idle runner then exits, unless `silently`: then it keeps listening."""
        with self._world.locked():
            runner = self._runner(name)
            runner.zombie = silently
            self._world.fleet.forget(runner)

    def starve_runners(self, pattern: str = "") -> None:
        """Runners whose names match never get a job."""
        with self._world.locked():
            self._world.fleet.starved.append(pattern)
            self._world.fleet.reconsider()

    def refuse_versions_below(self, version: str) -> None:
        with self._world.locked():
            self._world.releases.set_minimum(version)
            self._world.fleet.reconsider()

    def lose_runner(self, name: str, *, delete_refused_for: float = 600) -> None:
        """Fail the runner's job now, as GitHub does by itself after 10 minutes of silence."""
        with self._world.locked():
            self._world.fleet.lose(self._runner(name), delete_refused_for)

    def clear(self) -> None:
        """End every active fault, and deliver held webhooks."""
        with self._world.locked():
            self._world.faults.clear()
            self._world.webhooks.release(reverse=False)
            self._world.releases.set_minimum("0")
            self._world.fleet.starved.clear()
            for runner in self._world.fleet.by_id.values():
                runner.reported_idle = False
            self._world.fleet.reconsider()

    def _add(self, fault: Fault) -> Fault:
        with self._world.locked():
            return self._world.faults.add(fault)

    def _runner(self, name: str) -> Runner:
        for by_name in self._world.fleet.by_name.values():
            if name.lower() in by_name:
                return by_name[name.lower()]
        raise LookupError(f"No runner is registered as {name}")
