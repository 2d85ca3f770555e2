"""Cross-validation: each question is answered by a model that saw no label of its image."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqa.batching.parsed import NONE
from vqa.batching.ragged import Ragged
from vqa.building import validated
from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.data.image_lookup import ImageLookup
from vqa.digests import digest_value
from vqa.errors import VQAError
from vqa.models import construction
from vqa.models.classifier import Classifier
from vqa.models.optimization import TrainingConfig
from vqa.recipes import auto_epochs
from vqa.training.fitting import open_model
from vqa.training.progress import FirstLines
from vqa.training.settings import TrainSettings
from vqa.training.trainer import make_trainer

log = logging.getLogger(__name__)


class Opinion(NamedTuple):
    """What a model that never saw a question's image makes of its possible answers."""

    position: int  # in the pool
    answers: list[str]  # those that the model knows, or the question's choices
    probabilities: np.ndarray
    is_label: np.ndarray  # which of them the question's label accepts; none if the model lacks it


class Pool(Dataset):
    """The labelled questions of several splits, as one training split."""

    splits = ("train",)

    def __init__(self, source: Dataset, splits: Sequence[str]) -> None:
        self.source = source
        self.source_splits = splits
        self.scoring = source.scoring
        self.task = source.task
        self.origins: list[tuple[str, int]] = []  # each example's split, and its position there
        self.examples: list[Example] = []
        for split in splits:
            for position, example in enumerate(source.read(split)):
                if example.answer is not None:
                    self.origins.append((split, position))
                    self.examples.append(example)
        if not self.examples:
            raise VQAError(f"There is no label to review in {', '.join(splits)}.")

    def files(self, split: str) -> list[Path]:
        return []  # the fingerprint covers all that was read

    def fingerprint(self, split: str) -> str:
        return digest_value(ascii(self.examples))

    def read(self, split: str) -> list[Example]:
        return [replace(example, question_id=position) for position, example in enumerate(self.examples)]

    def image_path(self, image: str) -> Path:
        return self.source.image_path(image)


def _usual_splits(source: Dataset) -> list[str]:
    """All of the user's own data that has labels, and all but a benchmark's test split."""
    splits = [split for split in source.splits if split in ("train", "val")]
    if "test" in source.splits and not source.is_public:
        try:
            splits += ["test"] * any(example.answer is not None for example in source.read("test"))
        except VQAError:
            log.info("The test split is left out, as it is empty or cannot be read. splits=test says which.")
    return splits


class CrossValidation:
    """The inputs are prepared once, for the whole pool. A fold is held out by hiding its labels."""

    def __init__(self, settings: TrainSettings, splits: Sequence[str], folds: int, folder: Path) -> None:
        self.settings = settings
        self.folds = folds
        self.folder = folder
        self.training = validated(TrainingConfig, settings.training)
        if settings.init_from:
            raise VQAError("A review takes no init_from, as that model may have learnt the wrong labels.")
        trainer = make_trainer(settings.trainer, folder)
        if trainer.world_size > 1 or 0 in (trainer.max_epochs, trainer.max_steps):
            raise VQAError("A review trains for at least one step, and on one device. Change trainer.*.")
        self.data, draft = open_model(settings, trainer)
        if not (isinstance(draft, Classifier) and draft.has_weights):
            raise VQAError(
                f"A review needs a classifier that trains, not model={settings.model.get('name')}."
            )
        draft.check_training(trainer, self.data.loader_config)
        self.model_class = type(draft)

        source = self.data.dataset
        splits = list(dict.fromkeys(splits or _usual_splits(source)))
        if self.data.download:
            source.check_room(splits, self.data.needs_pictures, self.data.cache_dir, self.data.cache_bytes)
        source.require(splits, self.data.needs_pictures, self.data.download)
        self.data.dataset = self.pool = Pool(source, splits)
        # By content, so that copies of a file share a fold. [questions], from 0
        lookup = ImageLookup(source, self.data.cache_dir)
        image_ids = self.data.held_out.image_ids(lookup, [example.image for example in self.pool.examples])
        distinct, self.images = np.unique(image_ids, return_inverse=True)
        if len(distinct) < folds:
            raise VQAError(f"folds={folds} needs as many different pictures, and there are {len(distinct)}.")
        self.fold_of = (
            np.random.default_rng(self.training.seed).permutation(len(distinct))[self.images] % folds
        )
        self.data.prepare_splits(["train"])
        self.split = self.data.splits["train"]

    def opinions(self) -> Iterator[Opinion]:
        """One for each question whose image can be read."""
        try:
            for fold in range(self.folds):
                is_held = self.fold_of == fold
                log.info(f"Fold {fold + 1} of {self.folds}: {is_held.sum():,} questions are held out.")
                yield from self._answer(self._train_without(is_held), is_held)
        finally:
            self.data.close()

    def _train_without(self, is_held: np.ndarray) -> Classifier:
        given = self.split.human_answers
        self.data.splits["train"] = replace(
            self.split,
            label=np.where(is_held, NONE, self.split.label),
            human_answers=Ragged.of([] if held else given[row] for row, held in enumerate(is_held)),
        )
        model = construction.build_for(self.model_class, self.settings.parts, self.training, self.data)
        # The memory need not pass over the held-out questions in each epoch.
        self.data.collators["train"].is_answerable &= ~is_held
        trainer = make_trainer(self.settings.trainer, self.folder)
        # `FirstLines` speaks of checkpoints, and a fold writes none.
        trainer.callbacks = [item for item in trainer.callbacks if not isinstance(item, FirstLines)]  # type: ignore[attr-defined]
        if self.settings.trainer["max_epochs"] == "auto":
            trainer.fit_loop.max_epochs = auto_epochs(len(self.data.training_rows))
        trainer.fit(model, self.data)
        return model.to(self.data.device)

    def _answer(self, model: Classifier, is_held: np.ndarray) -> Iterator[Opinion]:
        collator = self.data.collators["train"]
        collator.is_answerable = is_held & ~np.isin(self.split.images, [*self.data.skipped])[self.split.image]
        numbers = {answer: number for number, answer in enumerate(self.split.answers)}
        labels = np.array([numbers[answer] for answer in model.vocabulary.answers])
        rows = np.flatnonzero(collator.is_answerable)
        rows = rows[np.argsort(self.images[rows], kind="stable")]  # a batch reads each image once
        for start in range(0, len(rows), self.data.batch_size):
            chosen = rows[start : start + self.data.batch_size]
            with model.evaluating():
                batch = model.with_grids(self.data.batch("train", chosen, model.device))
                found = model.predict(batch)
            for place, row in enumerate(chosen.tolist()):
                choices, accepted = self.split.choices[row], self.split.human_answers[row]
                if self.pool.task == "multiple_choice" and len(choices) and found.choices is not None:
                    texts = [self.split.candidates[choice] for choice in choices]
                    is_label = np.isin(collator.candidate_labels[choices], accepted)
                    if (choice := self.pool.examples[row].choice) in texts:
                        is_label = np.array(texts) == choice
                    yield Opinion(row, texts, found.choices[place, : len(texts)].cpu().numpy(), is_label)
                else:
                    probabilities = found.answers[place].cpu().numpy()
                    yield Opinion(row, model.vocabulary.answers, probabilities, np.isin(labels, accepted))
