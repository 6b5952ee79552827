"""The labels and annotations that hold a runner's state: for each, its type, and how it is read and written.

A pod's node can edit them, so a value that cannot be decoded reads as None. If it made the whole pod unreadable, a
node could hide from the operator that it has the pod's volume.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from warmforge.api import names
from warmforge.api.features import LONGEST_HOLD
from warmforge.api.values import Json, parse_time, precise_timestamp
from warmforge.model import State
from warmforge.policy.job_container import ImageChange
from warmforge.protocol.messages import ContainerFailure, JobReport, Verdict

T = TypeVar("T")
Message = TypeVar("Message", bound=BaseModel)
Assignment = tuple[str, str | None]  # an annotation's key and its new text


@dataclass(frozen=True)
class PodAnnotation(Generic[T]):
    key: str
    decode: Callable[[str], T | None]
    encode: Callable[[T], str] = str

    def read(self, metadata: Json) -> T | None:
        text = metadata.get("annotations", {}).get(self.key)
        return None if text is None else self.decode(text)

    def to(self, value: T | None) -> Assignment:
        """An argument for `patch`. None removes the annotation."""
        return self.key, None if value is None else self.encode(value)


def read_state(metadata: Json) -> State:
    try:
        return State(metadata["labels"].get(names.STATE, ""))
    except ValueError:
        return State.BUSY  # written by a newer operator; assuming a job is the safe guess


def patch(uid: str, *assignments: Assignment, state: State | None = None) -> Json:
    """A JSON merge patch that applies only to the pod with this UID."""
    labels = {"labels": {names.STATE: state.value}} if state else {}
    return {"metadata": {"uid": uid, "annotations": dict(assignments)} | labels}


def decode_message(model: type[Message], text: str) -> Message | None:
    try:
        return model.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _time(text: str) -> float | None:
    seconds = parse_time(text, default=math.nan)
    return None if math.isnan(seconds) else seconds


def _whole_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 20 else None


def _price(text: str) -> float | None:
    try:
        return price if 0 <= (price := float(text)) < math.inf else None
    except ValueError:
        return None


def _hold_seconds(text: str) -> int | None:
    return min(int(text[:12]), LONGEST_HOLD) if text.isdecimal() else None


# Part of a new pod's manifest, and never changed.
REVISION = PodAnnotation[str](names.REVISION, str)
PLACEMENT_REVISION = PodAnnotation[str](names.PLACEMENT_REVISION, str)
PLACEMENT = PodAnnotation[str](names.PLACEMENT, str)
CREATED = PodAnnotation[float](names.CREATED, _time, precise_timestamp)
GPU_COUNT = PodAnnotation[int](names.GPU_COUNT, _whole_number)
AVOIDED_NODES = PodAnnotation[str](names.AVOIDED_NODES, str)

# Written by the transitions in `warmforge.controller.runners.lifecycle`.
STATE_SINCE = PodAnnotation[float](names.STATE_SINCE, _time, precise_timestamp)
RUNNER_ID = PodAnnotation[int](names.RUNNER_ID, _whole_number)
REGISTRATION_REVISION = PodAnnotation[str](names.REGISTRATION_REVISION, str)
PRICE = PodAnnotation[float](names.PRICE, _price)  # a new pod's manifest has it too
GPUS = PodAnnotation[str](names.GPUS, str)
RESERVED_FOR = PodAnnotation[str](names.RESERVED_FOR, str)
JOB_REPORT = PodAnnotation[JobReport](names.JOB_REPORT, partial(decode_message, JobReport), JobReport.model_dump_json)
JOB_ID = PodAnnotation[int](names.JOB_ID, _whole_number)
VERDICT = PodAnnotation[Verdict](names.VERDICT, partial(decode_message, Verdict), Verdict.model_dump_json)
VERDICT_SEAL = PodAnnotation[str](names.VERDICT_SEAL, str)
IMAGE_CHANGE = PodAnnotation[ImageChange](
    names.IMAGE_CHANGE, partial(decode_message, ImageChange), ImageChange.model_dump_json
)
CONTAINER_FAILURE = PodAnnotation[ContainerFailure](
    names.CONTAINER_FAILURE, partial(decode_message, ContainerFailure), ContainerFailure.model_dump_json
)
HELD_SINCE = PodAnnotation[float](names.HELD_SINCE, _time, precise_timestamp)
HOLD_SECONDS = PodAnnotation[int](names.HOLD_SECONDS, _hold_seconds)  # `warmforge hold` sets this too
