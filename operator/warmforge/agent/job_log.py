"""The lines that the hooks print in the job's log."""

from collections.abc import Mapping

from warmforge.protocol.messages import ToolCounts
from warmforge.protocol.tools import CCACHE, SCCACHE
from warmforge.telemetry.words import span


def log_lines(*sentences: str) -> str:
    """Each sentence becomes one prefixed line, so a quoted branch name cannot act as a command such as `::error`."""
    return "".join(f"Warmforge: {' '.join(sentence.split())}\n" for sentence in sentences)


def closing_sentence(
    tools: Mapping[str, ToolCounts], seconds: float | None, pulls: str | None = None, bypassed: int = 0
) -> str:
    """Compiles that bypassed the cache count against the compiler cache with most hits, so that it cannot say 100%."""
    compiler_caches = [tool for tool in tools if tool in (CCACHE.name, SCCACHE.name)]
    main = max(compiler_caches, key=lambda tool: tools[tool].hits, default=None)
    parts = [_describe(tool, counts, bypassed if tool == main else 0) for tool, counts in tools.items()]
    if bypassed and main is None:
        parts.append(f"{counted(bypassed, 'compile')} bypassed the cache")
    parts = [*parts, pulls] if pulls else parts or ["no cache lookups"]
    if seconds is not None:
        parts.append(f"the job took {span(seconds)}")
    return "; ".join(parts) + "."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _describe(tool: str, counts: ToolCounts, bypassed: int = 0) -> str:
    hits, misses = counts.hits, counts.misses
    rate = 1000 * hits // max(hits + misses + bypassed, 1) / 10  # rounded down: 100% means that all hit
    more = f" and {bypassed} bypassed" if bypassed else ""
    return f"{tool} {counted(hits, 'hit')}, {misses} miss{'' if misses == 1 else 'es'}{more} ({rate:g}%)"
