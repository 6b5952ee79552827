"""Works out a build's summary from the launcher's notes, the hit counts, and what was found when the build ended."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from warmforge.agent.compile_notes import CauseTally, CompileTally
from warmforge.agent.uncached import BuildOutputs
from warmforge.protocol.build_summary import BuildSummary, CauseCount
from warmforge.protocol.messages import ToolCounts
from warmforge.protocol.tools import BAZEL, CCACHE, SCCACHE
from warmforge.telemetry.words import span

_UNEXPLAINED_SHARE = 0.02  # this many of a build's objects may have another origin than a compile, such as `strip`
_CAUSES_WITH_DETAIL = ("compiler", "flags", "header", "option", "wrapper", "other")


class EndFindings(BaseModel):
    outputs: BuildOutputs = BuildOutputs()
    is_new_image: bool = False


@dataclass(frozen=True, slots=True)
class BuildReport:
    summary: BuildSummary
    cargo: CauseCount | None  # always worth a sentence, because a Rust build gets no cache unless it asks

    def sentences(self) -> list[str]:
        summary, saved, cargo = self.summary, None, None
        if summary.saved_seconds:
            saved = f"The cache saved {span(summary.saved_seconds)} of compile time, summed over all its hits."
        if self.cargo and self.cargo != summary.bypass_cause:
            cargo = summary.explain_bypass(self.cargo)
        return list(filter(None, (saved, summary.miss_sentence(), summary.bypass_sentence(), cargo)))


def report_build(notes: CompileTally, tools: Mapping[str, ToolCounts], findings: EndFindings) -> BuildReport:
    outputs, noted = findings.outputs, notes.hits + notes.missed + notes.bypassed
    # Rust, and a ccache that a project calls by its path, use the cache and send no note.
    unnoted = max(_lookups(tools, CCACHE.name) + _lookups(tools, SCCACHE.name) - notes.hits - notes.missed, 0)
    rust_lookups = min(unnoted, _lookups(tools, SCCACHE.name))
    crates = outputs.library_crates if rust_lookups else outputs.crates
    cached_crates = min(crates, rust_lookups)
    known = noted + unnoted - cached_crates
    if noted and SCCACHE.name in tools:  # it has several results for one CUDA file
        known = min(known, max(noted, outputs.objects))
    unreached = outputs.objects - known if outputs.objects - known > _UNEXPLAINED_SHARE * outputs.objects else 0

    cargo = None
    if crates > cached_crates:
        cargo = CauseCount(cause="cargo-incremental" if cached_crates else "cargo", count=crates - cached_crates)
    estimated = list(filter(None, (cargo, CauseCount(cause="unreached", count=unreached) if unreached else None)))
    bypasses = [*_counts(notes.bypasses), *estimated]
    misses = _counts(notes.misses)
    if findings.is_new_image:
        misses = _blaming_image(misses, notes.system_header_misses, tools.get(BAZEL.name, ToolCounts()))
    summary = BuildSummary(
        compiles=known + unreached + crates,
        bypassed=sum(cause.count for cause in bypasses),
        is_estimate=bool(estimated),
        missed=sum(cause.count for cause in misses),
        saved_seconds=round(notes.saved_seconds),
        miss_cause=max(misses, key=lambda cause: cause.count, default=None),
        bypass_cause=max(bypasses, key=lambda cause: cause.count, default=None),
    )
    return BuildReport(summary, cargo)


def _lookups(tools: Mapping[str, ToolCounts], name: str) -> int:
    return tools[name].hits + tools[name].misses if name in tools else 0


def _counts(causes: Mapping[str, CauseTally]) -> list[CauseCount]:
    counts = []
    for name, tally in causes.items():
        details = tally.details.most_common(1) if name in _CAUSES_WITH_DETAIL else []
        detail, detail_count = details[0] if details else ("", 0)
        counts.append(CauseCount(cause=name, count=tally.compiles, detail=detail, detail_count=detail_count))
    return counts


def _blaming_image(misses: list[CauseCount], system_headers: int, bazel: ToolCounts) -> list[CauseCount]:
    """A new image explains another compiler, changed system headers, and a Bazel build that mostly missed."""
    blamed = {"compiler": sum(cause.count for cause in misses if cause.cause == "compiler"), "header": system_headers}
    rest = []
    for cause in misses:
        if (left := cause.count - blamed.get(cause.cause, 0)) == cause.count:
            rest.append(cause)
        elif left > 0:
            rest.append(CauseCount(cause=cause.cause, count=left))  # its most common header may be the image's
    count = sum(blamed.values()) + (bazel.misses if bazel.misses > bazel.hits else 0)
    return [CauseCount(cause="image", count=count), *rest] if count else rest
