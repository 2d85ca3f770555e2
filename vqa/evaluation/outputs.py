"""What an evaluation leaves behind: `metrics.json`, `predictions.jsonl`, results files and a table."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.evaluation.matching import match, with_ids_by_picture, with_letters_as_choices
from vqa.evaluation.predictions import Prediction, read_predictions
from vqa.evaluation.reliability import abstention, reliability
from vqa.evaluation.scores import Scores, counts_by_key, score
from vqa.evaluation.submissions import write_submissions
from vqa.evaluation.table import format_table
from vqa.evaluation.wording import Wordings
from vqa.files import replacing
from vqa.metrics.answers import answer_key

log = logging.getLogger(__name__)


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
    has_answers = any(example.answer is not None for example in examples)
    scores = score(dataset, examples, predictions, seen, classes, wordings) if has_answers else None
    summary = scores.summary if scores else {"questions": len(examples)}
    rows = list(_rows(dataset, examples, predictions, scores, seen, wordings, risk))
    summary = {**summary, **dataset.notes(split), **(notes or {}), **_trust_entries(rows, risk)}
    _write_rows(folder, rows)
    _report(folder, split, summary)
    if any(prediction.shown_image for prediction in predictions):
        return summary  # these answers are not for a scoring server
    try:
        for path in write_submissions(folder, dataset, split, examples, predictions):
            print(f"Official results file: {path}")
    except VQAError as error:
        if not has_answers:
            raise
        log.warning("%s", error)  # the scores were the point, and they are written
    return summary


def score_file(folder: Path, dataset: Dataset, split: str, path: str | Path) -> Scores:
    """Score any system's answers. Every question of the split counts, whatever the file holds."""
    predictions = [prediction.in_task(dataset.task) for prediction in read_predictions(path)]
    dataset.require([split], images=False, download=False)
    examples = dataset.read(split)
    predictions = with_ids_by_picture(examples, predictions)
    if dataset.ordered_choices:
        predictions = with_letters_as_choices(examples, predictions)
    matching = match(examples, predictions)
    if all(example.answer is None for example in examples):
        verdict = matching.describe() or "exactly its ids"
        raise VQAError(
            f"The {split} split has no answers to score against; try split=val. {path} has {verdict}."
        )
    if len(matching.faults["missing"]) == len(examples):
        raise VQAError(
            f"No id in {path} belongs to the {split} split: it has {predictions[0].question_id!r} and the "
            f"split has {examples[0].question_id!r}. Check data= and split=."
        )
    if faults := matching.describe():
        log.warning(
            "%s has %s. Extra ids are ignored; questions with no answer or differing ones score 0.",
            path,
            faults,
        )
    notes = {f"{kind}_ids": len(ids) for kind, ids in matching.faults.items()}
    if dataset.task == "multiple_choice":
        choices = {example.question_id: example.choices for example in examples if example.choices}
        strays = sum(p.answer not in choices.get(p.question_id, [p.answer]) for p in matching.predictions)
        notes["not_a_choice"] = strays

    seen, wordings = _seen_in_training(dataset)
    scores = score(dataset, examples, matching.predictions, seen, wordings=wordings)
    rows = list(_rows(dataset, examples, matching.predictions, scores, seen, wordings))
    if Path(path).resolve() != (folder / "predictions.jsonl").resolve():  # never overwrite the input
        _write_rows(folder, rows)
    scores = Scores(scores.summary | dataset.notes(split) | notes | _trust_entries(rows), scores.per_question)
    _report(folder, split, scores.summary)
    return scores


def write_metrics(folder: Path, split: str, summary: Mapping[str, Any]) -> None:
    _write(folder / "metrics.json", [json.dumps({split: summary}, indent=2) + "\n"])


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """Those of the `predictions.jsonl` that an evaluation left in this folder."""
    with (folder / "predictions.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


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


def _rows(
    dataset: Dataset,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    scores: Scores | None,
    seen: Mapping[str, int] | None,
    wordings: Wordings | None,
    risk: float | None = None,
) -> Iterator[dict[str, Any]]:
    """A row per question, so that the mean score is the accuracy. `answer` is null if none was given."""
    key = scoring_of(dataset).key
    counts = None if seen is None else counts_by_key(seen, key)
    by_id = {prediction.question_id: prediction for prediction in predictions}
    wording = wordings.labels([example.question for example in examples]) if wordings else None
    any_trained = any(prediction.trained_image for prediction in predictions)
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
        if scores and example.answer is not None:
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
        yield row


def _trust_entries(rows: Sequence[dict[str, Any]], risk: float | None = None) -> dict[str, Any]:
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
