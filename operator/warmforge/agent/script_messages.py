"""Parses what the scripts post: `NAME=value` pairs, each ended by a zero byte, which no shell variable can contain."""

from pathlib import Path

from pydantic import ValidationError

from warmforge.agent import event
from warmforge.protocol.messages import ContainerFailure, ContainerRequest, GpuProbe, JobReport, RegisterRequest

MAX_REPORT_BYTES = 16 << 10
_FROM_VARIABLES = ("repository", "run_id", "run_attempt", "event_name", "ref", "sha", "workflow_ref")


def read_report(body: bytes, runner_dir: Path) -> JobReport:
    """The started hook's report. `from_fork` comes from the event's file, even if the rest of the report is invalid."""
    try:
        named = _variables(body.decode()).get("GITHUB_EVENT_PATH")
    except ValueError:
        named = None
    from_fork = event.shows_fork(runner_dir / (named or event.USUAL_PATH))
    return parse_report(body).model_copy(update={"from_fork": from_fork})


def parse_report(body: bytes) -> JobReport:
    """Any invalid input gives the empty report, which identifies no job."""
    try:
        variables = _variables(body.decode())
        fields = {name: variables.get(f"GITHUB_{name.upper()}") for name in _FROM_VARIABLES}
        return JobReport.model_validate({name: value for name, value in fields.items() if value})
    except (ValueError, ValidationError):
        return JobReport()


def parse_registration(body: bytes) -> RegisterRequest:
    try:
        code, _, output = _variables(body.decode(errors="replace"))["gpu_probe"].partition("\n")
        return RegisterRequest(gpus=GpuProbe(exit_code=int(code), output=output))
    except (KeyError, ValueError):
        return RegisterRequest()  # the pod has no GPUs to check


def parse_bazel_note(body: bytes) -> tuple[str, str]:
    try:
        variables = _variables(body.decode())
        return variables["outcome"], variables["detail"]
    except (KeyError, ValueError):
        return "", ""


def parse_pairs(body: bytes) -> dict[str, str]:
    try:
        return _variables(body.decode())
    except ValueError:
        return {}


def parse_container_request(body: bytes) -> ContainerRequest:
    """Invalid input names no image, which the operator refuses."""
    try:
        variables = _variables(body.decode())
        return ContainerRequest(image=variables["image"], has_credentials=bool(variables.get("has_credentials")))
    except (KeyError, ValueError):
        return ContainerRequest()


def parse_container_failure(body: bytes) -> ContainerFailure | None:
    try:
        return ContainerFailure.model_validate(_variables(body.decode()))
    except ValueError:
        return None


def _variables(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split("\0")[:-1])
