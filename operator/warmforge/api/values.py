"""Field types that the API server and the operator both check, and how to read their values."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Model(BaseModel):
    """Ignores unknown fields, so that an operator that was rolled back can still read newer objects."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, frozen=True, use_attribute_docstrings=True
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rules(*rule_and_message: tuple[str, str]) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rule_and_message]}


def text(pattern: str, message: str, *more_rules: tuple[str, str], max_length: int = 256) -> Any:
    """A string field. The API server gets the pattern as a CEL rule, so that its error can say what to write."""
    checks = rules((f"self.matches(r'{pattern}')", message), *more_rules)
    return Field(pattern=pattern, max_length=max_length, json_schema_extra=checks)


_DURATION = r"^([0-9]{1,6}(s|m|h))+$"
_CPU = r"^([0-9]*[1-9][0-9]*(\.[0-9]+)?|[0-9]*\.[0-9]*[1-9][0-9]*)m?$"

Duration = Annotated[
    str,
    text(
        _DURATION,
        "write a duration such as 30s, 5m or 1h30m",
        ("self.matches('[1-9]')", "must be longer than zero"),
        max_length=24,
    ),
]
Size = Annotated[
    str,
    text(
        r"^[0-9]{1,9}(\.[0-9]{1,3})?(Ki|Mi|Gi|Ti|k|M|G|T)$",
        "write a number and a Kubernetes unit with no space between, such as 32Gi or 512Mi",
        ("self.matches('[1-9]')", "must be more than zero"),
        max_length=16,
    ),
]
# Untyped in the CRD, because int-or-string would refuse `cpu: 0.5`.
Cpu = Annotated[
    Annotated[int, Field(gt=0, strict=True)]
    | Annotated[float, Field(gt=0, strict=True)]
    | Annotated[str, Field(pattern=_CPU)],
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, "minimum": 0.001, "pattern": _CPU}),
]
ObjectName = Annotated[
    str,
    text(
        r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$",
        "write a Kubernetes name: lower-case letters, digits, '-' and '.'",
        max_length=253,
    ),
]
Image = Annotated[str, text(r"^\S+$", "write an image reference, such as ubuntu:24.04", max_length=512)]
Timestamp = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str = ""
    last_transition_time: Timestamp
    observed_generation: int | None = None


_SECONDS = {"s": 1, "m": 60, "h": 3600}
_FACTORS: dict[str, int | Decimal] = {
    "": 1,
    "m": Decimal("0.001"),
    **{unit: 1000**power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)},
}


def seconds(duration: str) -> int:
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)([smh])", duration))


def amount(quantity: str | float | None) -> float:
    """A Kubernetes quantity in cores or bytes; zero when unset."""
    written = str(quantity or 0)
    number = written.rstrip("mkKMGTPEi")
    return float(Decimal(number) * _FACTORS[written[len(number) :]])


def timestamp(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def precise_timestamp(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(written: str | None, default: float = 0.0) -> float:
    try:
        return datetime.fromisoformat(written).timestamp() if written else default
    except ValueError:
        return default
