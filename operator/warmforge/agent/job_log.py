"""The lines that the hooks print in the job's log."""

from collections.abc import Mapping

from warmforge.protocol.messages import ToolCounts
from warmforge.telemetry.words import span


def log_lines(*sentences: str) -> str:
    """Each sentence becomes one prefixed line, so a quoted branch name cannot act as a command such as `::error`."""
    return "".join(f"Warmforge: {' '.join(sentence.split())}\n" for sentence in sentences)


def closing_sentence(tools: Mapping[str, ToolCounts], seconds: float | None, pulls: str | None = None) -> str:
    parts = [_describe(tool, counts) for tool, counts in tools.items()]
    parts = [*parts, pulls] if pulls else parts or ["no cache lookups"]
    if seconds is not None:
        parts.append(f"the job took {span(seconds)}")
    return "; ".join(parts) + "."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _describe(tool: str, counts: ToolCounts) -> str:
    hits, misses = counts.hits, counts.misses
    rate = 1000 * hits // max(hits + misses, 1) / 10  # rounded down: 100% means no miss
    return f"{tool} {counted(hits, 'hit')}, {misses} miss{'' if misses == 1 else 'es'} ({rate:g}%)"
