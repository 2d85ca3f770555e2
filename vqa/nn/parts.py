"""What encoders, attentions and memories take and give.

Shapes: Q questions, T words, I images, R regions, C grid channels, D a part's width, H heads, L layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from vqa.result import Evidence

LESSON_VOTE = 1e9  # of a taught example on its own picture and question, where it must win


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
        # With the keys on the left, their large gradient comes out in their own memory order.
        return self._by_question(torch.bmm(keys, self._by_image(queries).mT).mT)

    def pool(self, weights: Tensor, values: Tensor) -> Tensor:
        """[Q, H, R] over each question's own image in [I, R, D] -> [Q, H, D]."""
        return self._by_question(torch.bmm(self._by_image(weights), values))

    def mean(self, values: Tensor) -> Tensor:
        """[I, R, D] -> [I, D], over the real regions."""
        if self.mask is not None:
            return masked_mean(values, self.mask)
        return values.sum(1) / values.shape[1]  # on a CPU, `mean` first copies bfloat16 to float32

    def all_boxes(self) -> Tensor | None:
        """[I or 1, R, 4]: the boxes, or those of the grid's cells. None if neither is known."""
        if self.boxes is not None or self.shape is None:
            return self.boxes
        rows, columns = (torch.arange(n + 1, device=self.values.device) / n for n in self.shape)
        corners = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        return torch.cat([corners[:-1, :-1], corners[1:, 1:]], -1).view(1, -1, 4)

    def sample(self, count: int) -> "Regions":
        """So many of each image's regions, at random and the real ones first. They keep their boxes."""
        images, total, _ = self.values.shape
        noise = torch.rand(images, total, device=self.values.device)
        kept = (noise if self.mask is None else noise + ~self.mask).argsort(1)[:, :count]
        kept = (kept + total * torch.arange(images, device=kept.device)[:, None]).flatten()

        def take(tensor: Tensor) -> Tensor:
            every = tensor.expand(images, *tensor.shape[1:]).flatten(0, 1)
            return every.index_select(0, kept).unflatten(0, (images, count))

        boxes = self.all_boxes()
        return replace(
            self,
            values=take(self.values),
            mask=None if self.mask is None else take(self.mask),
            shape=None,
            boxes=None if boxes is None else take(boxes),
        )

    def _by_image(self, rows: Tensor) -> Tensor:
        """[Q, H, N] -> [I, seats H, N], padded with zeros. One batched product then needs no grid's copy."""
        images = len(self.values)
        seated = rows.new_zeros(images * self.seats, *rows.shape[1:]).index_copy_(0, self._places, rows)
        return seated.view(images, -1, rows.shape[2])

    def _by_question(self, seated: Tensor) -> Tensor:
        """[I, seats H, N] -> [Q, H, N]."""
        return seated.reshape(len(seated) * self.seats, -1, seated.shape[2]).index_select(0, self._places)

    @property
    def _places(self) -> Tensor:
        return torch.add(self.seat, self.index, alpha=self.seats)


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


@dataclass
class Examples:
    """Questions as a memory stores them, N of them."""

    features: Tensor  # [N, D] from `Memory.encode`
    answers: Tensor  # [N] ids in the answer table
    image_ids: Tensor  # [N]
    records: list[tuple[str, str]]  # each one's picture and question, to show as evidence


@dataclass
class Votes:
    probabilities: Tensor  # [Q, answers] the classifier's, with the votes mixed in
    taught: Tensor  # [Q, answers] what the taught examples added, beside a total of 1 for all else
    neighbours: Tensor  # [Q, K] positions in the store, nearest first
    similarities: Tensor  # [Q, K]; -inf where there were too few to choose from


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
    stores_examples = False  # true if it implements the methods from `encode` on, and so can be taught
    has_frozen_keys = False  # true if `encode` takes the frozen networks' mean word and mean region instead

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

    def encode(self, features: Sequence[Tensor]) -> Tensor:
        """One vector a question, from the model's query, the question and, if there is one, the picture."""
        return torch.cat(list(features), -1)

    def refresh(self, examples: Examples) -> None:
        """Replaces the store by all the training examples, as the current weights see them."""

    def vote(self, features: Tensor, image_ids: Tensor, probabilities: Tensor) -> Votes | None:
        """Mixes the stored examples' answers into `probabilities` [Q, answers]. Changes nothing."""
        return None

    def evidence(self, votes: Votes, row: int, answers: Sequence[str]) -> list[Evidence]:
        """The examples that voted on one question of the batch. `answers` is the answer table."""
        return []

    def teach(self, examples: Examples) -> int:
        """Stores them, each in place of one taught for its picture and question. Returns how many stay."""
        return 0

    def forget(self, answer: int | None, question: str | None, image: int | str | None) -> int:
        """Removes the taught examples that match all that is given, and returns how many there were.

        `image` is a picture's id or its name.
        """
        return 0

    def taught_answers(self) -> set[int]:
        return set()

    def renumber_answers(self, new_ids: Tensor) -> None:
        """The answer table has changed: answer i is now `new_ids[i]`."""

    def extra_state_without_text(self) -> Any:
        """What `get_extra_state` gives, less the `records`' text. None if it holds no such text."""
        return None

    def check_state(self, answers: int) -> None:
        """Raises a `ValueError` if a loaded state contradicts itself, or a table of so many answers."""


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """[N, S, D] -> [N, D], over the positions that `mask` [N, S] marks."""
    return values.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)
