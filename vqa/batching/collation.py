"""From a parsed split and a step's rows to a `Batch`."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from vqa.batching.batch import Batch, Choices
from vqa.batching.inputs import Input
from vqa.batching.parsed import NONE, ParsedSplit
from vqa.batching.picture import hash_to_id
from vqa.batching.sampler import RankSlice
from vqa.batching.vocabulary import Vocabulary
from vqa.metrics.answers import answer_key
from vqa.nn.parts import Questions

_NO_LABEL = -2  # a candidate that is no answer of the split; unlike NONE, it equals no missing label


class Collator:
    """One split, indexed by a `RankSlice`. Any thread may index it.

    Args:
        name: The split's name, under which `inputs` have prepared it.
        skipped: Pictures that could not be read.
        soft_targets: Whether the targets are the human answers' shares, or the consensus answer alone.
    """

    def __init__(
        self,
        name: str,
        split: ParsedSplit,
        vocabulary: Vocabulary,
        inputs: Mapping[str, Input],
        skipped: Collection[str] = (),
        soft_targets: bool = False,
    ) -> None:
        self.name = name
        self.split = split
        self.inputs = inputs
        self.classes = vocabulary.classes
        self.soft_targets = soft_targets

        # From the split's own numbers to the vocabulary's. An index of NONE finds the appended NONE.
        self.word_ids = vocabulary.word_ids(split.words)
        self.answer_ids = np.append(vocabulary.answer_ids(split.answers), NONE)
        self.candidate_ids = vocabulary.choice_ids(split.candidates)
        types = {kind: i for i, kind in enumerate(vocabulary.types)}
        self.type_ids = np.array([types.get(kind, NONE) for kind in split.types])

        labels = {answer_key(text, vocabulary.scoring): i for i, text in enumerate(split.answers)}
        keys = (answer_key(text, vocabulary.scoring) for text in split.candidates)
        self.candidate_labels = np.array([labels.get(key, _NO_LABEL) for key in keys])
        self.image_ids = np.array([hash_to_id(image) for image in split.images])
        is_readable = np.array([image not in skipped for image in split.images])
        self.is_answerable = is_readable[split.image]  # [questions]

    def has_target(self) -> np.ndarray:
        """[questions]: whether any of its answers that count is a class."""
        is_class = (self.answer_ids != NONE) & (self.answer_ids < self.classes)
        if not self.soft_targets:
            return is_class[self.split.label]
        human_answers = self.split.human_answers
        running_count = np.append(0, np.cumsum(is_class[human_answers.values]))
        return np.diff(running_count[human_answers.offsets]) > 0

    def __getitem__(self, rank_slice: RankSlice) -> Batch:
        split = self.split
        rows = rank_slice.rows
        images = split.image[rows]
        labels = self.answer_ids[split.label[rows]]
        targets, weights = self._targets(rows, labels)
        return Batch(
            texts=[split.texts[row] for row in rows.tolist()],
            questions=self._questions(rows),
            inputs={name: self._collate(item, rank_slice) for name, item in self.inputs.items()},
            images=[split.images[image] for image in images.tolist()],
            image_ids=torch.from_numpy(self.image_ids[images]),
            types=torch.from_numpy(self.type_ids[split.type[rows]]),
            answers=[None if label == NONE else split.answers[label] for label in split.label[rows].tolist()],
            labels=torch.from_numpy(labels),
            targets=torch.from_numpy(targets),
            target_weights=torch.from_numpy(weights),
            choices=self._choices(rows),
            slice=rank_slice,
        )

    def _collate(self, item: Input, rank_slice: RankSlice) -> Any:
        if rank_slice.draw is None:
            return item.collate(self.name, rank_slice.rows)
        return item.collate_for_training(self.name, rank_slice.rows, *rank_slice.draw)

    def _questions(self, rows: np.ndarray) -> Questions:
        places, mask = self.split.tokens.positions(rows)
        tokens = self.word_ids[self.split.tokens.values[places]] * mask
        return Questions(torch.from_numpy(tokens), torch.from_numpy(mask))

    def _targets(self, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        answers = labels[:, None]
        if self.soft_targets:
            places, mask = self.split.human_answers.positions(rows)
            answers = np.where(mask, self.answer_ids[self.split.human_answers.values[places]], NONE)
        counted = (answers != NONE) & (answers < self.classes)
        weights = counted / counted.sum(1, keepdims=True).clip(min=1)
        return answers * counted, weights.astype(np.float32)

    def _choices(self, rows: np.ndarray) -> Choices | None:
        split = self.split
        places, mask = split.choices.positions(rows)
        if not mask.any():
            return None
        candidates = split.choices.values[places]
        return Choices(
            texts=[[split.candidates[i] for i in split.choices[row].tolist()] for row in rows],
            mask=torch.from_numpy(mask),
            answers=torch.from_numpy(self.candidate_ids[candidates]),
            correct=torch.from_numpy(mask & (self.candidate_labels[candidates] == split.label[rows, None])),
        )
