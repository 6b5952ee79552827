"""Primary and secondary rate limits. A test may change the numbers at any time."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from sandbox.github.errors import ApiError
from sandbox.github.model import Credential, Scope

CORE, REGISTRATION = "core", "actions_runner_registration"
SECONDARY_MESSAGE = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."

_HOUR = 3600
_ANONYMOUS_PER_HOUR = 60
_READ_POINTS, _WRITE_POINTS = 1, 5


@dataclass
class _Window:
    reset: int = 0
    used: int = 0


class Limits:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.enabled = True  # if False, as on most GHES installations, no rate limit headers are sent either
        self.core_per_hour: int | None = None  # None: 5,000, and more for an installation with many repositories
        self.registrations_per_hour = 10_000
        self.registrations_per_five_minutes = 1_500
        self.points_per_minute = 900
        self.server_seconds_per_minute = 90.0
        self._clock = clock
        self._windows: dict[tuple[str, str], _Window] = defaultdict(_Window)
        self._recent: dict[Hashable, deque[float]] = defaultdict(deque)
        self._server_time: dict[str, deque[tuple[float, float]]] = defaultdict(deque)  # when, and how many seconds

    def admit(self, credential: Credential, resource: str, method: str, endpoint: str) -> None:
        if not self.enabled:
            return
        spent = self._server_time[credential.name]
        while spent and spent[0][0] <= self._clock() - 60:
            spent.popleft()
        if sum(seconds for _, seconds in spent) >= self.server_seconds_per_minute:
            raise ApiError(403, SECONDARY_MESSAGE, {"Retry-After": "60"})
        points = _READ_POINTS if method == "GET" else _WRITE_POINTS
        self._spend((credential.name, method, endpoint), self.points_per_minute // points, 60, 403)
        if not self.state(credential, resource)["remaining"]:
            raise ApiError(403, f"API rate limit exceeded for {credential.name}.")

    def admit_registration(self, scope: Scope) -> None:
        if self.enabled:
            self._spend(scope, self.registrations_per_five_minutes, 300, 429)

    def spend_server_time(self, credential: Credential, seconds: float) -> None:
        if seconds and self.enabled:
            self._server_time[credential.name].append((self._clock(), seconds))

    def charge(self, credential: Credential, resource: str) -> None:
        self._window(credential, resource).used += 1

    def state(self, credential: Credential, resource: str) -> dict[str, int]:
        window = self._window(credential, resource)
        limit = self.registrations_per_hour if resource == REGISTRATION else self._core_limit(credential)
        return {"limit": limit, "remaining": max(limit - window.used, 0), "reset": window.reset, "used": window.used}

    def headers(self, credential: Credential, resource: str) -> dict[str, str]:
        if not self.enabled:
            return {}
        state = {**self.state(credential, resource), "resource": resource}
        return {f"X-RateLimit-{name.title()}": str(value) for name, value in state.items()}

    def _core_limit(self, credential: Credential) -> int:
        if credential.kind == "anonymous":
            return _ANONYMOUS_PER_HOUR
        if self.core_per_hour is not None:
            return self.core_per_hour
        app = credential.app
        repositories = len(app.repositories or app.owner.repositories) if app else 0
        return min(5_000 + 50 * max(repositories - 20, 0), 12_500)

    def _window(self, credential: Credential, resource: str) -> _Window:
        window = self._windows[credential.name, resource]
        if window.reset <= self._clock():
            window.reset, window.used = math.ceil(self._clock()) + _HOUR, 0
        return window

    def _spend(self, key: Hashable, allowed: int, seconds: int, status: int) -> None:
        now, recent = self._clock(), self._recent[key]
        while recent and recent[0] <= now - seconds:
            recent.popleft()
        if len(recent) >= allowed:
            wait = math.ceil(recent[0] + seconds - now) if recent else seconds
            raise ApiError(status, SECONDARY_MESSAGE, {"Retry-After": str(wait)})
        recent.append(now)
