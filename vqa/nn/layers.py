"""Layers that several models share. Shapes are named in parts.py."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from vqa.errors import VQAError
from vqa.nn.parts import Attended, Attention, Encoded, Memory, Regions

PAD = 0
UNKNOWN = 1
CACHED_VALUES = 2**19  # so many float32 values stay in a CPU's cache


class WordEmbedding(nn.Embedding):
    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__(vocabulary_size, width, padding_idx=PAD)
        with torch.no_grad():
            self.weight.uniform_(-0.5, 0.5)
            self.weight[: UNKNOWN + 1] = 0  # training never meets an unknown word, so it must add no noise


def at_last_word(states: Tensor, mask: Tensor) -> Tensor:
    """[Q, T, D] -> [Q, D]."""
    return take_words(states, reversed_order(mask)[:, 0])


def reversed_order(mask: Tensor) -> Tensor:
    """[Q, T] positions for `take_words` that reverse each question and leave its padding at the end."""
    positions = torch.arange(mask.numel(), device=mask.device).view_as(mask)
    last = (positions * mask).amax(1, keepdim=True)
    return torch.where(mask, last - positions[:1], positions)


def take_words(x: Tensor, positions: Tensor) -> Tensor:
    """[Q, T, D] at positions that count through all Q T words. Far faster than `gather`."""
    return x.flatten(0, 1).index_select(0, positions.flatten()).view(*positions.shape, -1)


def unit_mean_square(x: Tensor, full: torch.dtype, result: torch.dtype) -> Tensor:
    """x / sqrt(mean of x^2) along the last axis, computed in `full`.

    It takes several passes, so a CPU does it in pieces that stay in its cache.
    """
    if x.requires_grad:  # what follows works in place
        return (F.normalize(x.to(full), dim=-1, eps=1e-6) * x.shape[-1] ** 0.5).to(result)

    def scaled(piece: Tensor) -> Tensor:
        piece = piece.to(full, copy=True)
        norms = torch.linalg.vector_norm(piece, dim=-1, keepdim=True).clamp_(min=1e-6)
        return piece.mul_(piece.shape[-1] ** 0.5 / norms)

    if x.device.type != "cpu" or x.numel() <= CACHED_VALUES:
        return scaled(x).to(result)
    rows = max(1, CACHED_VALUES // x[0].numel())
    whole = torch.empty_like(x, dtype=result)
    for piece, place in zip(x.split(rows), whole.split(rows), strict=True):
        place.copy_(scaled(piece))
    return whole


def whitening(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The principal axes of [N, D] as columns, the leading ones last: scaled by variance^(-1/4), and plain.

    That is half-way whitening. It spreads out what a frozen network keeps close together, such as colours.
    """
    variances, axes = torch.linalg.eigh(torch.cov(samples.T, correction=0))
    return axes * (variances.clamp(min=0) + variances.mean() / 10 + 1e-9) ** -0.25, axes


def unit_length(x: Tensor) -> Tensor:
    """`F.normalize` along the last axis, in a third of the operations."""
    return _UnitLength.apply(x)


class _UnitLength(torch.autograd.Function):
    """y = x / |x|, whose gradient is dx = (dy - y (y . dy)) / |x|."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_(min=1e-12)
        y = x / length
        ctx.save_for_backward(y, length)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        y, length = ctx.saved_tensors
        return torch.addcmul(dy, y, (y * dy).sum(-1, keepdim=True), value=-1).div_(length)


class NoAttention(Attention):
    """The question alone."""

    needs_image = False

    def __init__(self, channels: int, question_width: int, word_width: int) -> None:
        super().__init__()
        self.width = question_width

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        return Attended(question.vector)


class SlotMemory(Memory):
    """What the slot memories share: the write gate `alpha`, each slot's `usage`, and their statistics."""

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
