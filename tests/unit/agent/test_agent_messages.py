import pytest
import tenacity

from warmforge.agent.client import OperatorUnavailable, seconds_to_wait
from warmforge.agent.job_log import closing_sentence, log_lines
from warmforge.agent.script_messages import parse_report
from warmforge.protocol.messages import JobReport, ToolCounts


def test_a_report_keeps_its_values_as_text_and_skips_empty_ones():
    body = "GITHUB_REF=refs/heads/a=b\nü\0GITHUB_RUN_ID=7\0GITHUB_RUN_ATTEMPT=\0OTHER=1\0".encode()
    assert parse_report(body) == JobReport(ref="refs/heads/a=b\nü", run_id=7)


@pytest.mark.parametrize("flaw", [b"GITHUB_RUN_ID=-1\0", b"GITHUB_REF=\xff\0", b"no value\0"])
def test_one_flaw_voids_the_whole_report(flaw):
    assert parse_report(b"GITHUB_REPOSITORY=acme/app\0" + flaw) == JobReport()


def test_text_from_outside_cannot_start_a_line_of_the_log():
    assert log_lines("branch\n::error::x\r::stop") == "Warmforge: branch ::error::x ::stop\n"


@pytest.mark.parametrize(
    ("tools", "seconds", "sentence"),
    [
        ({}, None, "no cache lookups."),
        ({"bazel": ToolCounts(hits=9999, misses=1)}, 61, "bazel 9999 hits, 1 miss (99.9%); the job took 1m 1s."),
        ({"ccache": ToolCounts(hits=1)}, 7380, "ccache 1 hit, 0 misses (100%); the job took 2h 3m."),
    ],
)
def test_the_closing_sentence(tools, seconds, sentence):
    assert closing_sentence(tools, seconds) == sentence


@pytest.mark.parametrize(
    ("tools", "sentence"),
    [
        ({"ccache": ToolCounts(hits=20)}, "ccache 20 hits, 0 misses and 10 bypassed (66.6%)."),
        ({"bazel": ToolCounts(hits=2)}, "bazel 2 hits, 0 misses (100%); 10 compiles bypassed the cache."),
        ({}, "10 compiles bypassed the cache."),
    ],
)
def test_the_closing_sentence_counts_what_bypassed_the_cache(tools, sentence):
    assert closing_sentence(tools, None, bypassed=10) == sentence


@pytest.mark.parametrize(
    ("attempt", "retry_after", "least", "most"),
    [(1, "", 0.1, 0.2), (5000, "", 5, 5.1), (1, "42", 42, 42), (1, "999999", 300, 300), (1, "tomorrow", 0.1, 0.2)],
)
def test_retries_start_quickly_and_honour_retry_after(attempt, retry_after, least, most):
    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = attempt
    state.set_exception((OperatorUnavailable, OperatorUnavailable("busy", retry_after), None))
    assert least <= seconds_to_wait(state) <= most
