"""The report's plots, as images that the HTML page carries inside it."""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vqa.evaluation.scores import FREQUENCY_BANDS
from vqa.evaluation.table import BAND_NAMES
from vqa.reporting.rendering import data_address
from vqa.reporting.sweep.intervals import Estimate
from vqa.reporting.sweep.report import Line, Report
from vqa.reporting.sweep.rows import label
from vqa.reporting.sweep.run_scores import read_curves

CURVES = {"train/loss": "Training loss", "val/accuracy": "Validation accuracy (%)"}
STYLE: dict[Any, Any] = {
    "figure.figsize": (4, 3),  # inches: about a phone's width, so that its text is never shrunk much
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}  # Matplotlib's, and the legend's


@dataclass(frozen=True)
class Series:
    """An entry of a legend. The page sets these itself, so that long names wrap."""

    name: str
    colour: str
    marker: str


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    panels: dict[str, str]  # what each shows, and its data: address
    legend: list[Series]


def build_plots(report: Report) -> list[Plot]:
    with matplotlib.rc_context(STYLE):
        plots = [_learning_curves(report.lines), _against_answers(report), _against_frequency(report.lines)]
    return [plot for plot in plots if plot]


def _learning_curves(lines: Sequence[Line]) -> Plot | None:
    panels = {name: Figure().subplots() for name in CURVES}
    legend = {}
    for index, line in enumerate(lines):
        seeds = [read_curves(run.folder, tuple(CURVES)) for run in line.row.finished or line.row.runs]
        for name, axes in panels.items():
            curves = [seed[name] for seed in seeds]
            epochs = sorted({epoch for curve in curves for epoch in curve})
            if not epochs:
                continue
            values = [[curve[epoch] for curve in curves if epoch in curve] for epoch in epochs]
            x = np.array(epochs) + 1
            style = _style(index)
            axes.plot(x, [np.mean(v) for v in values], markersize=3, **style)
            axes.fill_between(
                x, [*map(min, values)], [*map(max, values)], color=style["color"], alpha=0.15, lw=0
            )
            legend[index] = line.label
    for name, axes in panels.items():
        axes.set(xlabel="Epoch", ylabel=CURVES[name])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    drawn = [axes for axes in panels.values() if axes.lines]
    note = "The mean over seeds; the band spans the lowest and highest."
    return _finish(drawn, legend, "Learning curves", note)


def _against_answers(report: Report) -> Plot | None:
    if "answers" not in report.columns:
        return None
    others = [column for column in report.columns if column != "answers"]
    series: dict[str, dict[int | None, Estimate]] = defaultdict(dict)
    for line in report.lines:
        if line.accuracy and "answers" in line.row.settings:
            series[label(line.row, others)][line.row.settings["answers"]] = line.accuracy.estimate
    sizes = sorted({size for points in series.values() for size in points}, key=lambda size: size or np.inf)
    axes = Figure().subplots()
    _points(axes, sizes, dict(enumerate(series.values())))
    axes.set_xticks(range(len(sizes)), ["all" if size is None else str(size) for size in sizes])
    axes.set(xlabel="Answers that the classifier can give", ylabel="Accuracy (%)")
    return _finish(
        [axes], dict(enumerate(series)), "Accuracy against the number of answers", "With 95% intervals."
    )


def _against_frequency(lines: Sequence[Line]) -> Plot | None:
    series = {
        index: {name: accuracy.estimate for name, accuracy in line.by_frequency.items()}
        for index, line in enumerate(lines)
        if line.by_frequency
    }
    axes = Figure().subplots()
    _points(axes, FREQUENCY_BANDS, series)
    axes.set_xticks(
        range(len(FREQUENCY_BANDS)), [BAND_NAMES[band].removesuffix(" times") for band in FREQUENCY_BANDS]
    )
    axes.set(xlabel="Times that training saw the true answer", ylabel="Accuracy (%)")
    legend = {index: lines[index].label for index in series}
    return _finish([axes], legend, "Accuracy against answer frequency", "With 95% intervals.")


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
    return {
        "color": f"C{index % 10}",
        "linestyle": ("-", "--", ":", "-.")[turn],
        "marker": list(MARKERS)[turn],
    }


def _finish(panels: Sequence[Axes], legend: dict[int, str], title: str, note: str) -> Plot | None:
    if not legend:
        return None
    series = [
        Series(name, to_hex(_style(index)["color"]), MARKERS[_style(index)["marker"]])
        for index, name in legend.items()
    ]
    return Plot(title, note, {axes.get_ylabel(): _svg_address(axes) for axes in panels}, series)


def _svg_address(axes: Axes) -> str:
    picture = io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return data_address(picture.getvalue(), "image/svg+xml")
