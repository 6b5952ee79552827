"""A step's environment, in the order that Docker and the runner give it. It is bytes, as an image's may be."""

from collections.abc import Mapping, Sequence

Environment = dict[bytes, bytes]

_DEFAULT_PATH = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def to_bytes(text: str) -> bytes:
    """As the runner passes text to a program: UTF-8, up to the first zero byte."""
    return text.encode(errors="replace").partition(b"\0")[0]


def parse_environment(pairs: bytes) -> Environment:
    return {name: value for name, equals, value in (pair.partition(b"=") for pair in pairs.split(b"\0")) if equals}


def with_variables(environment: Environment, variables: Mapping[str, str | None]) -> Environment:
    """None removes a variable."""
    result = {b"PATH": _DEFAULT_PATH} | environment
    for name, value in variables.items():
        if value is None:
            result.pop(to_bytes(name), None)
        elif name and "=" not in name:
            result[to_bytes(name)] = to_bytes(value)
    return result


def with_changes(environment: Environment, before: Environment, after: Environment) -> Environment:
    """Adds what a script changed. Its whole environment would also hold what its shell adds and drops."""
    return environment | {name: value for name, value in after.items() if before.get(name) != value}


def for_step(container: Environment, variables: Mapping[str, str], prepend_path: Sequence[str]) -> Environment:
    environment = with_variables(container, {name: value or "" for name, value in variables.items()})
    if prepend_path:  # this then replaces a PATH that the step sets
        environment[b"PATH"] = b":".join(filter(None, [*map(to_bytes, prepend_path), container.get(b"PATH")]))
    return environment
