"""The published queue: the queued jobs and API quotas that the operator sees on GitHub.

The operator writes it to a ConfigMap, so that `warmforge why` and `warmforge status` need only a kubeconfig.
After a restart, the operator reads the runs in it first.
"""

from pydantic import Field

from warmforge.api.values import Model

NAME = "warmforge-queue"
KEY = "queue.json.gz"
MAX_JOBS = 20_000  # only the oldest jobs are published, because a ConfigMap holds 1 MiB
MAX_WORKFLOWS = 5_000


class JobGroup(Model):
    """Queued jobs with the same repository, labels and reason to wait."""

    api_url: str
    repository: str
    labels: list[str]
    reason: str | None = None  # why these jobs get no pod, whatever their pool's state
    message: str = ""
    jobs: list[tuple[int, int, int]]  # id, run id, and when it was queued


class CredentialStatus(Model):
    """The API quota and the webhook activity of one credential, for one organization or repository."""

    api_url: str
    scope: str
    secret_name: str
    quota: int | None = None  # requests an hour
    quota_left: int | None = None
    webhook_at: int | None = None  # the last signed delivery since the operator started
    polling_behind_seconds: int | None = None  # how late polling is for active repositories and for our runs
    quiet_repositories: int | None = None  # those with no recent activity
    quiet_round_seconds: int | None = None  # how long it takes to poll each of them once


class PublishedQueue(Model):
    version: int = 1
    groups: list[JobGroup] = Field(default_factory=list)
    left_out: int = 0  # how many jobs exceeded MAX_JOBS
    links: list[CredentialStatus] = Field(default_factory=list)
    workflows: list[tuple[str, str, str]] = Field(default_factory=list)  # that use our labels: API, repository, path
    refused_webhook_at: int | None = None  # the last delivery with a wrong signature
