"""The error of a failed call to GitHub. Its cause appears in the pool's conditions, and says what to fix."""

from warmforge.api.reasons import Cause, Reason


class GitHubError(Exception):
    def __init__(self, reason: Reason, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.cause = Cause(reason, message)
        self.status = status

    @property
    def transient(self) -> bool:
        return self.cause.reason in (Reason.GITHUB_UNAVAILABLE, Reason.RATE_LIMITED, Reason.CONNECTING)


def as_github_error(error: Exception) -> GitHubError:
    """Wraps any exception, so that one pool's malformed URL or unexpected answer cannot crash the operator."""
    if isinstance(error, GitHubError):
        return error
    message = f"Talking to GitHub failed with {type(error).__name__}: {error}. Check github.url and github.apiUrl."
    return GitHubError(Reason.GITHUB_UNAVAILABLE, message)
