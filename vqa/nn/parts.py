"""What encoders, attentions and memories take and give.

Shapes: Q questions, T words, I images, R regions, C grid channels, D a part's width, H heads, L layers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Questions:
    tokens: Tensor  # [Q, T] word ids; 0 pads
    mask: Tensor  # [Q, T] true on words; every question has at least one
    states: Tensor | None = None  # [Q, T, text_width] from the frozen text model, if a part needs them


@dataclass
class Regions:
    """The grids of a batch, each image once, and which question looks at which."""

    values: Tensor  # [I, R, C]
    index: Tensor  # [Q] each question's image
    seat: Tensor  # [Q] each question's position among its image's questions
    seats: int  # the most questions that one image has here
    mask: Tensor | None = None  # [I, R] false on padding regions
    shape: tuple[int, int] | None = None  # rows and columns, if the regions are a grid
    boxes: Tensor | None = None  # [I, R, 4] x1, y1, x2, y2 in fractions of the picture, if they are not

    def softmax(self, logits: Tensor) -> Tensor:
        """[Q, H, R] -> weights that leave out padding regions."""
        if self.mask is not None:
            logits = logits.masked_fill(~self.mask[self.index, None], -torch.inf)
        return logits.softmax(-1)

    def dot(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[Q, H, D] with each question's own image in [I, R, D] -> [Q, H, R]."""
        return self._times_own_image(queries, keys.transpose(1, 2))

    def pool(self, weights: Tensor, values: Tensor) -> Tensor:
        """[Q, H, R] over each question's own image in [I, R, D] -> [Q, H, D]."""
        return self._times_own_image(weights, values)

    def mean(self, values: Tensor) -> Tensor:
        """[I, R, D] -> [I, D], over the real regions."""
        return values.mean(1) if self.mask is None else masked_mean(values, self.mask)

    def _times_own_image(self, rows: Tensor, matrices: Tensor) -> Tensor:
        # Seating the questions by image gives one batched product, and no grid is copied per question.
        images, (_, heads, width) = len(matrices), rows.shape
        place = self.index * self.seats + self.seat
        seated = rows.new_zeros(images * self.seats, heads, width).index_copy(0, place, rows)
        product = torch.bmm(seated.view(images, self.seats * heads, width), matrices)
        return product.view(images * self.seats, heads, -1).index_select(0, place)


@dataclass
class Encoded:
    vector: Tensor  # [Q, width]
    words: Tensor  # [Q, T, word_width]
    mask: Tensor  # [Q, T]


@dataclass
class Attended:
    vector: Tensor  # [Q, width]
    regions: Tensor | None = None  # [Q, L, R] each layer's weights
    words: Tensor | None = None  # [Q, T]


class Encoder(nn.Module):
    """Reads questions. Built as `Encoder(vocabulary_size, text_width, **keys)`."""

    needs_text_model = False
    width: int
    word_width: int

    def forward(self, questions: Questions) -> Encoded:
        raise NotImplementedError

    def vector_parameters(self) -> list[nn.Parameter]:
        """Those that serve `Encoded.vector` alone. They are frozen if the attention does not read it."""
        return []


class Attention(nn.Module):
    """Fuses a question with its grid. Built as `Attention(channels, question_width, word_width, **keys)`."""

    needs_image = True
    needs_question_vector = True  # false if it reads only the word states
    width: int

    def forward(self, regions: Regions, question: Encoded) -> Attended:
        raise NotImplementedError


class Memory(nn.Module):
    """Remembers training examples. Built as `Memory(query_width, **keys)`. This one remembers nothing."""

    sequential = False  # true if a batch is a sequence in time: one device, no grouping by image
    max_writes: int | None = None  # the most examples that one step may write

    def __init__(self, query_width: int) -> None:
        super().__init__()
        self.width = 0

    def read(self, queries: Tensor, image_ids: Tensor) -> Tensor:
        """[Q, query_width] -> features for the head, [Q, width]. Changes nothing."""
        return queries[:, :0]

    def write(self, queries: Tensor, answers: Tensor, image_ids: Tensor) -> None:
        """Called once an optimiser step, with the examples of all ranks, if `width` is not 0."""

    def statistics(self) -> dict[str, Tensor]:
        """Numbers worth watching, logged as `memory/NAME`."""
        return {}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """[N, S, D] -> [N, D], over the positions that `mask` [N, S] marks."""
    return values.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)
