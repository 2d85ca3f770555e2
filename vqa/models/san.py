"""Stacked Attention Networks (Yang et al., 2016). With `attention=none` it is the blind baseline."""

from torch import nn

from vqa.models.base import Blueprint
from vqa.models.network import Network, Parts


class SAN(Network):
    answer_rows = ("head.1.weight", "head.1.bias")

    def __init__(
        self, blueprint: Blueprint, parts: Parts, dropout: float, normalize: bool, prior_penalty: float
    ) -> None:
        super().__init__(blueprint, parts, normalize, prior_penalty)
        self.memory = parts.make_memory(self.attention.width)
        width = self.attention.width + self.memory.width
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.vocabulary.classes))  # Eq. 23
