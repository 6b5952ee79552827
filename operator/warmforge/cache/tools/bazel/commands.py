"""Decides on which machines a Bazel action's result may be reused, from the action's command and outputs."""

import re
from enum import Enum, auto

from warmforge.cache.tools.bazel.protobuf import MalformedMessage, fields

_ARGUMENTS, _VARIABLES, _OUTPUT_FILES, _OUTPUT_PATHS = 1, 2, 3, 7
_ASKS_THE_MACHINE = re.compile(
    rb"""(?:^|[=,;:"']|(?:arch|architecture|cpu|tune) +)native(?![\w/.-])|-xhost\b"""
    rb"|nvidia-smi|rocm-smi|rocminfo|(?:nvptx|amdgpu)-arch|__nvcc_device_query|/proc/cpuinfo|\blscpu\b",
    re.IGNORECASE,
)
# For a symlink with an absolute target, Bazel uploads the target's content, so a hit would give a file in its place.
# The quantifiers are possessive, which keeps a search linear in the command's length.
_LINK = re.compile(rb"""\bln(?P<options>(?: ++-[\w-]++)++)(?P<absolute> ++["']?[/$`])?""")
_SYMBOLIC = re.compile(rb" (?:--symbolic|-[a-rt-zA-Z]*+s[a-zA-Z]*+)(?![\w-])")
_OBJECTS = (b".o", b".rlib")


class Reuse(Enum):
    ANY_MACHINE = auto()
    THIS_MACHINE = auto()
    NOWHERE = auto()


def command_hash(action: bytes) -> str:
    return _hash(b"".join(fields(action, 1)))


def tree_hashes(result: bytes) -> set[str]:
    return {_hash(digest) for folder in fields(result, 3) for digest in fields(folder, 3)}


def has_empty_folder(tree: bytes) -> bool:
    """Such a result is not cached, because Bazel does not recreate an empty folder on a hit."""
    return any(not child for child in fields(tree, 2))


def allowed_reuse(command: bytes, may_hide_native: bool) -> Reuse:
    """`may_hide_native` says that `native` is written somewhere in the workspace or the build's options."""
    arguments = list(fields(command, _ARGUMENTS))
    if any(_may_link_absolutely(argument) for argument in arguments):
        return Reuse.NOWHERE
    return Reuse.THIS_MACHINE if _depends_on_machine(command, arguments, may_hide_native) else Reuse.ANY_MACHINE


def _may_link_absolutely(argument: bytes) -> bool:
    return any(link["absolute"] and _SYMBOLIC.search(link["options"]) for link in _LINK.finditer(argument))


def _hash(digest: bytes) -> str:
    name = b"".join(fields(digest, 1))
    if not re.fullmatch(rb"[0-9a-f]{64}", name):
        raise MalformedMessage("not a SHA-256")
    return name.decode()


def _depends_on_machine(command: bytes, arguments: list[bytes], may_hide_native: bool) -> bool:
    variables = {b"".join(fields(pair, 1)): b"".join(fields(pair, 2)) for pair in fields(command, _VARIABLES)}
    if not arguments or b"TEST_SRCDIR" in variables:
        return True
    if any(_ASKS_THE_MACHINE.search(text) for text in (*arguments, *variables.values())):
        return True
    outputs = (*fields(command, _OUTPUT_FILES), *fields(command, _OUTPUT_PATHS))
    objects = [path for path in outputs if path.endswith(_OBJECTS)]
    # Bazel uploads no inputs, so neither a parameter file nor a script can be read here.
    has_parameter_file = any(argument.startswith(b"@") for argument in arguments)
    if has_parameter_file and any(b"/external/" in path for path in objects):
        return True  # `may_hide_native` does not cover an external repository's rules
    is_plain_compile = objects and b"-c" in arguments[2:] and arguments[0].startswith((b"/", b"external/"))
    return may_hide_native and (has_parameter_file or not is_plain_compile)
