"""Which part of the cache a job may read and write."""

import hashlib
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from warmforge.protocol.repositories import LOWER_CASE_FULL_NAME

TRUSTED = "trusted"
FORKS = "forks"  # files that fork jobs downloaded without secrets, and that are therefore public

_OWN = r"(pr-[0-9]{1,18}|run-[0-9]{1,18}|ref-[0-9a-f]{32})"
_POOL = r"pool-[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?"

Scope = Annotated[str, Field(pattern=rf"^(trusted|forks|{_POOL}|{_OWN}(\.{_POOL})?)$")]


def pull_request_scope(number: int) -> str:
    return f"pr-{number}"


def run_scope(run_id: int) -> str:
    return f"run-{run_id}"


def ref_scope(ref: str) -> str:
    """The ref is hashed, because a scope becomes a folder's name, and a branch's author must not choose that."""
    return f"ref-{hashlib.sha256(ref.encode(errors='replace')).hexdigest()[:32]}"


def pool_scope(pool: str) -> str:
    """What trusted jobs write in place of `trusted`, on a machine that an untrusted job may have controlled."""
    return f"pool-{pool}"


def within_pool(scope: str, pool: str) -> str:
    """An untrusted job's own scope on an exposed machine, such as `pr-7.pool-docker`. Other pools do not read it."""
    return f"{scope}.{pool_scope(pool)}"


def is_within_pool(scope: str) -> bool:
    return ".pool-" in scope


def stays_in_pool(scope: str, pool: str) -> bool:
    return pool_scope(pool) == (scope if scope.startswith("pool-") else scope.partition(".")[2])


def filled_by_trusted_jobs(scope: str) -> bool:
    """Many jobs read such a scope, so it has other rules for quota and expiry than a pull request's scope."""
    return scope == TRUSTED or scope.startswith("pool-")


class CacheAccess(BaseModel):
    model_config = ConfigDict(frozen=True)

    repository: str = Field(pattern=f"^{LOWER_CASE_FULL_NAME}$")
    repository_id: int | None = Field(default=None, gt=0)  # GitHub's id, because a name can pass to another repository
    read: tuple[Scope, ...]  # tried in order
    write: Scope | None
    # Bazel does not hash the compiler, so its action results are kept apart per image.
    toolchain: str = Field(default="", pattern=r"^[0-9a-f]{0,64}$")
    fork: bool = False  # the job's code may come from a fork, so the job gets no download that could be private
    shares_downloads: bool = False  # a fork's job without secrets: what it downloads is public
