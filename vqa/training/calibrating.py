"""Fitting a checkpoint's confidence and warnings, within the validation pass that scores it."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer

from vqa.batching.vocabulary import Vocabulary
from vqa.confidence.assessor import Assessor
from vqa.confidence.calibration import Calibration
from vqa.confidence.novelty import NoveltyDetector
from vqa.confidence.verdict import probability_to_calibrate
from vqa.data.dataset import TASKS, Task, scoring_of
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.evaluation.scores import accuracies
from vqa.models.base import Model
from vqa.result import Answer

SAMPLED_PICTURES = 512
PICTURES_A_BATCH = 32
FEWEST_NEW_QUESTIONS = 30
EDITED_SHARE = 0.05  # of validation's size: so many training answers may have been corrected since


class Calibrator(Callback):
    """Gives the model a new `assessor` before its answers are scored, and then saves it as `path`.

    The data module must have the training split prepared, and an `output_dir`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        model.assessor = Assessor(novelty=fit_novelty(model, trainer.datamodule))  # type: ignore[attr-defined]

    def on_validation_epoch_end(self, trainer: Trainer, model: Any) -> None:
        """Lightning calls this before the model's own hook, which scores."""
        answers = model.gathered_answers()
        if trainer.is_global_zero:
            model.assessor.calibrations = _calibrations(answers, trainer.datamodule)  # type: ignore[attr-defined]

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            metrics = trainer.datamodule.output_dir / "metrics.json"  # type: ignore[attr-defined]
            (model.assessor.validation,) = json.loads(metrics.read_bytes()).values()
            model.save(self.path)


def refuse_other_training_split(model: Model, data: BaseDataModule) -> None:
    """Refuses to calibrate on questions that the model may have been trained on."""
    if not calibration_rows(data).any():
        raise VQAError(
            "The checkpoint was trained on every picture of the validation split, so its confidence would "
            "be too high. Give new pictures with data.val=FILE."
        )
    if data.held_out.is_complete:
        return
    # With no record of the images, missing training answers are the only sign that the split has changed.
    now = Vocabulary.of(data.splits["train"], None, data.answer_rule)
    lacking = (Counter(model.vocabulary.seen) - Counter(now.seen)).total()
    if lacking > EDITED_SHARE * len(data.splits["val"].texts):
        raise VQAError(
            f"The training split now lacks {lacking:,} or more of the questions that this checkpoint was "
            "trained on. If they are in validation, the confidence would be too high. Keep the splits as "
            "they were and give new pictures with data.val=FILE, or train again with a validation split."
        )


def calibration_rows(data: BaseDataModule) -> np.ndarray:
    """[validation questions] bool: those about new images.

    If they are too few, as when a split shares its images by design, new questions on those count too.
    """
    overlap = data.held_out.overlaps[data.validation_split]
    is_new = ~overlap.is_trained
    return is_new if is_new.sum() >= FEWEST_NEW_QUESTIONS else is_new | overlap.is_shared


def fit_novelty(model: Model, data: BaseDataModule) -> NoveltyDetector | None:
    """None if training has a single picture, as a limit comes from comparing each with the others."""
    train = data.collators["train"]
    answerable = np.flatnonzero(train.is_answerable)
    rows = answerable[np.unique(train.split.image[answerable], return_index=True)[1]]  # one for each picture
    if len(rows) < 2:
        return None
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLED_PICTURES)).astype(int)]
    vectors = []
    for start in range(0, len(rows), PICTURES_A_BATCH):
        batch = data.batch("train", rows[start : start + PICTURES_A_BATCH], model.device)
        with model.evaluating():
            if (found := model.picture_vectors(model.with_grids(batch))) is None:
                return NoveltyDetector.fit(train.split, pictures=None)
        vectors.append(found)
    return NoveltyDetector.fit(train.split, torch.cat(vectors))


def _calibrations(answers: Mapping[int, Answer], data: BaseDataModule) -> dict[Task, Calibration]:
    """One for each form of answer that the split can score."""
    examples = data.examples(data.validation_split)
    usable = [row for row in np.flatnonzero(calibration_rows(data)).tolist() if row in answers]
    calibrations = {}
    for task in TASKS:
        rows = [row for row in usable if answers[row].ranked(task) and examples[row].answer is not None]
        if rows:
            texts = [answers[row].ranked(task)[0][0] for row in rows]
            probabilities = [probability_to_calibrate(answers[row], task) for row in rows]
            scores = accuracies(scoring_of(data.dataset), task, texts, [examples[row] for row in rows])
            calibrations[task] = Calibration.fit(np.array(probabilities), np.array(scores))
    return calibrations
