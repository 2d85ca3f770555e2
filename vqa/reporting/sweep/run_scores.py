"""Reads what a run wrote: its scores on one split, question by question, and its learning curves."""

import csv
import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqa.errors import VQAError
from vqa.evaluation.outputs import read_rows
from vqa.evaluation.scores import FREQUENCY_BANDS, frequency_band
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitScores:
    """The arrays are aligned, and sorted by `questions`."""

    split: str
    summary: dict[str, Any]
    questions: np.ndarray  # hashes of image, text, true answer and metric, as ids shift between tables
    scores: np.ndarray  # in percent
    images: np.ndarray  # a number per image
    bands: np.ndarray  # how often training saw the true answer, as an index of FREQUENCY_BANDS; -1 if unknown

    @classmethod
    def of(cls, split: str, summary: dict[str, Any], rows: Iterable[dict[str, Any]]) -> "SplitScores":
        repeats: Counter[tuple[Any, ...]] = Counter()
        numbers: dict[str, int] = {}
        table = []
        for row in sorted((row for row in rows if "score" in row), key=lambda row: str(row["question_id"])):
            truth = answer_key(row.get("truth", ""), "phrase")
            content = row["image"], row["question"], truth, summary.get("metric")
            repeats[content] += 1
            band = -1 if row.get("seen") is None else FREQUENCY_BANDS.index(frequency_band(row["seen"]))
            image = numbers.setdefault(row["image"], len(numbers))
            table.append((hash((content, repeats[content])), 100 * float(row["score"]), image, band))
        questions, scores, images, bands = map(np.array, zip(*sorted(table), strict=True))
        if abs(scores.mean() - summary["accuracy"]) > 0.01:
            raise ValueError("its scores do not add up to the accuracy in metrics.json")
        return cls(split, summary, questions, scores, images, bands)


def read_scores(folder: Path, split: str | None = None) -> SplitScores | None:
    """None if `folder` has no scores (for `split`, if given), as when the split's answers are not public."""
    path = folder / "metrics.json"
    if not path.is_file():
        return None
    try:
        summaries = json.loads(path.read_bytes())
        split = split or next(iter(summaries), "")
        summary = summaries.get(split) or {}
        if summary.get("accuracy") is None:
            return None
        if "pictures" in summary:
            raise VQAError(f"{folder} holds the scores of shuffled pictures. Move it away, and report again.")
        path = folder / "predictions.jsonl"
        return SplitScores.of(split, summary, read_rows(folder))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise VQAError(
            f"{path} is missing or damaged ({type(error).__name__}: {error}). "
            "Restore it, or move that folder away and run its job again."
        ) from error


def read_curves(folder: Path, names: tuple[str, ...]) -> dict[str, dict[int, float]]:
    """Each named metric's mean per epoch."""
    values: dict[str, dict[int, list[float]]] = {name: defaultdict(list) for name in names}
    for (name, epoch, _), value in _logged(folder, names).items():
        values[name][epoch].append(value)
    return {name: {epoch: float(np.mean(v)) for epoch, v in values[name].items()} for name in names}


def best_epoch(folder: Path) -> int | None:
    """The first epoch with the best validation score, counted from 1. It is that of `best.ckpt`."""
    scores = _logged(folder, ("val/accuracy",))
    if not scores:
        return None
    _, epoch, _ = max(scores, key=lambda logged: scores[logged])
    return epoch + 1


def _logged(folder: Path, names: tuple[str, ...]) -> dict[tuple[str, int, str], float]:
    """By name, epoch and step. Where a resume repeated a step, the later value counts."""
    earlier = sorted((folder / "log").glob("metrics-*.csv"), key=lambda path: (len(path.name), path.name))
    steps: dict[tuple[str, int, str], float] = {}
    for path in [*earlier, *(folder / "log").glob("metrics.csv")]:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            reader = csv.DictReader(file)
            if reader.fieldnames and not {"epoch", "step"} <= set(reader.fieldnames):
                log.warning("%s has no epoch and step columns, so it is left out of the curves.", path)
            for row in reader:
                for name in names:
                    try:
                        steps[name, int(float(row["epoch"])), row["step"]] = float(row[name])
                    except (KeyError, TypeError, ValueError):
                        continue  # a row holds only some metrics, and a kill can cut the last one short
    return steps
