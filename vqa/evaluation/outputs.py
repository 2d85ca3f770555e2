"""What an evaluation leaves behind: `metrics.json`, `predictions.jsonl`, results files and a table."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import nan
from pathlib import Path
from typing import Any

from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.reliability import abstention, reliability
from vqa.evaluation.results_file import ResultsFile
from vqa.evaluation.scores import Scores, counts_by_key, normalised_gain, score
from vqa.evaluation.submissions import write_submissions
from vqa.evaluation.table import format_table
from vqa.evaluation.wording import Wordings
from vqa.files import replacing
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)

Results = tuple[dict[str, Any], list[dict[str, Any]]]  # for metrics.json, and for predictions.jsonl


def write_outputs(
    folder: Path,
    dataset: Dataset,
    split: str,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    seen: Mapping[str, int] | None = None,
    classes: Collection[str] | None = None,
    notes: Mapping[str, int] | None = None,
    risk: float | None = None,
    wordings: Wordings | None = None,
) -> dict[str, Any]:
    """Score a model's predictions and write them out. Gives what `metrics.json` holds under the split."""
    summary, rows = _results(dataset, split, examples, predictions, seen, classes, wordings, risk)
    summary |= notes or {}
    _write_rows(folder, rows)
    _report(folder, split, summary)
    if any(prediction.shown_image for prediction in predictions):
        return summary  # these answers are not for a scoring server
    try:
        for path in write_submissions(folder, dataset, split, examples, predictions):
            print(f"Official results file: {path}")
    except VQAError as error:
        if "accuracy" not in summary:
            raise
        log.warning("%s", error)  # the scores were the point, and they are written
    return summary


def score_file(
    folder: Path, dataset: Dataset, split: str, path: str | Path, column: str | None = None
) -> Scores:
    """Score any system's answers and write them out. `column` is the field that holds them."""
    summary, rows = file_results(dataset, split, Path(path), column)
    if Path(path).resolve() != (folder / "predictions.jsonl").resolve():  # never overwrite the input
        _write_rows(folder, rows)
    _report(folder, split, summary)
    return Scores(summary, [row.get("score", nan) for row in rows])


def file_results(dataset: Dataset, split: str, path: Path, column: str | None) -> Results:
    """Every question of the split counts, whatever the file holds."""
    dataset.require([split], images=False, download=False)
    examples = dataset.read(split)
    matching, column = ResultsFile(path, dataset, examples).read(column)
    faults = matching.describe()
    if all(example.answer is None for example in examples):
        raise VQAError(
            f"The {split} split has no answers to score against; try split=val. "
            f"{path} has {faults or 'exactly its ids'}."
        )
    if len(matching.faults["missing"]) == len(examples):
        raise VQAError(f"No id in {path} belongs to the {split} split: {faults}. Check data= and split=.")
    if faults:
        advice = "Extra ids are ignored; questions with no answer or differing ones score 0."
        log.warning("%s has %s. %s", path, faults, advice)

    seen, wordings = _seen_in_training(dataset)
    summary, rows = _results(dataset, split, examples, matching.predictions, seen, None, wordings, None)
    summary |= {f"{kind}_ids": len(ids) for kind, ids in matching.faults.items()}
    if dataset.task == "multiple_choice":
        offered = [(row["answer"], e.choices) for row, e in zip(rows, examples, strict=True) if e.choices]
        summary["not_a_choice"] = sum(answer not in (None, *choices) for answer, choices in offered)
    return summary | {"prediction_column": column}, rows


def write_metrics(folder: Path, split: str, summary: Mapping[str, Any]) -> None:
    _write(folder / "metrics.json", [json.dumps({split: summary}, indent=2) + "\n"])


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """Those of the `predictions.jsonl` that an evaluation left in this folder."""
    with (folder / "predictions.jsonl").open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _seen_in_training(dataset: Dataset) -> tuple[Counter[str] | None, Wordings | None]:
    """The answers' counts and the wordings. None where only the scored split is on disk."""
    if "train" not in dataset.splits or not all(path.is_file() for path in dataset.files("train")):
        return None, None
    try:
        train = dataset.read("train")
    except VQAError as error:  # as when data.where chooses rows that only the scored split has
        log.warning("The scores by frequency in training and by wording are left out. %s", error)
        return None, None
    counts = Counter(example.answer for example in train if example.answer is not None)
    return counts, Wordings.of(example.question for example in train)


def _results(
    dataset: Dataset,
    split: str,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    seen: Mapping[str, int] | None,
    classes: Collection[str] | None,
    wordings: Wordings | None,
    risk: float | None,
) -> Results:
    """There is a row per question, so the mean score is the accuracy. `answer` is null if none was given."""
    scores = score(dataset, examples, predictions, seen, classes, wordings)
    summary = scores.summary if "accuracy" in scores.summary else {"questions": len(examples)}
    key = scoring_of(dataset).key
    counts = None if seen is None else counts_by_key(seen, key)
    by_id = {prediction.question_id: prediction for prediction in predictions}
    wording = wordings.labels([example.question for example in examples]) if wordings else None
    any_trained = any(prediction.trained_image for prediction in predictions)
    rows = []
    for index, example in enumerate(examples):
        prediction = by_id.get(example.question_id)
        row: dict[str, Any] = {
            "question_id": example.question_id,
            "answer": prediction and prediction.answer,
            "image": example.image,
            "question": example.question,
            "confidence": prediction and prediction.confidence,
        }
        if any_trained:
            row["trained_image"] = bool(prediction and prediction.trained_image)
        if prediction and prediction.shown_image:
            row["shown_image"] = prediction.shown_image
        assessment = prediction.assessment if prediction else None
        if assessment:
            row |= {"calibrated": assessment.calibrated, "warnings": assessment.warnings}
        if risk is not None:
            row["abstained"] = assessment is None or assessment.abstained
        if prediction and prediction.multiple_choice is not None:
            row |= {"open_ended": prediction.open_ended, "multiple_choice": prediction.multiple_choice}
        if example.answer is not None:
            row |= {
                "truth": example.answer,
                "score": scores.per_question[index],
                "seen": None if counts is None else counts[answer_key(example.answer, key)],
                "question_type": example.question_type,
                "answer_type": example.answer_type,
            }
            if wording:
                row["wording"] = wording[index]
            if example.types:
                row["types"] = dict(example.types)
        rows.append(row)
    if classes is None:  # a classifier spells its answers as the data does
        summary |= normalised_gain(dataset, examples, rows)
    return summary | dataset.notes(split) | _trust_entries(rows, risk), rows


def _trust_entries(rows: Sequence[dict[str, Any]], risk: float | None) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    if found := reliability(rows):
        entries["reliability"] = found
        if assessed := [row for row in rows if "calibrated" in row]:
            found["calibrated"] = any(row["calibrated"] for row in assessed)
            warned = sum(bool(row["warnings"]) for row in assessed)
            if warned or found["calibrated"]:  # else the checkpoint may have no means to warn
                found["warned"] = 100 * warned / len(assessed)
    if risk is not None:
        entries["abstention"] = abstention(rows, risk)
    return entries


def _write_rows(folder: Path, rows: Iterable[dict[str, Any]]) -> None:
    _write(folder / "predictions.jsonl", (json.dumps(row) + "\n" for row in rows))


def _report(folder: Path, split: str, summary: Mapping[str, Any]) -> None:
    write_metrics(folder, split, summary)
    print(format_table(split, summary))


def _write(path: Path, pieces: Iterable[str]) -> None:
    try:
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(pieces)
    except OSError as error:
        raise VQAError(
            f"Cannot write {path}: {error.strerror}. Set hydra.run.dir to a writable folder."
        ) from error
