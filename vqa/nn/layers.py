"""Layers that several models share. Shapes are named in parts.py."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.nn.parts import Attended, Attention, Encoded, Memory, Regions

PAD = 0
UNKNOWN = 1


class WordEmbedding(nn.Embedding):
    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__(vocabulary_size, width, padding_idx=PAD)
        with torch.no_grad():
            self.weight.uniform_(-0.5, 0.5)
            self.weight[: UNKNOWN + 1] = 0  # training never meets an unknown word, so it must add no noise


def whitening(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The principal axes of [N, D] as columns, the leading ones last: scaled by variance^(-1/4), and plain.

    That is half-way whitening. It spreads out what a frozen network keeps close together, such as colours.
    """
    variances, axes = torch.linalg.eigh(torch.cov(samples.T, correction=0))
    return axes * (variances.clamp(min=0) + variances.mean() / 10 + 1e-9) ** -0.25, axes


class NoAttention(Attention):
    """The question alone."""

    needs_image = False

    def __init__(self, channels: int, question_width: int, word_width: int) -> None:
        super().__init__()
        self.width = question_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        return Attended(question.vector)


class SlotMemory(Memory):
    """The state that the slot memories share: the write gate `alpha` and each slot's `usage`."""

    usage: Tensor

    def __init__(self, query_width: int, slots: int, decay: float) -> None:
        super().__init__(query_width)
        if slots < 2 or not 0 <= decay <= 1:
            raise VQAError("memory.slots must be 2 or more, and memory.decay between 0 and 1.")
        self.width = query_width
        self.decay = decay
        self.alpha = nn.Parameter(torch.zeros(()))
        self.register_buffer("usage", torch.rand(slots) * 1e-3)  # unequal, so that "least used" has no ties

    def random_slots(self) -> Tensor:
        # A zero slot has no cosine, and equal slots would stay equal for ever.
        return torch.randn(len(self.usage), self.width) * 0.01

    def statistics(self) -> dict[str, Tensor]:
        perplexity = torch.special.entr(self.usage / self.usage.sum()).sum().exp()  # slots in effective use
        return {"gate": self.alpha.sigmoid(), "slot_usage": perplexity / len(self.usage)}


def let_buffers_grow(module: nn.Module, names: Sequence[str]) -> None:
    """Makes `load_state_dict` resize these buffers to the stored ones, where torch would refuse them."""
    module.register_load_state_dict_pre_hook(partial(_take_stored_sizes, names))


def _take_stored_sizes(
    names: Sequence[str], module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for name in names:
        if prefix + name in state:
            setattr(module, name, module.get_buffer(name).new_empty(state[prefix + name].shape))
