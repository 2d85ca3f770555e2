"""The memory-augmented network (Ma et al., 2017)."""

from torch import Tensor, nn

from vqa.models.base import Blueprint
from vqa.models.network import Network, Parts
from vqa.nn.controller import Controller


class MemVQA(Network):
    answer_rows = ("head.3.weight",)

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
        self.memory = parts.make_memory(hidden)
        self.dropout = nn.Dropout(dropout)
        self.controller = Controller(self.attention.width, hidden, self.memory.sequential)
        self.head = nn.Sequential(
            nn.Linear(hidden + self.memory.width, hidden, bias=False),  # Eq. 19, on o = [h, r]
            nn.Tanh(),
            nn.Dropout(dropout),
            nn.Linear(hidden, self.vocabulary.classes, bias=False),  # Eq. 20
        )
        for weight in self.head.parameters():  # the controller's output is small, and no bias helps it
            nn.init.normal_(weight, std=2 * hidden**-0.5)

    def query(self, fused: Tensor) -> Tensor:
        return self.controller(self.dropout(fused))  # Eq. 12
