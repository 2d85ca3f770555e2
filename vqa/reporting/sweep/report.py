"""Turns rows into the report's numbers, before any of them is formatted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from vqa.evaluation.scores import FREQUENCY_BANDS
from vqa.evaluation.table import breakdowns_of
from vqa.reporting.subject import Subject, data_name, size_in_words
from vqa.reporting.sweep.intervals import Estimate, difference_interval, mean_interval
from vqa.reporting.sweep.published import Published, find_published
from vqa.reporting.sweep.rows import Row, choose_baselines, label, shared_questions, varying_columns
from vqa.reporting.sweep.run_scores import best_epoch

RARE = "1-20"


@dataclass(frozen=True)
class Accuracy:
    """On all of a split's questions, or on some."""

    questions: int
    estimate: Estimate
    spread: float | None  # the standard deviation over seeds; None for one seed
    difference: Estimate | None  # from the baseline
    compared: int  # how many of the questions the baseline has too


@dataclass
class Line:
    """What the report says of one row."""

    row: Row
    label: str
    baseline: Row | None
    published: Published | None
    published_scores: dict[str, float]
    accuracy: Accuracy | None = None
    shared: Accuracy | None = None  # on the questions that all rows have, if some row has others
    by_frequency: dict[str, Accuracy] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # WUPS and the like, averaged over seeds
    types: dict[str, dict[str, float]] = field(default_factory=dict)  # by breakdown, then by label
    parameters: int | None = None
    epochs: list[int] = field(default_factory=list)  # of each seed's best checkpoint
    training_seconds: float | None = None


@dataclass(frozen=True)
class Report:
    title: str
    split: str
    columns: list[str]
    lines: list[Line]
    baseline: list[str]  # the selectors, as given

    @property
    def subject(self) -> Subject:
        rows = [line.row for line in self.lines if line.row.runs]
        return Subject(
            data=_listed(data_name(row.runs[0].record.config["data"]) for row in rows),
            split=self.split,
            model=_listed(row.settings.get("model") for row in rows),
            backbone=_listed(row.settings.get("backbone") for row in rows),
        )

    @property
    def size(self) -> str:
        """How much was scored. Empty if nothing was."""
        scored = [line.row.results[0] for line in self.lines if line.row.results]
        return _listed(size_in_words(len(one.images), len(np.unique(one.images))) for one in scored)


def build_report(title: str, rows: Sequence[Row], split: str, baseline: Sequence[str] = ()) -> Report:
    columns = varying_columns(rows)
    baselines = choose_baselines(rows, baseline) if baseline else [None] * len(rows)
    scored = [row for row in rows if row.results]
    shared = shared_questions(scored) if scored else np.array([])
    if all(len(row.results[0].questions) == len(shared) for row in scored):
        shared = shared[:0]
    lines = []
    for row, base in zip(rows, baselines, strict=True):
        line = Line(
            row, label(row, columns), base, find_published(row.settings, split), _published_scores(row, split)
        )
        if outcomes := [run.record.outcome for run in row.runs if run.record.outcome]:
            line.parameters = outcomes[0].parameters
            line.training_seconds = float(np.mean([outcome.training_seconds for outcome in outcomes]))
        line.epochs = [epoch for run in row.finished if (epoch := best_epoch(run.folder))]
        if row.results:
            _add_scores(line, None if base is row else base, shared)
        lines.append(line)
    return Report(title, split, columns, lines, list(baseline))


def _listed(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(name for name in names if name))


def _published_scores(row: Row, split: str) -> dict[str, float]:
    paper = find_published(row.settings, split)
    scores = dict(paper.scores) if paper else {}
    for task in ("open_ended", "multiple_choice"):  # one checkpoint is scored in both forms
        if paper := find_published(row.settings | {"data.task": task}, split):
            scores[f"{task}_accuracy"] = paper.scores["accuracy"]
    return scores


def _add_scores(line: Line, baseline: Row | None, shared: np.ndarray) -> None:
    scores, first = line.row.scores, line.row.results[0]
    theirs = baseline.results[0] if baseline else first
    _, ours_at, theirs_at = np.intersect1d(first.questions, theirs.questions, return_indices=True)

    def accuracy(own: np.ndarray, other: np.ndarray) -> Accuracy:
        """The masks choose among the row's questions and among the baseline's."""
        both = own[ours_at] & other[theirs_at]
        difference = None
        if baseline and both.any():
            pair = scores[:, ours_at[both]], baseline.scores[:, theirs_at[both]]
            difference = difference_interval(*pair, first.images[ours_at[both]])
        spread = float(scores[:, own].mean(axis=1).std(ddof=1)) if len(scores) > 1 else None
        estimate = mean_interval(scores[:, own], first.images[own])
        return Accuracy(int(own.sum()), estimate, spread, difference, int(both.sum()))

    line.accuracy = accuracy(np.ones(len(first.scores), bool), np.ones(len(theirs.scores), bool))
    if len(shared):
        line.shared = accuracy(np.isin(first.questions, shared), np.isin(theirs.questions, shared))
    # Other training data makes other answers rare: a difference is over the questions rare to both.
    for band, name in enumerate(FREQUENCY_BANDS):
        if band in first.bands:
            line.by_frequency[name] = accuracy(first.bands == band, theirs.bands == band)

    summaries = [result.summary for result in line.row.results]
    on_new_images = [s | {"new_images": s.get("new_images", {}).get("accuracy")} for s in summaries]
    line.scores = _means([{k: v for k, v in s.items() if isinstance(v, int | float)} for s in on_new_images])
    for name in breakdowns_of(first.summary):
        if name != "by_frequency":
            seeds = [{label: part["accuracy"] for label, part in s.get(name, {}).items()} for s in summaries]
            line.types[name.removeprefix("by_")] = _means(seeds)


def _means(seeds: Sequence[dict[str, float]]) -> dict[str, float]:
    """Only what every seed has: WUPS, for one, is left out of a run that had no WordNet."""
    names = [name for name in seeds[0] if all(seed.get(name) is not None for seed in seeds)]
    return {name: float(np.mean([seed[name] for seed in seeds])) for name in names}
