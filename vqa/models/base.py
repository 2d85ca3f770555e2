"""What every model is: something that gives each answer in its table a probability."""

import hashlib
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from torch import Tensor

from vqa.batching.batch import Batch
from vqa.batching.vocabulary import Vocabulary
from vqa.features.specs import ALIGNED, RANDOM
from vqa.nn.exemplar import Votes
from vqa.nn.parts import Attended


@dataclass
class Blueprint:
    """All that a checkpoint needs besides tensors, as plain values."""

    parts: dict[str, dict[str, Any]]  # the settings of `model`, `encoder`, `attention` and `memory`
    vocabulary: Vocabulary
    channels: int  # of the grids; 0 if the model looks at none
    backbone: dict[str, Any] | None = None
    text_model: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    data_dir: str | None = None

    @property
    def text_width(self) -> int:
        return self.text_model["width"] if self.text_model else 0

    @property
    def has_text_tower(self) -> bool:
        backbone = self.backbone or {}
        return backbone.get("library") == ALIGNED and backbone.get("digest") != RANDOM


@dataclass
class Belief:
    answers: Tensor  # [Q, answer table] probabilities
    choices: Tensor | None = None  # [Q, candidates] probabilities
    attended: Attended | None = None
    votes: Votes | None = None


@dataclass(frozen=True)
class Reply:
    """A model's answers to one row of a split."""

    row: int
    open_ended: tuple[str, float]  # with its probability
    multiple_choice: tuple[str, float] | None


class Model(LightningModule):
    needs_image = False
    needs_word_states = False
    needs_answer_vectors = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.vocabulary = blueprint, blueprint.vocabulary

    def believe(self, batch: Batch) -> Belief:
        raise NotImplementedError

    @torch.no_grad()
    def predict(self, batch: Batch) -> Belief:
        # In full precision, so that an answer does not depend on the precision of training.
        with torch.autocast(self.device.type, enabled=False):
            belief = self.believe(batch)
        if batch.choices is not None and belief.choices is None:
            ids = batch.choices.answers
            known = belief.answers.gather(1, ids.clamp(min=0)) * (ids >= 0)
            belief.choices = F.normalize((known + 1e-30) * batch.choices.mask, p=1, dim=-1, eps=1e-36)
        return belief

    def validation_step(self, batch: Batch, index: int) -> list[Reply]:  # type: ignore[override]
        belief = self.predict(batch)
        probabilities, best = (tensor.tolist() for tensor in belief.answers.max(-1))
        choices = ranked_choices(batch, belief)
        return [
            Reply(row, (self.vocabulary.answers[best[i]], probabilities[i]), next(iter(choices[i]), None))
            for i, row in enumerate(batch.share.rows[: batch.share.real].tolist())
        ]


def ranked_choices(batch: Batch, belief: Belief) -> list[list[tuple[str, float]]]:
    """Each question's candidates, best first. A tie goes by a hash of the text, never by position."""
    if batch.choices is None or belief.choices is None:
        return [[] for _ in batch.texts]

    def rank(question: str, candidates: list[str], probabilities: list[float]) -> list[tuple[str, float]]:
        def order(choice: tuple[str, float]) -> tuple[float, bytes]:
            # Five digits: a sum's last bits may differ between two candidates that are equally likely.
            return -float(f"{choice[1]:.4e}"), hashlib.blake2b(f"{question}\n{choice[0]}".encode()).digest()

        return sorted(zip(candidates, probabilities, strict=False), key=order)

    return list(map(rank, batch.texts, batch.choices.texts, belief.choices.tolist()))
