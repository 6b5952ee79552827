"""Follows the sidecar `job` from the pool's image to the job's: whether it runs, or why it never will."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from warmforge.api.reasons import Cause, Reason

PULL_DEADLINE = 3600
PULL_ATTEMPTS = 3  # for a fault that may pass; GitHub's runner tries `docker pull` as often
OUT_OF_MEMORY = Cause(
    Reason.OUT_OF_MEMORY,
    "The job's container ran out of memory. Raise resources.memory, or run fewer compilers at once.",
)
PULL_TIMED_OUT = Cause(
    Reason.IMAGE_PULL_FAILED,
    "The job's container did not start within an hour. See the Events of its node, and check the registry's speed.",
)
_PASSING = re.compile(
    r"[: ](429|5[0-9][0-9]) [A-Z]|toomanyrequests|timeout|timed out|deadline exceeded|connection re(set|fused)|\bEOF\b"
    r"|QPS exceeded|server misbehaving|context canceled"
)
_WRAPPING = re.compile(
    r'Failed to pull image "[^"]*": |rpc error: code = \w+ desc = '
    r'|failed to (pull and unpack image|resolve reference) "[^"]*": '
)


class ImageChange(BaseModel, frozen=True):
    """A pod's one request for an image. It is stored on the pod."""

    image: str
    has_credentials: bool = False
    asked_at: float
    # The sidecar as it was then.
    old_image: str
    old_container_id: str
    old_image_id: str
    old_started_at: float  # by the node's clock, like the times of Events
    # The kubelet restarts a container only if its image's name changes. So a job that names the pool's own image
    # gets it by way of the agent's image.
    detour: Literal["none", "leaving", "returned"] = "none"
    # Set once the job's container runs.
    container_id: str = ""
    image_id: str = ""


@dataclass(frozen=True, slots=True)
class ContainerExit:
    container_id: str
    code: int
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class JobSidecar:
    """What the pod shows of the sidecar. While the kubelet pulls, that is still the container from before."""

    image: str  # in the pod's spec
    container_id: str
    image_id: str
    running: bool
    started_at: float
    exits: tuple[ContainerExit, ...]  # newest first
    agent_image: str
    agent_image_id: str


@dataclass(frozen=True, slots=True)
class KubeletWarning:
    """An Event about the sidecar. A pod's status does not show why a container that ran before cannot start again."""

    message: str
    count: int
    last_seen: float


def has_left(change: ImageChange, sidecar: JobSidecar) -> bool:
    return not sidecar.running or sidecar.container_id != change.old_container_id


def is_new(change: ImageChange, sidecar: JobSidecar) -> bool:
    """Whether the status describes a container that was made after the request, and not for the detour."""
    on_detour = change.detour != "none" and sidecar.image_id == sidecar.agent_image_id
    return sidecar.container_id not in ("", change.old_container_id) and not on_detour


def may_be_restart(change: ImageChange, sidecar: JobSidecar) -> bool:
    """A new container of the old image: two names for one image, or a restart that the kubelet is about to replace."""
    return change.detour == "none" and sidecar.image_id == change.old_image_id


def ran_out_of_memory(change: ImageChange, sidecar: JobSidecar) -> bool:
    return any(end.reason == "OOMKilled" and end.container_id != change.old_container_id for end in sidecar.exits)


def why_ended(change: ImageChange, sidecar: JobSidecar) -> Cause:
    if ran_out_of_memory(change, sidecar):
        return OUT_OF_MEMORY
    end = sidecar.exits[0] if sidecar.exits else None
    detail = f"exit code {end.code}: {end.message[-500:] or end.reason}" if end else "no reason given"
    if change.container_id:
        fix = "Check that no step kills the container's first process."
        return Cause(Reason.CONTAINER_FAILED, f"The job's container ended before the job ({detail}). {fix}")
    return _not_started(change, detail)


def why_stuck(change: ImageChange, sidecar: JobSidecar, warnings: Sequence[KubeletWarning], pool: str) -> Cause | None:
    """None while the container may still start."""
    recent = sorted((w for w in warnings if w.last_seen >= change.old_started_at), key=lambda w: w.last_seen)
    if pulls := [w for w in recent if w.message.startswith(f'Failed to pull image "{sidecar.image}"')]:
        may_pass = _PASSING.search(pulls[-1].message.replace(sidecar.image, ""))
        if not may_pass or sum(w.count for w in pulls) >= PULL_ATTEMPTS:
            return pull_failure(change, pulls[-1].message, pool)
    for warning in recent:
        if warning.message.startswith("Error: ") and not re.match(r"Error: (Err)?ImagePull", warning.message):
            return _not_started(change, warning.message.removeprefix("Error: ")[-500:])
    return None


def pull_failure(change: ImageChange, kubelet_message: str, pool: str) -> Cause:
    said = _WRAPPING.sub("", kubelet_message).strip()[-400:].rstrip(".")
    secret = f"an admin must add a Secret with the login to the imagePullSecrets of pool {pool}"
    if change.has_credentials:
        fix = f"A container pool cannot use container.credentials: if the image is private, {secret}."
    else:
        fix = f"Check the name and the tag. If the image is private, {secret}."
    return Cause(Reason.IMAGE_PULL_FAILED, f"Cannot pull {change.image}: {said}. {fix}")


def _not_started(change: ImageChange, detail: str) -> Cause:
    fix = "The image must be for the node's architecture, and needs /bin/sh."
    return Cause(Reason.CONTAINER_FAILED, f"A container of {change.image} cannot start ({detail}). {fix}")
