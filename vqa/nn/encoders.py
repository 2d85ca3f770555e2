"""Question encoders. Shapes are named in parts.py; E is the embedding's width."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.nn.parts import Encoded, Encoder, Questions, masked_mean, masked_softmax

PAD, UNKNOWN = 0, 1


class WordEmbedding(nn.Embedding):
    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__(vocabulary_size, width, padding_idx=PAD)
        with torch.no_grad():
            self.weight.uniform_(-0.5, 0.5)
            self.weight[: UNKNOWN + 1] = 0  # training never meets an unknown word, so it must add no noise


class CNNEncoder(Encoder):
    """SAN, Section 3.2.2: one filter bank per window size, from unigrams up."""

    def __init__(
        self,
        vocabulary_size: int,
        text_width: int,
        embedding: int,
        filters: Sequence[int],
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = WordEmbedding(vocabulary_size, embedding)
        self.dropout = nn.Dropout(dropout)
        self.filters = nn.ModuleList(
            nn.Linear(size * embedding, count) for size, count in enumerate(filters, 1)
        )
        self.width = self.word_width = sum(filters)

    def forward(self, questions: Questions) -> Encoded:
        mask, length = questions.mask, questions.mask.shape[1]
        x = self.dropout(self.embedding(questions.tokens)) * mask[..., None]  # Eq. 10: [Q, T, E]
        x = F.pad(x, (0, 0, 0, len(self.filters) - 1))
        starts, lengths = torch.arange(length, device=mask.device), mask.sum(1, keepdim=True)
        maps, pooled = [], []
        for size, bank in enumerate(self.filters, 1):
            windows = torch.cat([x[:, shift : shift + length] for shift in range(size)], -1)
            h = torch.tanh(bank(windows))  # Eq. 11
            # Eq. 12 ends at T - c + 1. A question shorter than the window keeps one, filled with zeros.
            outside = starts > (lengths - size).clamp(min=0)
            pooled.append(h.masked_fill(outside[..., None], -1).max(1).values)  # Eq. 13
            maps.append(h)
        return Encoded(torch.cat(pooled, -1), torch.cat(maps, -1), mask)  # Eq. 14


class LSTMEncoder(Encoder):
    """SAN, Section 3.2.1."""

    def __init__(
        self, vocabulary_size: int, text_width: int, embedding: int, hidden: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.embedding = WordEmbedding(vocabulary_size, embedding)
        self.dropout = nn.Dropout(dropout)
        self.lstm = _lstm(embedding, hidden)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        x = self.dropout(self.embedding(questions.tokens))  # Eq. 8
        states = _run(self.lstm, x, questions.mask)  # Eq. 3-7 and 9
        return Encoded(_at_last_word(states, questions.mask), states, questions.mask)  # v_Q = h_T


class BiLSTMEncoder(Encoder):
    """MemVQA, Section 3.1. `hidden` is the width of both directions together."""

    def __init__(
        self, vocabulary_size: int, text_width: int, embedding: int, hidden: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if hidden % 2:
            raise VQAError(f"encoder.hidden={hidden} is shared by two directions, so it must be even.")
        self.embedding = WordEmbedding(vocabulary_size, embedding)
        self.dropout = nn.Dropout(dropout)
        self.forwards = _lstm(embedding, hidden // 2)
        self.backwards = _lstm(embedding, hidden // 2)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        mask = questions.mask
        x = self.dropout(self.embedding(questions.tokens))
        ahead = _run(self.forwards, x, mask)  # Eq. 1
        behind = _reverse(_run(self.backwards, _reverse(x, mask), mask), mask)  # Eq. 2
        vector = torch.cat([_at_last_word(ahead, mask), behind[:, 0]], -1)
        return Encoded(vector, torch.cat([ahead, behind], -1), mask)


class PretrainedEncoder(Encoder):
    """Learns to pool a frozen text model's word states."""

    needs_text_model = True

    def __init__(self, vocabulary_size: int, text_width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.word = nn.Linear(text_width, hidden)
        self.salience = nn.Linear(hidden, 1, bias=False)
        self.sentence = nn.Linear(text_width + hidden, hidden)
        self.width = self.word_width = hidden

    def forward(self, questions: Questions) -> Encoded:
        assert questions.states is not None
        states = questions.states.to(self.word.weight.dtype)
        states = self.dropout(F.layer_norm(states, states.shape[-1:]))
        words = F.gelu(self.word(states))
        weights = masked_softmax(self.salience(words).squeeze(-1), questions.mask)
        pooled = torch.cat([masked_mean(states, questions.mask), (weights[..., None] * words).sum(1)], -1)
        return Encoded(torch.tanh(self.sentence(pooled)), words, questions.mask)

    def vector_parameters(self) -> list[nn.Parameter]:
        return [*self.salience.parameters(), *self.sentence.parameters()]


@torch.no_grad()
def _lstm(embedding: int, hidden: int) -> nn.LSTM:
    # From torch's own start the states are near zero, and the first epochs are spent on growing them.
    lstm = nn.LSTM(embedding, hidden, batch_first=True)
    lstm.get_parameter("weight_ih_l0").normal_(std=3 * embedding**-0.5)
    lstm.get_parameter("bias_ih_l0")[hidden : 2 * hidden] = 1  # the forget gate
    return lstm


def _run(lstm: nn.LSTM, x: Tensor, mask: Tensor) -> Tensor:
    """The states at the words of right-padded questions; those at the padding mean nothing."""
    if x.device.type != "cpu":
        # Unpacked, as packing makes the host wait. Autocast may give cuDNN float16 though bf16 was asked for.
        with torch.autocast(x.device.type, enabled=False):
            return lstm(x)[0]
    packed = nn.utils.rnn.pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=x.shape[1])[0]


def _at_last_word(states: Tensor, mask: Tensor) -> Tensor:
    return _take(states, mask.sum(1, keepdim=True) - 1).squeeze(1)


def _reverse(x: Tensor, mask: Tensor) -> Tensor:
    """Reverses each question's words and leaves its padding at the end."""
    positions = torch.arange(x.shape[1], device=x.device)
    order = torch.where(mask, mask.sum(1, keepdim=True) - 1 - positions, positions)
    return _take(x, order)


def _take(x: Tensor, positions: Tensor) -> Tensor:
    """[Q, T, D] at each question's own positions [Q, P] -> [Q, P, D]. Far faster than `gather`."""
    starts = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (starts + positions).flatten()).view(*positions.shape, -1)
