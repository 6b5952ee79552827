"""The report as one file that needs nothing else, and runs no script."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from warmforge.diagnosis.cache_use import cache_sentences
from warmforge.diagnosis.report.charts import MEASURES, chart, daily_chart, symbol
from warmforge.diagnosis.report.contents import CACHE_HEADER, HEADER, MONTHS_HEADER, UsageReport
from warmforge.diagnosis.report.long_term import JobHistory, Period
from warmforge.diagnosis.report.markup import Markup, is_web_address, tag
from warmforge.diagnosis.report.trends import Collapse, RunKind, Trend, when

_HEAD = Markup(
    '<meta charset="utf-8">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="referrer" content="no-referrer">'
)
_LEGEND = {
    RunKind.MAIN: "Passed on the main branch",
    RunKind.OTHER: "Pull request, tag or other branch",
    RunKind.UNFINISHED: "Failed, cancelled or lost",
}


def render(report: UsageReport) -> str:
    style = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"Warmforge report, {report.month}"), tag("style", style))
    *rows, total = report.cells()
    months, compiles = report.month_cells(), report.cache_cells()
    body = tag(
        "body",
        tag("h1", "Warmforge report"),
        tag("p", f"Namespace {report.namespace}, as of {when(report.made_at)}.", class_="quiet"),
        tag("h2", f"Cost in {report.month}"),
        _table(HEADER, rows, total, "costs"),
        tag("p", report.note, class_="quiet"),
        *([tag("h2", "Cost by month"), _table(MONTHS_HEADER, months)] if months else []),
        *([tag("h2", "Compiles"), _table(CACHE_HEADER, compiles, kind="compiles")] if compiles else []),
        tag("h2", "Jobs over time"),
        *_jobs(report),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _table(
    header: Sequence[str], rows: Iterable[Sequence[str]], total: Sequence[str] | None = None, kind: str = "months"
) -> Markup:
    def row(cells: Sequence[str]) -> Markup:
        return tag("tr", *(tag("td", cell) for cell in cells))

    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in header)))
    foot = [tag("tfoot", row(total))] if total else []
    table = tag("table", head, tag("tbody", *map(row, rows)), *foot, class_=kind)
    return tag("div", table, class_="wide")


def _jobs(report: UsageReport) -> Iterator[Markup]:
    if not (report.trends or report.histories):
        yield tag("p", "No finished job is on record.", class_="quiet")
        return
    keys = (
        tag("li", tag("svg", symbol(kind, 6, 6), viewBox="0 0 12 12", aria_hidden="true"), meaning)
        for kind, meaning in _LEGEND.items()
    )
    yield tag("ul", *keys, class_="legend")
    histories = {(job.repository, job.workflow, job.job_name): job for job in report.histories}
    for trend in report.trends:
        yield _job(trend, histories.pop((trend.repository, trend.workflow, trend.job_name), None))
    for job in sorted(histories.values(), key=lambda job: not job.job_name):
        yield _job_without_runs(job)
    scale = "Hover over a run for its figures, or click to open its job. A run above the top line is off the scale."
    yield tag("p", f"Times are in UTC. {scale}", class_="quiet")


def _job(trend: Trend, history: JobHistory | None) -> Markup:
    line = f"the line follows {trend.branch}" if trend.branch else "no run on a main branch"
    return tag(
        "section",
        tag("h3", trend.job_name),
        tag("p", " · ".join(filter(None, (trend.repository, trend.workflow, line))), class_="quiet"),
        tag("div", *(chart(trend, measure) for measure in MEASURES), class_="charts"),
        *map(_collapse, trend.collapses),
        *_latest(trend),
        *(_long_term(history) if history and len(history.days) > 1 else ()),
    )


def _latest(trend: Trend) -> Iterator[Markup]:
    if (run := trend.latest) and (run.cache.compiles or run.cache.miss_cause):
        sentences = (tag("li", sentence) for sentence in cache_sentences(run.cache))
        yield tag("h4", f"The last run, at commit {run.sha[:7]}")
        yield tag("ul", *sentences, class_="latest")


def _job_without_runs(job: JobHistory) -> Markup:
    if job.job_name:
        where = " · ".join(filter(None, (job.repository, job.workflow)))
        return tag("section", tag("h3", job.job_name), tag("p", where, class_="quiet"), *_long_term(job))
    what = "Jobs that GitHub never named, and the rarest names of a month that had too many."
    return tag("section", tag("h3", "Other jobs"), tag("p", what, class_="quiet"), _months(job))


def _long_term(job: JobHistory) -> Iterator[Markup]:
    yield tag("h4", f"By day, on {job.branch}" if job.branch else "By day, on all branches")
    yield tag("div", *(daily_chart(job, measure) for measure in MEASURES), class_="charts")
    yield tag("details", tag("summary", "By month"), _months(job))


def _months(job: JobHistory) -> Markup:
    def cells(period: Period) -> Iterator[str]:
        yield from (str(period.all_runs.jobs), str(period.all_runs.passed), f"{period.all_runs.cost:.2f}")
        for measure in MEASURES:
            yield "" if (value := measure.of(period)) is None else measure.in_words(value)

    header = ("Month", "Jobs", "Passed", "Cost", *(measure.title for measure in MEASURES))
    return _table(header, ((month, *cells(period)) for month, period in job.months().items()))


def _collapse(collapse: Collapse) -> Markup:
    url = collapse.run.url
    link = [" ", tag("a", "Open the job", href=url)] if is_web_address(url) else []
    return tag("p", collapse.sentence, *link, class_="finding")
