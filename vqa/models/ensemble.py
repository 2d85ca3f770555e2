"""Several `recall` networks in one model, each of which also looks for what the question names.

The members start from different weights, see the same batches, and each has a loss of its own. The answer
comes from the mean of their logits. They share the answers' embeddings and biases, and one memory.

Shapes: as in recall.py, and M members.
"""

import copy
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, WordCaptionInput
from vqa.checkpoint import ModelConfig, Parts
from vqa.errors import VQAError
from vqa.models.balanced import BalancedMemory
from vqa.models.classifier import ModelOutput
from vqa.models.recall import POSITION_WIDTH, Recall, position_codes
from vqa.nn.parts import Encoded, Regions, masked_softmax

PHRASES = 2  # things that a question names, as in "is the liver larger than the spleen?"
SHARPNESS = 2.0  # of the softmax that finds where a phrase matches best


class WordGrounding(nn.Module):
    """Tells the question vector whether, and where, the picture shows what the question names.

    A phrase is a learned mean of the words' caption embeddings. Its match with each region comes from the
    frozen networks alone, so it also works for a word that training never saw.
    """

    def __init__(self, word_width: int, question_width: int) -> None:
        super().__init__()
        self.select = nn.Linear(word_width, PHRASES, bias=False)
        self.merge = nn.Linear(PHRASES * (3 + POSITION_WIDTH), question_width)

    def forward(self, question: Encoded, captions: Tensor, regions: Regions) -> Encoded:
        weights = masked_softmax(self.select(question.words).mT, question.mask[:, None])  # [Q, PHRASES, T]
        matches = regions.dot(weights @ captions, regions.values)  # [Q, PHRASES, R]
        where = regions.softmax(SHARPNESS * matches)
        everywhere = regions.softmax(torch.zeros_like(matches))
        positions = position_codes(regions, self.merge.weight).expand(len(regions.values), -1, -1)
        found = [
            (everywhere * matches).sum(-1, keepdim=True),
            (everywhere * matches.relu()).sum(-1, keepdim=True),
            (where * matches).sum(-1, keepdim=True) / SHARPNESS,
            regions.pool(where, positions),
        ]
        return replace(question, vector=question.vector + self.merge(torch.cat(found, -1).flatten(1)))


class Ensemble(Recall):
    """
    Args:
        members: M.
        word_grounding: Whether the question's words are compared with the regions. It needs `grounding`.
        The others: As for `Recall`.
    """

    default_parts: ClassVar = Recall.default_parts | {"memory": BalancedMemory}

    word_centre: Tensor

    def __init__(
        self,
        config: ModelConfig | None = None,
        members: int = 3,
        word_grounding: bool = True,
        hidden: int = 512,
        dropout: float = 0.3,
        grounding: bool = True,
        taught_bonus: float = 1.0,
        normalize: bool = True,
        prior_penalty: float = 0.0,
    ) -> None:
        super().__init__(config, hidden, dropout, grounding, taught_bonus, normalize, prior_penalty)
        if self.memory.width:
            raise VQAError("model=ensemble takes memory=balanced, exemplar or none, and no slots.")
        self.others = nn.ModuleList(self._another_member() for _ in range(members - 1))
        grounded = members if word_grounding and self.is_grounded else 0
        widths = (self.encoder.word_width, self.encoder.width)
        self.word_groundings = nn.ModuleList(WordGrounding(*widths) for _ in range(grounded))
        self.register_buffer("word_centre", torch.zeros(self.config.channels))

    def _another_member(self) -> nn.ModuleDict:
        layers = nn.ModuleDict(copy.deepcopy({"fuse": self.fuse, "head": self.head}))
        for layer in layers.modules():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()
        layers["gates"] = copy.deepcopy(self.gates)  # they start at zero
        layers["encoder"], layers["attention"] = self.build_encoder_and_attention()
        return layers

    @property
    def members(self) -> list[Any]:
        return [self, *self.others]

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        wanted = all(parts["model"].get(key, True) for key in ("grounding", "word_grounding"))
        return [*super().inputs(parts), WordCaptionInput(wanted)]

    def initialize(self, train: Collator) -> None:
        super().initialize(train)
        if self.word_groundings:
            inputs: Any = train.inputs
            self.word_centre = inputs["word_captions"].mean(train.name).to(self.word_centre)

    def encode_question(self, member: int, batch: Batch, regions: Regions | None) -> Encoded:
        question = super().encode_question(member, batch, regions)
        if not self.word_groundings or regions is None:
            return question
        captions = (batch.inputs["word_captions"] - self.word_centre) * self.match_scale  # [Q, T, C]
        return self.word_groundings[member](question, captions, regions)

    def output_loss(self, batch: Batch, output: ModelOutput) -> Tensor:
        assert output.member_logits is not None
        losses = [
            super(Ensemble, self).output_loss(batch, replace(output, logits=logits))
            for logits in output.member_logits.unbind(1)
        ]
        return torch.stack(losses).mean(0)
