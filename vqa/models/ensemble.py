"""Several `recall` networks in one model, each of which also looks for what the question names.

The members start from different weights, see the same batches, and each has a loss of its own. The answer
comes from the mean of their logits. They share the answers' embeddings and biases, and one memory.

Shapes: as in recall.py, and M members.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, WordCaptionInput
from vqa.building import find_class
from vqa.checkpoint import ModelConfig, Parts
from vqa.errors import VQAError
from vqa.models.construction import build_encoder_and_attention
from vqa.models.recall import POSITION_WIDTH, Recall, position_codes
from vqa.nn.parts import Attention, Encoded, Regions, masked_softmax

PHRASES = 2  # things that a question names, as in "is the liver larger than the spleen?"
SHARPNESS = 2.0  # of the softmax that finds where a phrase matches best


class WordGrounding(nn.Module):
    """Tells the question vector whether, and where, the image shows what the question names.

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
        positions = position_codes(regions, self.merge.weight).expand(regions.values.shape[0], -1, -1)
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
        word_grounding: Whether the question's words are compared with the regions. It needs `grounding`,
            and an attention that reads the question vector.
        The others: As for `Recall`.
    """

    recipe = "ensemble"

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
        fusion_boost: float = 0.0,
    ) -> None:
        super().__init__(
            config, hidden, dropout, grounding, taught_bonus, normalize, prior_penalty, fusion_boost
        )
        network = self.network
        if network.memory.width:
            raise VQAError("model=ensemble takes memory=balanced, exemplar or none, and no slots.")
        for _ in range(members - 1):
            layers = network.new_head(network.attention.width)
            layers["encoder"], layers["attention"] = build_encoder_and_attention(self.config)
            network.others.append(layers)
            network.add_fusion_head()
        if word_grounding and network.is_grounded and network.attention.needs_question_vector:
            widths = (network.encoder.word_width, network.encoder.width)
            network.word_groundings.extend(WordGrounding(*widths) for _ in range(members))
        network.register_buffer("word_centre", torch.zeros(self.config.channels))

    @classmethod
    def inputs(cls, parts: Parts) -> list[Input]:
        wanted = all(parts["model"].get(key, True) for key in ("grounding", "word_grounding"))
        is_read = find_class("attention", parts["attention"], Attention, trust=True).needs_question_vector
        return [*super().inputs(parts), WordCaptionInput(wanted and is_read)]

    def initialize(self, train: Collator) -> None:
        super().initialize(train)
        if self.network.word_groundings:
            inputs: Any = train.inputs
            self.network.get_buffer("word_centre").copy_(inputs["word_captions"].mean(train.name))
