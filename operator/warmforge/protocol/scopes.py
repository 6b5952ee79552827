"""Which part of the cache a job may read and write."""

import hashlib
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from warmforge.protocol.repositories import LOWER_CASE_FULL_NAME

TRUSTED = "trusted"
FORKS = "forks"  # downloads that forks made, and so are public

_OWN = r"(pr-[0-9]{1,18}|run-[0-9]{1,18}|ref-[0-9a-f]{32})"
_POOL = r"pool-[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?"

Scope = Annotated[str, Field(pattern=rf"^(trusted|forks|{_POOL}|{_OWN}(\.{_POOL})?)$")]


def pull_request_scope(number: int) -> str:
    return f"pr-{number}"


def run_scope(run_id: int) -> str:
    return f"run-{run_id}"


def ref_scope(ref: str) -> str:
    """Hashed, because whoever names a branch must not choose a path."""
    return f"ref-{hashlib.sha256(ref.encode(errors='replace')).hexdigest()[:32]}"


def pool_scope(pool: str) -> str:
    """What a pool's trusted jobs write in place of `trusted`, where an untrusted job may have had their machine."""
    return f"pool-{pool}"


def within_pool(scope: str, pool: str) -> str:
    """An untrusted job's own scope on such a machine, as `pr-7.pool-docker`. Other pools do not read it."""
    return f"{scope}.{pool_scope(pool)}"


def stays_in_pool(scope: str, pool: str) -> bool:
    return pool_scope(pool) == (scope if scope.startswith("pool-") else scope.partition(".")[2])


def filled_by_trusted_jobs(scope: str) -> bool:
    """For quotas and expiry: many jobs read such a scope, so it is not kept as a pull request's is."""
    return scope == TRUSTED or scope.startswith("pool-")


class CacheAccess(BaseModel):
    model_config = ConfigDict(frozen=True)

    repository: str = Field(pattern=f"^{LOWER_CASE_FULL_NAME}$")
    repository_id: int | None = Field(default=None, gt=0)  # GitHub's, since a name can pass to another repository
    read: tuple[Scope, ...]  # tried in order
    write: Scope | None
    # Bazel does not hash the compiler, so its action results are kept apart per image.
    toolchain: str = Field(default="", pattern=r"^[0-9a-f]{0,64}$")
    fork: bool = False  # its code may come from a fork, so it gets no download that could be private
    shares_downloads: bool = False  # a fork's job without secrets: what it downloads is public
