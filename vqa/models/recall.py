"""A model for rare answers: it scores an answer through the frozen embedding of its text."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.data.batch import Batch, Choices
from vqa.models.base import Blueprint
from vqa.models.network import Network, Parts, Pass


class Recall(Network):
    needs_answer_vectors = True
    answer_rows = ("bias",)
    answer_vectors: Tensor  # [classes, text_width]

    def __init__(
        self,
        blueprint: Blueprint,
        parts: Parts,
        hidden: int,
        dropout: float,
        normalize: bool,
        prior_penalty: float,
    ) -> None:
        super().__init__(blueprint, parts, normalize, prior_penalty)
        self.fuse = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.attention.width, 2 * hidden), nn.GELU())
        self.memory = parts.make_memory(2 * hidden)
        self.head = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(2 * hidden + self.memory.width, blueprint.text_width)
        )
        self.bias = nn.Parameter(torch.zeros(self.vocabulary.classes))
        self.register_buffer("answer_vectors", torch.zeros(self.vocabulary.classes, blueprint.text_width))

    def query(self, fused: Tensor) -> Tensor:
        return self.fuse(fused)

    def classify(self, features: Tensor, batch: Batch) -> Tensor:
        return 4 * self.head(features) @ self.answer_vectors.T + self.bias

    def rank_choices(self, batch: Batch, output: Pass, probabilities: Tensor) -> Tensor | None:
        return None if batch.choices is None else self._choice_logits(batch.choices, output).softmax(-1)

    def losses(self, batch: Batch, output: Pass) -> Tensor:
        losses = super().losses(batch, output)
        if batch.choices is None:
            return losses
        truth = F.normalize(batch.choices.correct.float(), p=1, dim=-1)
        return losses - (self._choice_logits(batch.choices, output).log_softmax(-1) * truth).sum(1)

    def _choice_logits(self, choices: Choices, output: Pass) -> Tensor:
        assert choices.vectors is not None
        wanted = self.head(output.features)
        return (4 * (choices.vectors.to(wanted.dtype) * wanted[:, None]).sum(-1)).masked_fill(
            ~choices.mask, -1e4
        )
