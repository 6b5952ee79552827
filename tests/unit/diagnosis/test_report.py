import pytest
from typer.testing import CliRunner

from tests.support.records import PULL_REQUEST, START, explained, history, record
from warmforge.api.usage import Totals
from warmforge.cli.main import app
from warmforge.diagnosis.report.contents import compile_report
from warmforge.diagnosis.report.trends import RunKind, trends_of

BRANCH = {"ref": "refs/heads/feature", "scope": "ref-1"}
RELEASE = {"ref": "refs/heads/release"}
UNTRUSTED = {"scope": "ref-1"}


@pytest.mark.parametrize(
    ("runs", "days"),
    [
        pytest.param([95, 96, 3, 95], [2], id="one bump"),
        pytest.param([0, 95, 96], [], id="a cold start"),
        pytest.param([0, 95, 4], [2], id="right after a cold start"),
        pytest.param([90, 90, 45], [2], id="to half"),
        pytest.param([90, 90, 46], [], id="a dip"),
        pytest.param([40, 45, 0], [], id="never good"),
        pytest.param([95, 95, 95, 2, 3, 1, 2, 0, 0], [3], id="stays low"),
        pytest.param([95, 95, 0, 95, 0], [2, 4], id="twice"),
        pytest.param([95, 90, 80, 70, 60, 50, 45, 40], [], id="a slow decline"),
        pytest.param([20, 20, 100, 20], [], id="one good run is not the usual"),
        pytest.param([95, 95, (0, {"lookups": 9})], [], id="too few lookups"),
        pytest.param([95, (0, {"lookups": 0}), 0], [2], id="across a run with no lookups"),
        pytest.param([95, 95, (0, PULL_REQUEST), 95], [], id="a pull request"),
        pytest.param([95, (0, {"event": "pull_request_target", "scope": "run-1"})], [], id="borrows main's ref"),
        pytest.param([95, (0, {"event": "pull_request", "scope": "run-1"})], [], id="a merged pull request"),
        pytest.param([95, (95, BRANCH), (95, BRANCH), (0, BRANCH)], [], id="a busier branch"),
        pytest.param([95, (95, RELEASE), (95, RELEASE), (0, RELEASE)], [], id="a trusted release branch"),
        pytest.param([95, (0, {"ref": "refs/tags/v1"})], [], id="a trusted tag"),
        pytest.param([(95, {"ref": "refs/heads/trunk"}), (0, {"ref": "refs/heads/trunk"})], [1], id="main is trunk"),
        pytest.param([(95, UNTRUSTED), (0, UNTRUSTED)], [1], id="a pool that trusts nothing"),
        pytest.param([95, (0, {"event": "schedule"})], [1], id="a scheduled run"),
        *(pytest.param([95, (0, {"result": end}), 95], [], id=end) for end in ("Failed", "Cancelled", "Lost", None)),
        *(pytest.param([95, (0, {key: "x"})], [], id=f"other {key}") for key in ("repository", "workflow", "job_name")),
    ],
)
def test_where_the_hit_rate_collapsed(runs, days):
    trends = trends_of(reversed(history(*runs)))
    assert [int(collapse.run.sha[:2]) for trend in trends for collapse in trend.collapses] == days


def test_a_collapse_says_what_changed():
    (bumped,) = trends_of(history(95, (95, PULL_REQUEST), 29))[0].collapses
    assert bumped.sentence == (
        "The hit rate fell from 95% to 29% on 2026-11-30 12:00 UTC, at commit 0202020, after 0000000."
    )
    (rebuilt,) = trends_of(history((95, {"image": "a"}), (0, {"image": "b", "sha": "0" * 40})))[0].collapses
    assert rebuilt.sentence.endswith("which had been built before. The job's image changed too.")


def test_a_jobs_compiles_are_summed_and_a_collapse_names_its_cause():
    warm = {"cache": {"compiles": 100, "bypassed": 0, "saved_seconds": 600}}
    report = compile_report("ci", START, None, {}, history(95, (95, warm), (2, {"cache": explained("config.h")})))
    assert report.cache_cells() == [("acme/app", "build", "2", "10m 45s", "20%", "header: config.h")]
    (collapse,) = report.trends[0].collapses
    assert collapse.sentence.endswith("The cause of 97 of 98 misses: a changed header (config.h).")
    as_json = report.to_json()
    assert (as_json["compiles"][0]["savedSeconds"], as_json["collapses"][0]["missCause"]["detail"]) == (645, "config.h")


def test_a_job_of_pull_requests_alone_has_no_line():
    (trend,) = trends_of([*history((95, PULL_REQUEST), (0, BRANCH)), record(3, 0, job_name="")])
    assert (trend.branch, [run.kind for run in trend.runs]) == (None, [RunKind.OTHER, RunKind.OTHER])


def test_a_month_has_its_own_totals_and_is_judged_against_the_one_before():
    december = {
        "gpu": {"": Totals(0, 1800, 3600, 9), "acme/app": Totals(2, 3600, 7200, 3)},
        "cpu": {"a/b": Totals(1, 36, 0, 4)},
    }
    usage, records = {"2026-11": {"gpu": {"acme/app": Totals(3)}}, "2026-12": december}, history(95, 95, 95, 0, 95)
    report = compile_report("ci", START, "2026-12", usage, records)
    assert report.cells() == [
        ("a/b", "cpu", "1", "0.01", "0.00", "4.00"),
        ("acme/app", "gpu", "2", "1.00", "2.00", "3.00"),
        ("(starting and idle)", "gpu", "0", "0.50", "1.00", "9.00"),
        ("Total", "", "3", "1.51", "3.00", "16.00"),
    ]
    (collapse,) = report.to_json()["collapses"]
    assert (len(report.trends[0].runs), collapse["startedAt"], collapse["hitRate"]) == (2, "2026-12-01T12:00:00Z", 0)
    by_default = compile_report("ci", START, None, usage, records)
    assert (by_default.month, by_default.total.jobs, len(by_default.trends[0].runs)) == ("2026-11", 3, 5)


@pytest.mark.parametrize("month", ["2026-13", "december", "12-2026", "2026-12-01", ""])
def test_a_wrong_month_is_refused(month):
    done = CliRunner().invoke(app, ["report", "--month", month, "--kubeconfig", "/nonexistent"])
    assert (done.exit_code, "2026-12" in done.stderr) == (2, True)
