"""Reads from the runner's own log whether it has connected to GitHub. The runner has no other way to tell.

Read this only while the pod has no job, because job code can write that log.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from warmforge.protocol.messages import MAX_CONNECTION_ERROR, RunnerConnection

_ENTRY = re.compile(r"\[[\d: -]+Z \w+ +\w+\] (?P<text>.*)")
_FAILED_REQUEST = re.compile(r"request to \S+ failed")
_INNER_EXCEPTION = " ---> "
# Types of exceptions, notes on retries, and the parts of a URL that may be secret.
_NOISE = re.compile(
    r"(?:\w+\.)+\w*Exception(?: \(\w+\))?: |^Attempt \d+ of |,? see inner exception\.| The operation will be retried.*"
    r"|(?<=://)[^/\s]*@|\?\S*"
)


def read_connection(runner_dir: Path) -> RunnerConnection | None:
    try:
        return parse_connection(_lines(sorted((runner_dir / "_diag").glob("Runner_*.log"))))
    except OSError:
        return None


def parse_connection(lines: Iterable[str]) -> RunnerConnection | None:
    """None if the log shows no attempt, so that a runner which words its log differently is never given up on."""
    attempted = exception_follows = inner_counts = False
    errors: list[str] = []
    for line in lines:
        if not (entry := _ENTRY.match(line)):
            if inner_counts and line.startswith(_INNER_EXCEPTION):
                errors.append(line.removeprefix(_INNER_EXCEPTION))
            continue
        text, inner_counts = entry["text"], False
        if text == "Session created." or text.endswith("Listening for Jobs"):
            return RunnerConnection(connected=True)
        if attempted and _FAILED_REQUEST.search(text):
            errors, inner_counts = [text], True
        elif exception_follows:
            errors.append(text)
            inner_counts = True
        attempted = attempted or text == "Attempt to create session."
        exception_follows = text == "Catch exception during create session."
    return RunnerConnection(connected=False, error=_summary(errors)) if attempted else None


def _summary(errors: Iterable[str]) -> str:
    summary = ""
    for error in errors:
        if (sentence := _NOISE.sub("", error).strip().rstrip('."')) not in summary:
            summary += f"{sentence}. "
    return summary.rstrip()[:MAX_CONNECTION_ERROR]


def _lines(logs: Iterable[Path]) -> Iterator[str]:
    for log in logs:
        with log.open(errors="replace") as file:
            yield from file
