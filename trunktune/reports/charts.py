"""Draw charts as SVG that takes its text colour from the page around it."""

import io
import math
from collections.abc import Sequence
from datetime import date

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from trunktune.contenders.contender import CANDIDATE
from trunktune.metrics import metric_named
from trunktune.models.stored import History
from trunktune.reports.cascade_report import CascadeReport
from trunktune.reports.report import ReportManifest

MAX_WEEKS_NAMED = 3
FIGURE_SIZE = (4.6, 2.7)
"""In inches. The text of a wider figure is too small to read once a phone has shrunk it."""
_PLOT_TITLES = {"kl": "KL", "answer_tokens": "answer length", "unfinished": "share unfinished"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def training_chart(history: History) -> Markup:
    """Plot each measure of the objective apart, so that the plots can wrap on a narrow screen."""
    curves = {"loss": history.losses, **history.measures}
    if history.watched != "loss":
        del curves["loss"]  # A policy gradient's loss says nothing about progress.
    plots = [
        _training_plot(name, values, history.validation if index == 0 else [])
        for index, (name, values) in enumerate(curves.items())
    ]
    return Markup("").join(plots)


def _training_plot(
    name: str, values: Sequence[float], validation: Sequence[tuple[int, float]]
) -> Markup:
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.plot(
        range(1, len(values) + 1), values, ".-" if len(values) < 20 else "-", label="training"
    )
    axes.set_xlabel("step")
    title = _PLOT_TITLES.get(name, name)
    if name == "loss" and max(values, default=0) > 0:
        title = "loss, on a log scale"
        axes.set_yscale("log", nonpositive="mask")
        decades = math.log10(max(values) / min(value for value in values if value > 0))
        axes.yaxis.set_major_locator(LogLocator(subs=(1,) if decades > 3 else (1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:.3g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_title(title, loc="left", fontsize=10)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    if validation:
        axes.plot(*zip(*validation, strict=True), "o-", label="validation")
        axes.legend(frameon=False)
    return _to_svg(figure)


def learning_curve(points: Sequence[tuple[int, float, float, float]], metric: str) -> Markup:
    """Plot points that each hold a number of training records, a score, and its interval's ends."""
    records, scores, lows, highs = zip(*points, strict=True)
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    axes.plot(records, scores, "o-")
    axes.fill_between(records, lows, highs, alpha=0.2)
    axes.set_xscale("log")
    axes.set_xticks(records, [f"{count:,}" for count in records])
    axes.minorticks_off()
    axes.set_xlabel("training records, on a log scale")
    _name_score_axis(axes, metric, " on validation data,\nwith 95% confidence intervals")
    axes.spines[["top", "right"]].set_visible(False)
    return _to_svg(figure)


def cascade_chart(cascade: CascadeReport) -> Markup:
    """Plot the pair's score against the share that the model answers, as the threshold moves."""
    assert cascade.share is not None
    assert cascade.score is not None
    assert cascade.fallback_score is not None
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    shares = [point.share for point in cascade.curve]
    axes.plot(shares, [point.score for point in cascade.curve], label="the pair")
    alone = "the fallback alone"
    axes.axhline(cascade.fallback_score, color="gray", linestyle="--", linewidth=1, label=alone)
    axes.plot(cascade.share, cascade.score, "o", label=f"the threshold of {cascade.threshold:g}")
    axes.set_xlim(-0.02, 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("share of the test items that the model answers")
    _name_score_axis(axes, cascade.metric)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return _to_svg(figure)


def weekly_chart(report: ReportManifest) -> Markup:
    """Plot each week's score for the candidate, with its interval, and for its main opponent."""
    overview = report.overview
    assert overview
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    axes = figure.subplots()
    for name, style in ((CANDIDATE.name, "o-"), (report.main_opponent, ".--")):
        weeks = [week for week in report.weeks if name in week.scores]
        mondays = date2num([date.fromisoformat(week.value) for week in weeks])
        scores = [week.scores[name] for week in weeks]
        axes.plot(mondays, [score.value for score in scores], style, label=overview.label(name))
        if name == CANDIDATE.name:
            lows, highs = [score.low for score in scores], [score.high for score in scores]
            axes.fill_between(mondays, lows, highs, alpha=0.2, linewidth=0)
    named = [week.value for week in report.weeks[:: math.ceil(len(report.weeks) / MAX_WEEKS_NAMED)]]
    axes.set_xticks(date2num(list(map(date.fromisoformat, named))), named)
    _name_score_axis(axes, str(overview.metric))
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    axes.spines[["top", "right"]].set_visible(False)
    return _to_svg(figure)


def _name_score_axis(axes: Axes, metric: str, detail: str = "") -> None:
    axes.set_title(metric + detail, loc="left", fontsize=10)
    if metric_named(metric).is_share:
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")


@rc_context({"svg.fonttype": "none", "svg.hashsalt": "trunktune"})
def _to_svg(figure: Figure) -> Markup:
    image = io.StringIO()
    figure.savefig(image, format="svg", transparent=True, metadata=_NO_METADATA)
    drawing = image.getvalue().replace("#000000", "currentColor")
    return Markup(drawing[drawing.index("<svg") :])
