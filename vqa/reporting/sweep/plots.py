"""The report's plots, as pictures that the HTML page carries inside it."""

import base64
import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vqa.evaluation.scores import FREQUENCY_BANDS
from vqa.reporting.sweep.intervals import Estimate
from vqa.reporting.sweep.report import Line, Report
from vqa.reporting.sweep.rows import label
from vqa.reporting.sweep.run_scores import read_curves

CURVES = {"train/loss": "Training loss", "val/accuracy": "Validation accuracy (%)"}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, so it has every script's letters
    "svg.hashsalt": "report",
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    source: str  # a data: address


def build_plots(report: Report) -> list[Plot]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        plots = [_learning_curves(report.lines), _against_answers(report), _against_frequency(report.lines)]
    return [plot for plot in plots if plot]


def _learning_curves(lines: Sequence[Line]) -> Plot | None:
    figure = Figure()
    panels = dict(zip(CURVES, figure.subplots(1, len(CURVES)), strict=True))
    legend = {}
    for index, line in enumerate(lines):
        seeds = [read_curves(run.folder, tuple(CURVES)) for run in line.row.finished or line.row.runs]
        for name, axes in panels.items():
            curves = [seed[name] for seed in seeds]
            epochs = sorted({epoch for curve in curves for epoch in curve})
            if not epochs:
                continue
            values = [[curve[epoch] for curve in curves if epoch in curve] for epoch in epochs]
            x, style = np.array(epochs) + 1, _style(index)
            axes.plot(x, [np.mean(v) for v in values], markersize=3, **style)
            axes.fill_between(
                x, [*map(min, values)], [*map(max, values)], color=style["color"], alpha=0.15, lw=0
            )
            legend[index] = line.label
    for name, axes in panels.items():
        axes.set(xlabel="Epoch", ylabel=CURVES[name])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _finish(
        figure, legend, "Learning curves", "The mean over seeds; the band spans the lowest and highest."
    )


def _against_answers(report: Report) -> Plot | None:
    if "answers" not in report.columns:
        return None
    others = [column for column in report.columns if column != "answers"]
    series: dict[str, dict[int | None, Estimate]] = defaultdict(dict)
    for line in report.lines:
        if line.accuracy and "answers" in line.row.settings:
            series[label(line.row, others)][line.row.settings["answers"]] = line.accuracy.estimate
    sizes = sorted({size for points in series.values() for size in points}, key=lambda size: size or np.inf)
    figure = Figure()
    axes = figure.subplots()
    _points(axes, sizes, dict(enumerate(series.values())))
    axes.set_xticks(range(len(sizes)), ["all" if size is None else str(size) for size in sizes])
    axes.set(xlabel="Answers that the classifier can give", ylabel="Accuracy (%)")
    return _finish(
        figure, dict(enumerate(series)), "Accuracy against the number of answers", "With 95% intervals."
    )


def _against_frequency(lines: Sequence[Line]) -> Plot | None:
    series = {
        index: {name: accuracy.estimate for name, accuracy in line.by_frequency.items()}
        for index, line in enumerate(lines)
        if line.by_frequency
    }
    figure = Figure()
    axes = figure.subplots()
    _points(axes, FREQUENCY_BANDS, series)
    axes.set_xticks(range(len(FREQUENCY_BANDS)), FREQUENCY_BANDS)
    axes.set(xlabel="Times the true answer was seen in training", ylabel="Accuracy (%)")
    legend = {index: lines[index].label for index in series}
    return _finish(figure, legend, "Accuracy against answer frequency", "With 95% intervals.")


def _points(axes: Axes, categories: Sequence[Any], series: dict[int, dict[Any, Estimate]]) -> None:
    """Each series is shifted a little, so that the intervals do not hide one another."""
    for position, (index, points) in enumerate(series.items()):
        shift = 0.25 * ((position + 0.5) / len(series) - 0.5)
        shown = [(x + shift, points[name]) for x, name in enumerate(categories) if name in points]
        values = np.array([estimate.value for _, estimate in shown])
        margins = np.array([estimate.margin or 0 for _, estimate in shown])
        bars = np.clip([np.minimum(margins, values), np.minimum(margins, 100 - values)], 0, None)
        axes.errorbar([x for x, _ in shown], values, bars, markersize=5, elinewidth=1, **_style(index))


def _style(index: int) -> dict[str, Any]:
    turn = index // 10 % 4
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[turn], "marker": "os^D"[turn]}


def _finish(figure: Figure, legend: dict[int, str], title: str, note: str) -> Plot | None:
    if not legend:
        return None
    # XML has no way to hold most control characters.
    names = [
        textwrap.fill("".join(c if c.isprintable() else " " for c in name), 140) for name in legend.values()
    ]
    columns = 2 if len(names) > 4 and max(map(len, names)) < 65 else 1
    handles = [Line2D([], [], **_style(index)) for index in legend]
    figure.set_size_inches(10, 3.8)
    figure.tight_layout()
    figure.legend(handles, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", bbox_inches="tight", metadata={"Date": None})
    return Plot(title, note, "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode())
