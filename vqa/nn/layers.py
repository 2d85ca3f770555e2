"""Layers that several models share. Shapes are named in parts.py."""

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


class WordLSTM(nn.LSTM):
    """One layer over right-padded questions."""

    @torch.no_grad()
    def __init__(self, embedding: int, hidden: int) -> None:
        super().__init__(embedding, hidden, batch_first=True)
        # From torch's own start the states are near zero, and the first epochs are spent on growing them.
        self.get_parameter("weight_ih_l0").normal_(std=3 * embedding**-0.5)
        self.get_parameter("bias_ih_l0")[hidden : 2 * hidden] = 1  # the forget gate

    def states(self, x: Tensor, mask: Tensor) -> Tensor:
        """[Q, T, embedding] -> [Q, T, hidden]. The states at the padding mean nothing."""
        if x.device.type != "cpu":
            # Not packed, as packing makes the host wait. Autocast may give cuDNN float16 in place of bf16.
            with torch.autocast(x.device.type, enabled=False):
                return self(x)[0]
        packed = nn.utils.rnn.pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(self(packed)[0], batch_first=True, total_length=x.shape[1])[0]


def at_last_word(states: Tensor, mask: Tensor) -> Tensor:
    """[Q, T, D] -> [Q, D]."""
    return _take(states, mask.sum(1, keepdim=True) - 1).squeeze(1)


def reverse_words(x: Tensor, mask: Tensor) -> Tensor:
    """Reverses each question's words and leaves its padding at the end."""
    positions = torch.arange(x.shape[1], device=x.device)
    order = torch.where(mask, mask.sum(1, keepdim=True) - 1 - positions, positions)
    return _take(x, order)


def _take(x: Tensor, positions: Tensor) -> Tensor:
    """[Q, T, D] at each question's own positions [Q, P] -> [Q, P, D]. Far faster than `gather`."""
    starts = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (starts + positions).flatten()).view(*positions.shape, -1)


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
