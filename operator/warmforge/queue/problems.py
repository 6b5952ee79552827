"""The lists that polling cannot read, and why. A pool's conditions show the first that concerns it."""

from collections.abc import Callable, Collection

import structlog

from warmforge.api.reasons import Cause, Reason
from warmforge.github.errors import GitHubError
from warmforge.queue.watched import (
    Resource,
    WatchedRun,
    repository_of,
)

_CREDENTIAL_PROBLEMS = (Reason.CREDENTIAL_REFUSED, Reason.RATE_LIMITED, Reason.APP_NOT_INSTALLED)

log = structlog.get_logger(__name__)


class PollingProblems:
    def __init__(self, is_watched: Callable[[Resource], bool], changed: Callable[[], None]) -> None:
        self._is_watched, self._changed = is_watched, changed
        self._failing: dict[Resource, None] = {}
        self._has_credential_problems = False

    def first(self, repositories: Collection[str]) -> Cause | None:
        """Why some of these repositories (of all, if empty) cannot be polled."""
        for resource in list(self._failing):
            repository = repository_of(resource)
            if not self._is_watched(resource):
                del self._failing[resource]
            elif not repositories or (repository and repository.name in repositories):
                return resource.problem
        return None

    def note_failure(self, resource: Resource, error: GitHubError) -> None:
        repository, cause = repository_of(resource), error.cause
        if repository and cause.reason is not Reason.RATE_LIMITED and error.status != 401:
            what = f"run {resource.id} of {repository.name}" if isinstance(resource, WatchedRun) else repository.name
            reason = Reason.REPOSITORY_UNREADABLE if is_refusal(error) else cause.reason
            cause = Cause(reason, f"Cannot poll {what}. {cause.message}")
        if resource.failures > 1 or error.status < 500:  # one 5xx is nothing unusual
            self._set(resource, cause)

    def note_success(self, resource: Resource) -> None:
        self._set(resource, None)
        # One answer shows that these are over, while a quiet list may not be read again for many minutes.
        if self._has_credential_problems:
            self._has_credential_problems = False
            for other in list(self._failing):
                if other.problem and other.problem.reason in _CREDENTIAL_PROBLEMS:
                    self._set(other, None)

    def _set(self, resource: Resource, problem: Cause | None) -> None:
        if problem != resource.problem:
            resource.problem = problem
            if problem:
                self._failing[resource] = None
                self._has_credential_problems |= problem.reason in _CREDENTIAL_PROBLEMS
                log.warning("cannot poll", error=problem.message)
            else:
                self._failing.pop(resource, None)
            self._changed()


def is_refusal(error: GitHubError) -> bool:
    """Whether GitHub refuses this list, rather than failing or refusing the credential."""
    return 300 <= error.status < 500 and error.cause.reason is not Reason.CREDENTIAL_REFUSED
