"""The report as one file that needs nothing else, and runs no script."""

from collections.abc import Iterator
from importlib.resources import files

from warmforge.diagnosis.report.charts import MEASURES, chart, symbol
from warmforge.diagnosis.report.contents import HEADER, UsageReport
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
    body = tag(
        "body",
        tag("h1", "Warmforge report"),
        tag("p", f"Namespace {report.namespace}, as of {when(report.made_at)}.", class_="quiet"),
        tag("h2", f"Cost in {report.month}"),
        _costs(report),
        tag("p", report.note, class_="quiet"),
        tag("h2", "Jobs over time"),
        *_jobs(report.trends),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _costs(report: UsageReport) -> Markup:
    *rows, total = (tag("tr", *(tag("td", cell) for cell in cells)) for cells in report.cells())
    header = tag("tr", *(tag("th", name, scope="col") for name in HEADER))
    return tag("div", tag("table", tag("thead", header), tag("tbody", *rows), tag("tfoot", total)), class_="wide")


def _jobs(trends: list[Trend]) -> Iterator[Markup]:
    if not trends:
        yield tag("p", "No finished job is on record. Records are kept for 30 days.", class_="quiet")
        return
    keys = (
        tag("li", tag("svg", symbol(kind, 6, 6), viewBox="0 0 12 12", aria_hidden="true"), meaning)
        for kind, meaning in _LEGEND.items()
    )
    yield tag("ul", *keys, class_="legend")
    yield from map(_job, trends)
    scale = "Hover over a run for its figures, or click to open its job. A run above the top line is off the scale."
    yield tag("p", f"Times are in UTC. {scale}", class_="quiet")


def _job(trend: Trend) -> Markup:
    line = f"the line follows {trend.branch}" if trend.branch else "no run on a main branch"
    return tag(
        "section",
        tag("h3", trend.job_name),
        tag("p", " · ".join(filter(None, (trend.repository, trend.workflow, line))), class_="quiet"),
        tag("div", *(chart(trend, measure) for measure in MEASURES), class_="charts"),
        *map(_collapse, trend.collapses),
    )


def _collapse(collapse: Collapse) -> Markup:
    url = collapse.run.url
    link = [" ", tag("a", "Open the job", href=url)] if is_web_address(url) else []
    return tag("p", collapse.sentence, *link, class_="finding")
