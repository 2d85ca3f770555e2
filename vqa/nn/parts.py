"""The parts of a network, what they take and give, and the network that joins them.

Shapes: Q questions, T words, I images, R regions, C grid channels, D a part's width, H heads, L layers.
`x.shape[0]` stands in place of `len(x)` in a forward pass, because `len` would fix that size in an export.
"""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Questions:
    tokens: Tensor  # [Q, T] word ids; 0 pads
    mask: Tensor  # [Q, T] true on words; every question has at least one
    states: Tensor | None = None  # [Q, T, text_width] from the frozen text model, if a part needs them
    captions: Tensor | None = None  # [Q, T, C] each word as the backbone's text tower embeds it, likewise
    fused: Tensor | None = None  # [Q, states, width] of the frozen fusion network, which saw the image too


@dataclass
class Regions:
    """The grids of a batch, each image once, and which question looks at which."""

    values: Tensor  # [I, R, C]
    index: Tensor  # [Q] each question's image
    position_in_image: Tensor  # [Q] each question's position among its image's questions
    most_questions: int  # M, the most that one image has in this batch
    mask: Tensor | None = None  # [I, R] false on padding regions
    shape: tuple[int, int] | None = None  # rows and columns, if the regions are a grid
    boxes: Tensor | None = None  # [I, R, 4] x1, y1, x2, y2 in fractions of the image, if they are not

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
        """Draws `count` of each image's regions, with their boxes. Padding is drawn last."""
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
        """[Q, H, N] -> [I, M H, N], padded with zeros. One batched product then needs no grid's copy."""
        images = self.values.shape[0]
        padded = rows.new_zeros(images * self.most_questions, *rows.shape[1:])
        padded.index_copy_(0, self._places, rows)
        return padded.view(images, self.most_questions * rows.shape[1], rows.shape[2])

    def _by_question(self, padded: Tensor) -> Tensor:
        """[I, M H, N] -> [Q, H, N]."""
        return padded.unflatten(1, (self.most_questions, -1)).flatten(0, 1).index_select(0, self._places)

    @property
    def _places(self) -> Tensor:
        return torch.add(self.position_in_image, self.index, alpha=self.most_questions)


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
class ModelOutput:
    """One forward pass. Only `logits` is needed; `attended` and `regions` give the attention figures."""

    logits: Tensor  # [Q, classes]
    attended: Attended | None = None
    regions: Regions | None = None
    question: Encoded | None = None
    query: Tensor | None = None  # [Q, D] what a memory is asked
    features: Tensor | None = None  # [Q, D + the memory's width] what the head is given
    member_logits: Tensor | None = None  # [Q, heads, classes] of an ensemble; `logits` is their mean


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


class Network(nn.Module):
    """An encoder and an attention. A subclass adds `memory`, its head and `forward`."""

    memory: Memory
    region_dropout = 0.0  # the share of each image's regions that a training step leaves out
    channel_dropout = 0.0  # the share of each image's channels that a training step sets to zero

    def __init__(self, encoder: Encoder, attention: Attention, normalize: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.attention = attention
        self.normalize = normalize

    def forward(self, questions: Questions, regions: Regions | None, image_ids: Tensor) -> ModelOutput:
        """`regions` is None if the attention needs no image. `image_ids` [Q] are for the memory."""
        raise NotImplementedError

    def prepare_regions(self, regions: Regions | None) -> Regions | None:
        if regions is None:
            return None
        if self.training and self.region_dropout:
            regions = regions.sample(math.ceil((1 - self.region_dropout) * regions.values.shape[1]))
        values = self.scale_regions(regions.values)
        if self.training and self.channel_dropout:
            values = values * F.dropout(torch.ones_like(values[:, :1]), self.channel_dropout)
        return replace(regions, values=values)

    def scale_regions(self, values: Tensor) -> Tensor:
        """Casts the grids to the step's type. `normalize` gives each region a mean square of 1."""
        device = values.device.type
        full = next(self.parameters()).dtype
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else full
        if self.normalize:
            values = values.to(full, copy=True)
            norms = torch.linalg.vector_norm(values, dim=-1, keepdim=True).clamp(min=1e-6)
            scales = values.shape[-1] ** 0.5 / norms
            values = values * scales if values.requires_grad else values.mul_(scales)
        return values.to(dtype)

    def append_memory_read(self, query: Tensor, image_ids: Tensor) -> Tensor:
        """[query, what the memory reads for it]. A memory of width 0 adds nothing."""
        return torch.cat([query, self.memory.read(query, image_ids).to(query.dtype)], -1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """[N, S, D] -> [N, D], over the positions that `mask` [N, S] marks."""
    return values.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).softmax(-1)


def reversed_order(mask: Tensor) -> Tensor:
    """[Q, T] positions for `take_words` that reverse each question and leave its padding at the end."""
    positions = torch.arange(mask.numel(), device=mask.device).view_as(mask)
    last = (positions * mask).amax(1, keepdim=True)
    return torch.where(mask, last - positions[:1], positions)


def take_words(x: Tensor, positions: Tensor) -> Tensor:
    """[Q, T, D] at positions that count through all Q T words. Far faster than `gather`."""
    return x.flatten(0, 1).index_select(0, positions.flatten()).view(*positions.shape, x.shape[2])
