"""One measure of one job over time, as inline SVG."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from statistics import median_low

from warmforge.api.usage import next_month
from warmforge.diagnosis.report.long_term import JobHistory, Period
from warmforge.diagnosis.report.markup import Markup, is_web_address, tag
from warmforge.diagnosis.report.trends import JobRun, RunKind, Trend, percent, when
from warmforge.telemetry.words import span

_WIDTH, _HEIGHT = 320, 140
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 310, 18, 118
_LABEL_WIDTH = 52
_DAY = 86400
_LONGEST_JOINED_GAP = 8  # days; a weekly job still has a line
# Candidates for the top of a time axis. Half of each, for the middle grid line, is a round figure too.
_ROUND_SECONDS = (2, 4, 10, 20, 30, 40, *(60 * minutes for minutes in (1, 2, 4, 6, 10, 20, 30, 40, 60)))


@dataclass(frozen=True, slots=True)
class Measure:
    title: str
    of: Callable[[JobRun | Period], float | None]
    in_words: Callable[[float], str]
    top: float | None = None


def _duration(seconds: float) -> str:
    return span(seconds).removesuffix(" 0s").removesuffix(" 0m")


_HIT_RATE = Measure("Hit rate", lambda run: run.hit_rate, percent, top=1)
MEASURES = (
    Measure("Build time", lambda run: run.build_seconds, _duration),
    Measure("Queue time", lambda run: run.queue_seconds, _duration),
    _HIT_RATE,
)


def chart(trend: Trend, measure: Measure) -> Markup:
    points = [(run, value) for run in trend.runs if (value := measure.of(run)) is not None]
    on_main = [value for run, value in points if run.kind is RunKind.MAIN]
    caption = [tag("b", measure.title)]
    if on_main:
        figures = f"latest {measure.in_words(on_main[-1])}, median {measure.in_words(median_low(on_main))}"
        if measure is _HIT_RATE and (latest := trend.latest) and latest.cache.bypassed:
            figures = f"latest {measure.in_words(on_main[-1])}, but {latest.cache.bypass_share} bypassed"
        caption.append(tag("span", figures))
    if not points:
        return tag("figure", tag("figcaption", *caption), tag("p", "Not recorded for any run.", class_="quiet"))
    top = measure.top or _top([value for _, value in points], on_main)
    frame = _Scales(trend.runs[0].started_at, trend.runs[-1].started_at, top)
    line = " ".join(f"{frame.x(run):.1f},{frame.y(value):.1f}" for run, value in points if run.kind is RunKind.MAIN)
    drawing = tag(
        "svg",
        *frame.axes(measure),
        *_collapse_marks(trend, frame),
        tag("polyline", points=line),
        *(_point(run, value, frame, measure) for run, value in sorted(points, key=lambda p: p[0].kind is RunKind.MAIN)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="group",
        aria_label=f"{measure.title} of {trend.job_name}",
    )
    return tag("figure", tag("figcaption", *caption), drawing)


def daily_chart(job: JobHistory, measure: Measure) -> Markup:
    points = [(day, value) for day, period in job.days.items() if (value := measure.of(period)) is not None]
    caption = tag("figcaption", tag("b", measure.title), tag("span", "mean of each day"))
    if not points:
        return tag("figure", caption, tag("p", "Not recorded for any day.", class_="quiet"))
    values = [value for _, value in points]
    frame = _Scales(_midnight(min(job.days)), _midnight(max(job.days)), measure.top or _top(values, values))
    strokes, previous = [], date.min
    for day, value in points:
        place = f"{frame.x_at(_midnight(day)):.1f} {frame.y(value):.0f}"
        strokes.append(f"L{place}" if (day - previous).days <= _LONGEST_JOINED_GAP else f"M{place}h0")
        previous = day
    drawing = tag(
        "svg",
        *frame.grid(measure),
        *frame.calendar(),
        tag("path", d="".join(strokes), class_="daily"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{measure.title} of {job.job_name} by day",
    )
    return tag("figure", caption, drawing)


def _midnight(day: date) -> float:
    return datetime.combine(day, time(), UTC).timestamp()


def symbol(kind: RunKind, x: float, y: float, *children: str) -> Markup:
    """Kinds differ in shape as well as in colour."""
    if kind is RunKind.UNFINISHED:
        return tag("path", *children, d=f"M{x - 3:.1f} {y - 3:.1f}l6 6m0 -6l-6 6", class_=kind)
    return tag("circle", *children, cx=x, cy=y, r=3, class_=kind)


def _top(values: list[float], on_main: list[float]) -> float:
    """The top of the axis. It is capped, so that one job that hung for six hours does not flatten the line."""
    highest = min(max(values), 3 * max(on_main)) if any(on_main) else max(values)
    return next((top for top in _ROUND_SECONDS if top >= highest), -(-highest // 7200) * 7200)


@dataclass(frozen=True, slots=True)
class _Scales:
    first: float
    last: float
    top: float

    def x(self, run: JobRun) -> float:
        return self.x_at(run.started_at)

    def x_at(self, at: float) -> float:
        share = (at - self.first) / (self.last - self.first) if self.last > self.first else 0.5
        return _LEFT + 6 + share * (_RIGHT - _LEFT - 12)

    def y(self, value: float) -> float:
        """A value that is off the scale is drawn just above the top line."""
        return _TOP - 8.0 if value > self.top else _BOTTOM - value / self.top * (_BOTTOM - _TOP)

    def grid(self, measure: Measure) -> Iterator[Markup]:
        for value in (0, self.top / 2, self.top):
            y = self.y(value)
            yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid")
            yield tag("text", measure.in_words(value), x=_LEFT - 6, y=y + 4, text_anchor="end")

    def calendar(self) -> Iterator[Markup]:
        """Marks the start of each month. A few weeks get their first and last day."""
        starts, at = [], self.first - 1
        while (at := next_month(at)) <= self.last:
            starts.append(at)
        if len(starts) < 2:
            yield from self._ends("%b %d")
            return
        for index, start in enumerate(starts):
            x = self.x_at(start)
            yield tag("line", x1=x, x2=x, y1=_BOTTOM, y2=_BOTTOM + 4, class_="grid")
            if index % -(-len(starts) // 4) == 0:
                label = datetime.fromtimestamp(start, UTC).strftime("%b %Y")
                yield tag("text", label, x=min(x, _WIDTH - _LABEL_WIDTH / 2), y=_HEIGHT - 5, text_anchor="middle")

    def axes(self, measure: Measure) -> Iterator[Markup]:
        yield from self.grid(measure)
        yield from self._ends("%b %d" if self.last - self.first > 3 * _DAY else "%b %d %H:%M")

    def _ends(self, form: str) -> Iterator[Markup]:
        for at, x, anchor in ((self.first, _LEFT, "start"), (self.last, _RIGHT, "end")):
            yield tag("text", datetime.fromtimestamp(at, UTC).strftime(form), x=x, y=_HEIGHT - 5, text_anchor=anchor)


def _collapse_marks(trend: Trend, frame: _Scales) -> Iterator[Markup]:
    labelled_at = float("-inf")
    for collapse in trend.collapses:
        x = frame.x(collapse.run)
        yield tag("line", tag("title", collapse.sentence), x1=x, x2=x, y1=_TOP - 4, y2=_BOTTOM, class_="collapse")
        middle = min(x, _WIDTH - _LABEL_WIDTH / 2)
        if middle - labelled_at >= _LABEL_WIDTH:  # the list below the charts names them all
            labelled_at = middle
            yield tag("text", collapse.run.sha[:7], x=middle, y=_TOP - 8, text_anchor="middle", class_="commit")


def _point(run: JobRun, value: float, frame: _Scales, measure: Measure) -> Markup:
    details = f"{measure.in_words(value)} at {run.sha[:7]}, {when(run.started_at)}. {run.description}."
    drawn = symbol(run.kind, frame.x(run), frame.y(value), tag("title", details))
    return tag("a", drawn, href=run.url, tabindex=-1) if is_web_address(run.url) else drawn
