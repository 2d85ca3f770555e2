"""From a parsed split and a step's rows to a `Batch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from vqa.batching.batch import Batch, Choices, image_id
from vqa.batching.parsed import NONE, ParsedSplit
from vqa.batching.sampler import Share, seats
from vqa.batching.vocabulary import Vocabulary
from vqa.features.cache.grids import GridBatch
from vqa.metrics.answers import answer_key
from vqa.nn.parts import Questions, Regions


class GridSource(Protocol):
    @property
    def images(self) -> list[str]: ...

    def read(self, rows: Sequence[int]) -> GridBatch: ...


@dataclass
class FrozenText:
    """What the frozen text model made of a split."""

    word_states: np.ndarray | Path | None = None  # aligned with `tokens.values`; a file is read as needed
    candidate_vectors: np.ndarray | None = None


class Collator(torch.utils.data.Dataset):
    """Indexed by a `Share`. A batch is gathered from arrays, with no loop over its questions."""

    def __init__(
        self,
        split: ParsedSplit,
        vocabulary: Vocabulary,
        grids: GridSource | None = None,
        text: FrozenText | None = None,
        soft_targets: bool = True,
    ) -> None:
        self.split, self.grids, self.text = split, grids, text or FrozenText()
        self.classes, self.soft_targets = vocabulary.classes, soft_targets
        self.reads_grids = True  # false while the whole store is on the device
        self.word_ids = vocabulary.word_ids(split.words)
        self.answer_ids = np.append(vocabulary.answer_ids(split.answers), NONE)  # NONE indexes itself
        self.candidate_ids = vocabulary.answer_ids(split.candidates)
        own = {answer_key(text, vocabulary.scoring): i for i, text in enumerate(split.answers)}
        self.candidate_labels = np.array(
            [own.get(answer_key(c, vocabulary.scoring), -2) for c in split.candidates]
        )
        types = {name: i for i, name in enumerate(vocabulary.types)}
        self.type_ids = np.array([types.get(name, NONE) for name in split.types])
        self.image_ids = np.array([image_id(image) for image in split.images])
        stored = {image: row for row, image in enumerate(grids.images if grids else split.images)}
        self.grid_rows = np.array([stored.get(image, NONE) for image in split.images])

    def answerable(self) -> np.ndarray:
        """The rows whose picture was not skipped."""
        return np.flatnonzero(self.grid_rows[self.split.image] != NONE)

    def learnable(self) -> np.ndarray:
        """The answerable rows that add to the loss."""
        split = self.split
        is_class = (self.answer_ids != NONE) & (self.answer_ids < self.classes)
        teaches = is_class[split.label]
        if self.soft_targets:
            running = np.append(0, np.cumsum(is_class[split.human_answers.values]))
            teaches = np.diff(running[split.human_answers.offsets]) > 0
        if self.text.candidate_vectors is not None:
            teaches |= (np.diff(split.choices.offsets) > 0) & (split.label != NONE)
        rows = self.answerable()
        return rows[teaches[rows]]

    def __getitem__(self, share: Share) -> Batch:
        split, rows = self.split, share.rows
        grid_rows, index = np.unique(self.grid_rows[split.image[rows]], return_inverse=True)
        labels = self.answer_ids[split.label[rows]]
        targets, weights = self._targets(rows, labels)
        return Batch(
            questions=self._questions(rows),
            regions=self._regions(grid_rows, index),
            grid_rows=torch.from_numpy(grid_rows),
            image_ids=torch.from_numpy(self.image_ids[split.image[rows]]),
            texts=[split.texts[row] for row in rows.tolist()],
            types=torch.from_numpy(self.type_ids[split.type[rows]]),
            labels=torch.from_numpy(labels),
            targets=torch.from_numpy(targets),
            target_weights=torch.from_numpy(weights),
            choices=self._choices(rows),
            share=share,
        )

    def _questions(self, rows: np.ndarray) -> Questions:
        places, mask = self.split.tokens.positions(rows)
        tokens = self.word_ids[self.split.tokens.values[places]] * mask
        states = self.text.word_states
        if isinstance(states, Path):
            states = np.load(states, mmap_mode="r")
        frozen = None if states is None else torch.from_numpy(np.asarray(states[places]))
        return Questions(torch.from_numpy(tokens), torch.from_numpy(mask), frozen)

    def _regions(self, grid_rows: np.ndarray, index: np.ndarray) -> Regions | None:
        if self.grids is None:
            return None
        seat = seats(index)
        regions = Regions(
            torch.empty(0), torch.from_numpy(index), torch.from_numpy(seat), int(seat.max()) + 1
        )
        if self.reads_grids:
            fill_regions(regions, self.grids.read(grid_rows.tolist()))
        return regions

    def _targets(self, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        answers = labels[:, None]
        if self.soft_targets:
            places, mask = self.split.human_answers.positions(rows)
            answers = np.where(mask, self.answer_ids[self.split.human_answers.values[places]], NONE)
        counted = (answers != NONE) & (answers < self.classes)
        return answers * counted, (counted / counted.sum(1, keepdims=True).clip(min=1)).astype(np.float32)

    def _choices(self, rows: np.ndarray) -> Choices | None:
        split = self.split
        places, mask = split.choices.positions(rows)
        if not mask.any():
            return None
        candidates, vectors = split.choices.values[places], self.text.candidate_vectors
        return Choices(
            texts=[[split.candidates[i] for i in split.choices[row].tolist()] for row in rows],
            mask=torch.from_numpy(mask),
            answers=torch.from_numpy(self.candidate_ids[candidates]),
            correct=torch.from_numpy(mask & (self.candidate_labels[candidates] == split.label[rows, None])),
            vectors=None if vectors is None else torch.from_numpy(vectors[candidates]),
        )


def fill_regions(regions: Regions, grids: GridBatch) -> None:
    regions.values, regions.mask, regions.shape, regions.boxes = (
        grids.values,
        grids.mask,
        grids.shape,
        grids.boxes,
    )
