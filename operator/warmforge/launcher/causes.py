"""Why a compile missed, found by comparing its record with that of the last compile of the same source."""

import os

from warmforge.launcher.hashing import hash_of
from warmforge.launcher.invocation import Invocation, with_previous
from warmforge.launcher.record import ScanRecord

_MOST_PATHS = 20
_MOST_OPTIONS = 5


def for_record(arguments: list[str]) -> list[str]:
    """A macro's value may be a secret, and a fork may read the record. Two bytes of its hash still show a change."""
    words = []
    for previous, word in with_previous(arguments):
        if word not in ("-D", "-U"):
            whole = previous + word if previous in ("-D", "-U") else word
            value = whole.partition("-D")[2].partition("=")[2]  # also in -Xcompiler=-DNAME=value
            words.append(f"{whole.removesuffix(value)}#{hash_of(value)[:4]}" if value else whole)
    return words


def cause_of_miss(
    call: Invocation, record: ScanRecord, earlier: ScanRecord | None, is_same_plan: bool
) -> tuple[str, str]:
    """The cause and its detail, as `AgentConnection.send_note` takes them."""
    if record.needs_scan == "temporary-folder":
        return "temporary-folder", ""
    if earlier is None:
        return "new", ""
    if programs := _changed(earlier.programs, record.programs):
        return "compiler", programs[0]
    options = [f"added {word}" for word in record.arguments if word not in earlier.arguments]
    options += [f"removed {word}" for word in earlier.arguments if word not in record.arguments]
    files = _changed(earlier.files, record.files)
    if not is_same_plan and not (files and _options_but_macros(record) == _options_but_macros(earlier)):
        return "flags", ", ".join(options[:_MOST_OPTIONS])
    if files and files[0] == next(iter(record.files)):
        return "source", ""
    if files:
        return "header", "\n".join(_for_display(call, path) for path in files[:_MOST_PATHS])
    return "evicted" if record.key == earlier.key else "volatile", ""


def _changed(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """Edited files if there are any, because an edit also explains what came or went with it."""
    edited = [path for path, digest in after.items() if before.get(path, digest) != digest]
    return edited or [path for path in after if path not in before] or [path for path in before if path not in after]


def _options_but_macros(record: ScanRecord) -> list[str]:
    return [word for word in record.arguments if not word.startswith(("-D", "-U"))]


def _for_display(call: Invocation, path: str) -> str:
    root = call.environment.get("WARMFORGE_CHECKOUT") or call.environment.get("GITHUB_WORKSPACE")
    whole = os.path.normpath(os.path.join(call.folder, path))
    return whole.removeprefix(f"{root.rstrip('/')}/") if root else whole
