"""From the launcher's notes to the sentences of the job's log."""

import pytest

from tests.support.notes import note
from warmforge.agent.build_report import EndFindings, report_build
from warmforge.agent.compile_notes import CompileTally
from warmforge.agent.uncached import BuildOutputs
from warmforge.protocol.messages import FinalReport, JobReport, ToolCounts


def tally_of(notes):
    tally = CompileTally()
    for each in notes:
        tally.add(each)
    return tally


def report(notes=(), tools=None, is_new_image=False, **outputs):
    tally = tally_of(notes)
    counts = {"ccache": (tally.hits, tally.missed)} if tools is None else tools
    used = {tool: ToolCounts(hits=hits, misses=misses) for tool, (hits, misses) in counts.items()}
    return report_build(tally, used, EndFindings(outputs=BuildOutputs(**outputs), is_new_image=is_new_image))


def test_the_time_saved_the_header_that_most_misses_include_and_the_share_that_bypassed():
    notes = [
        *[note("hit", seconds=20.5)] * 4,
        note("miss", "source"),
        note("miss", "header", "a.h\na.h\na.h"),
        *[note("miss", "header", "b.h\nconfig.h")] * 2,
        note("miss", "header", "config.h"),
        note("bypass", "option", "-save-temps"),
    ]
    assert report(notes, objects=10).sentences() == [
        "The cache saved 1m 22s of compile time, summed over all its hits.",
        "The cause of 4 of 5 misses: a changed header (config.h in 3 of them).",
        "1 of 10 compiles (10%) bypassed the cache. "
        "The cause: an option whose effects the cache cannot track (-save-temps).",
    ]


@pytest.mark.parametrize(
    ("misses", "bazel", "on_a_new_image", "otherwise"),
    [
        ([("compiler", "/usr/bin/gcc")], (0, 0), "image", "compiler"),
        ([("header", "a.h\n/usr/include/stdio.h")], (0, 0), "image", "header"),
        ([("header", "a.h")], (0, 0), "header", "header"),
        ([("header", "/tmp/pip-1/a.h")], (0, 0), "header", "header"),
        ([("flags", "-O3"), ("flags", "-O3"), ("compiler", "/usr/bin/gcc")], (0, 0), "flags", "flags"),
        ([], (1, 9), "image", None),
        ([], (9, 1), None, None),
    ],
)
def test_a_new_image_is_blamed_only_for_what_it_explains(misses, bazel, on_a_new_image, otherwise):
    for is_new, cause in ((True, on_a_new_image), (False, otherwise)):
        found = report([note("miss", *miss) for miss in misses], {"bazel": bazel}, is_new).summary.miss_cause
        assert (found and found.cause) == cause


@pytest.mark.parametrize(
    ("hits", "tools", "outputs", "expected"),
    [
        pytest.param(20, None, {"objects": 30}, (10, 30, "unreached"), id="a third is uncached"),
        pytest.param(20, None, {"objects": 5}, (0, 20, None), id="the build cleaned up"),
        pytest.param(99, None, {"objects": 100}, (0, 99, None), id="one stripped copy"),
        pytest.param(0, {"ccache": (9, 1)}, {"objects": 10}, (0, 10, None), id="the project's own ccache"),
        pytest.param(2, {"sccache": (10, 0)}, {"objects": 2}, (0, 2, None), id="sccache's results for CUDA"),
        pytest.param(2, None, {"crates": 8, "library_crates": 6}, (8, 10, "cargo"), id="cargo"),
        pytest.param(2, {"sccache": (2, 0)}, {"crates": 8, "library_crates": 6}, (8, 10, "cargo"), id="no wrapper"),
        pytest.param(0, {"sccache": (5, 1)}, {"crates": 8, "library_crates": 6}, (0, 6, None), id="cached crates"),
        pytest.param(0, {"sccache": (6, 0)}, {"crates": 8}, (0, 6, None), id="cargo check"),
        pytest.param(0, {"sccache": (4, 0)}, {"crates": 8, "library_crates": 6}, (2, 6, "cargo-incremental")),
    ],
)
def test_compiles_that_sent_no_note_are_estimated(hits, tools, outputs, expected):
    summary = report([note("hit")] * hits, tools, **outputs).summary
    assert (summary.bypassed, summary.compiles, summary.bypass_cause and summary.bypass_cause.cause) == expected
    assert summary.is_estimate == bool(summary.bypassed)


def test_cargo_is_named_even_beside_a_more_common_cause():
    main, cargo = report([note("bypass", "disabled")] * 3, crates=1).sentences()
    assert "4 of 4 compiles (100%) bypassed the cache. The cause of 3: CCACHE_DISABLE" in main
    assert cargo.startswith("The cause of 1: Cargo")


@pytest.mark.parametrize(
    ("detail", "shown"),
    [
        ("a\r\n::error::b ##[error]c \x1b[2J\u202e\udcff", "a ::error::b ??[error]c  [2J \ufffd"),
        ("added -DKEY=top\nsecret, added -std=c99, removed KEY=1", "added -DKEY=..., added -std=c99, removed KEY=..."),
        ("/" + "é" * 500 + ".h", "/" + "é" * 48 + "..." + "é" * 48 + ".h"),
    ],
    ids=["commands", "secrets", "long"],
)
def test_a_detail_is_made_harmless(detail, shown):
    assert report([note("miss", "flags", detail)]).summary.miss_cause.detail == shown


def test_nonsense_is_not_counted():
    odd = [b"", b"\xff\0=\0", b"outcome=hit", note("won"), *(note("hit", seconds=n) for n in ("nan", "inf", -5, "x"))]
    summary = report([*odd, note("miss", "::error"), note("bypass", "cargo")]).summary
    assert (summary.compiles, summary.saved_seconds) == (6, 0)
    assert (summary.miss_cause.cause, summary.bypass_cause.cause) == ("other", "other")


def test_memory_is_bounded_and_a_common_header_is_still_found_after_a_restart():
    rare = (note("miss", "header", "\n".join(f"{n}-{m}.h" for m in range(30))) for n in range(300))
    tally = tally_of([*rare, *(note("miss", "header", f"{n}.h\nlate.h") for n in range(2000))])
    assert len(tally.misses["header"].details) <= 2000
    restored = CompileTally.model_validate_json(tally.abridged().model_dump_json())
    restored.add(note("miss", "header", "late.h"))
    found = report_build(restored, {}, EndFindings()).summary.miss_cause
    assert (found.count, found.detail, found.detail_count) == (2301, "late.h", 2001)


def test_the_largest_report_fits_a_termination_message():
    build = report([note("miss", "flags", '"' * 9000), note("bypass", "wrapper", "😀" * 9000)]).summary
    job = JobReport(repository="r" * 256, event_name="e" * 128, sha="a" * 64)
    tools = dict.fromkeys(("bazel", "ccache", "sccache"), ToolCounts(hits=10**9, misses=10**9))
    assert len(FinalReport(job=job, tools=tools, build=build).model_dump_json().encode()) < 2500
