"""From a model's answers to a split's official scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqa.confidence.assessor import Assessor
from vqa.data.dataset import Dataset, Task
from vqa.data.example import Example
from vqa.evaluation.outputs import write_outputs
from vqa.evaluation.predictions import Prediction
from vqa.evaluation.scores import score
from vqa.evaluation.wording import Wordings
from vqa.result import Answer


def score_answers(
    dataset: Dataset,
    split: str,
    examples: Sequence[Example],
    answers: Mapping[int, Answer],
    *,
    is_answerable: np.ndarray,
    seen: Mapping[str, int],
    wordings: Wordings | None,
    classes: Collection[str] | None,
    skipped_images: int,
    folder: Path | None,
    assessor: Assessor,
    risk: float | None,
    shown_instead: Mapping[str, str],
    is_trained: Sequence[bool] | np.ndarray | None = None,
    left_out_trained: int = 0,
) -> dict[str, Any]:
    """The summary that metrics.json holds. Given a folder, it writes that file and the others there.

    A skipped image's questions count as wrong. A pass that was cut short scores the rows that it reached.
    `is_trained` says, for each example, whether the model trained on its image. `left_out_trained` counts the
    questions that were dropped from `examples` for that reason.
    """
    is_whole = len(answers) == is_answerable.sum()
    rows = range(len(examples)) if is_whole else sorted(answers)
    scored = [examples[row] for row in rows]
    predictions = [_prediction(examples[row], answers.get(row), dataset.task) for row in rows]
    if is_trained is not None:
        pairs = zip(predictions, rows, strict=True)
        predictions = [replace(p, trained_image=True) if is_trained[row] else p for p, row in pairs]
    notes = {"left_out_trained": left_out_trained} if left_out_trained else {}
    if folder is None:
        return score(dataset, scored, predictions, seen, classes, wordings).summary | notes
    for place, row in enumerate(rows):
        if row in answers:
            found = assessor.assess(answers[row], dataset.task == "multiple_choice", risk)
            predictions[place] = replace(
                predictions[place],
                confidence=found.confidence,
                assessment=found,
                shown_image=shown_instead.get(examples[row].image),
            )
    if skipped_images:
        notes |= {"skipped_images": skipped_images, "skipped_questions": int((~is_answerable).sum())}
    return write_outputs(folder, dataset, split, scored, predictions, seen, classes, notes, risk, wordings)


def _prediction(example: Example, answer: Answer | None, task: Task) -> Prediction:
    if answer is None:
        return Prediction(example.question_id, None)
    open_ended = answer.top[0][0]
    if not answer.choices:
        return Prediction(example.question_id, open_ended)
    chosen = answer.choices[0][0]
    return Prediction(example.question_id, answer.ranked(task)[0][0], open_ended, chosen)
