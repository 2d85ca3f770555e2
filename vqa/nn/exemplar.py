"""A memory of whole examples, each a key with its answer, read by exact nearest-neighbour search.

Shapes: Q questions, N stored examples, A answers in the table, K neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.errors import VQAError
from vqa.nn.growing import let_buffers_grow
from vqa.nn.parts import Memory

SEARCH_CHUNK = 32_768  # stored keys compared at a time, which bounds the search's memory
CUE_WIDTH = 256  # wider cues are projected down to this
NEAR = 1e-3  # cosine distances below this are float16 rounding

Record = tuple[str, str]  # an example's image and question, kept to show as evidence


@dataclass
class Votes:
    probabilities: Tensor  # [Q, A] the classifier's, with the votes mixed in
    taught: Tensor  # [Q, A] what the taught examples added, beside a total of 1 for all else
    neighbours: Tensor  # [Q, K] positions in the store, nearest first
    similarities: Tensor  # [Q, K]; -inf where there were too few to choose from


class ExemplarMemory(Memory):
    """A key joins three cues: the model's query, the question, and the frozen grid where the model looked.

    Training examples come first in the store and taught ones after them.
    """

    keys: Tensor
    answers: Tensor
    image_ids: Tensor
    centre: Tensor
    projection: Tensor

    def __init__(
        self,
        query_width: int,
        neighbours: int,
        temperature: float,
        weight: float,
        cue_weights: Sequence[float],
        taught_weight: float,
        taught_sharpness: float,
    ) -> None:
        super().__init__(query_width)
        if neighbours < 1 or min(temperature, taught_weight, taught_sharpness) <= 0 or not 0 <= weight <= 1:
            raise VQAError("The memory's settings must be above 0, and memory.weight from 0 to 1.")
        if len(cue_weights) != 3 or min(cue_weights) < 0 or sum(cue_weights[:2]) == 0:
            raise VQAError(
                "memory.cue_weights takes three weights, such as [1,1,1]: query, question, picture."
            )
        self.neighbours, self.temperature, self.weight = neighbours, temperature, weight
        self.cue_weights = list(cue_weights)
        self.taught_weight, self.taught_sharpness = taught_weight, taught_sharpness
        self.records: list[Record] = []
        self.trained = 0  # how many of the stored examples are training examples
        self.cue_widths: list[int] = []
        self.register_buffer("keys", torch.zeros(0, 0, dtype=torch.float16))
        self.register_buffer("answers", torch.zeros(0, dtype=torch.long))
        self.register_buffer("image_ids", torch.zeros(0, dtype=torch.long))
        self.register_buffer("centre", torch.zeros(0))
        self.register_buffer("projection", torch.zeros(0, CUE_WIDTH))
        let_buffers_grow(self, [name for name, _ in self.named_buffers()])

    def condense(self, cues: Sequence[Tensor]) -> Tensor:
        """The cues side by side, each of unit length and at most CUE_WIDTH wide."""
        widest = max(cue.shape[1] for cue in cues)
        if len(self.projection) < widest > CUE_WIDTH:
            random = torch.randn(widest, CUE_WIDTH, generator=torch.Generator().manual_seed(0))
            self.projection = torch.linalg.qr(random).Q.to(self.projection)
        cues = [cue @ self.projection[: cue.shape[1]] if cue.shape[1] > CUE_WIDTH else cue for cue in cues]
        self.cue_widths = [cue.shape[1] for cue in cues]
        return torch.cat([F.normalize(cue, dim=-1) for cue in cues], -1)

    def rebuild(self, cues: Tensor, answers: Tensor, image_ids: Tensor, records: list[Record]) -> None:
        """Replaces the store by the training examples, given as `condense` made them."""
        device = self.keys.device
        chunks = cues.split(SEARCH_CHUNK)
        self.centre = (torch.stack([chunk.float().sum(0) for chunk in chunks]).sum(0) / len(cues)).to(device)
        self.keys = torch.cat([self._keys(chunk.to(device)).half() for chunk in chunks])
        self.answers, self.image_ids = answers.to(device), image_ids.to(device)
        self.records, self.trained = records, len(records)

    def teach(self, cues: Tensor, answers: Tensor, image_ids: Tensor, records: list[Record]) -> None:
        self.keys = torch.cat([self.keys, self._keys(cues).half()])
        self.answers = torch.cat([self.answers, answers])
        self.image_ids = torch.cat([self.image_ids, image_ids])
        self.records = self.records + records

    def keep(self, kept: Tensor) -> None:
        """Drops the examples that `kept` [N] does not mark."""
        self.records = [record for record, stays in zip(self.records, kept.tolist(), strict=True) if stays]
        self.trained = int(kept[: self.trained].sum())
        self.keys, self.answers, self.image_ids = self.keys[kept], self.answers[kept], self.image_ids[kept]

    def vote(self, cues: Tensor, image_ids: Tensor, probabilities: Tensor) -> Votes:
        """Mixes the stored examples' answers into `probabilities` [Q, A]. Changes nothing."""
        extra = torch.zeros_like(probabilities)
        if not self.records:
            return Votes(probabilities, extra, self.answers.new_zeros(len(cues), 0), cues[:, :0])
        queries = self._keys(cues)
        similarities, neighbours = self._search(queries, image_ids)
        shares = (similarities / self.temperature).softmax(-1).nan_to_num(0)
        mixed = probabilities * (1 - self.weight)
        mixed = mixed.scatter_add(1, self.answers[neighbours], self.weight * shares.to(mixed.dtype))
        if self.trained < len(self.records):
            taught = queries @ self.keys[self.trained :].to(queries.dtype).T
            strength = self._taught_strength(taught, similarities[:, :1], image_ids)
            extra.index_add_(1, self.answers[self.trained :], strength.to(extra.dtype))
            taught, nearest = taught.topk(min(self.neighbours, taught.shape[1]))
            similarities, order = torch.cat([similarities, taught], 1).sort(descending=True)
            neighbours = torch.cat([neighbours, nearest + self.trained], 1).gather(1, order)
        return Votes(F.normalize(mixed + extra, p=1, dim=-1), extra, neighbours, similarities)

    def _taught_strength(self, taught: Tensor, nearest_trained: Tensor, image_ids: Tensor) -> Tensor:
        """A few taught examples would be outvoted by thousands, so each has a voice of its own: loud if it
        is nearer than any training example, and silent where training has seen the like."""
        closeness = (1 - nearest_trained).clamp(NEAR, 2) / (1 - taught).clamp(min=NEAR)
        strength = (self.taught_weight * closeness**self.taught_sharpness).clamp(max=1e3)
        is_the_lesson = (taught > 1 - NEAR) & (image_ids[:, None] == self.image_ids[self.trained :])
        return torch.where(is_the_lesson, 1e9, strength)

    def _keys(self, cues: Tensor) -> Tensor:
        """Unit vectors whose dot product is the weighted mean of the centred cues' cosines."""
        parts = (cues - self.centre).split(self.cue_widths, -1)
        weighted = [F.normalize(x, dim=-1) * w**0.5 for x, w in zip(parts, self.cue_weights, strict=False)]
        return F.normalize(torch.cat(weighted, -1), dim=-1)

    def _search(self, queries: Tensor, image_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest training examples that are about other pictures."""
        best, places = queries[:, :0], self.answers.new_zeros(len(queries), 0)
        for start in range(0, self.trained, SEARCH_CHUNK):
            chunk = slice(start, min(start + SEARCH_CHUNK, self.trained))
            similarities = queries @ self.keys[chunk].to(queries.dtype).T
            similarities.masked_fill_(image_ids[:, None] == self.image_ids[chunk], -torch.inf)
            found, where = similarities.topk(min(self.neighbours, similarities.shape[1]))
            best, places = torch.cat([best, found], 1), torch.cat([places, where + start], 1)
        best, order = best.topk(min(self.neighbours, best.shape[1]))
        return best, places.gather(1, order)

    def statistics(self) -> dict[str, Tensor]:
        return {"examples": torch.tensor(float(len(self.records)))}

    def get_extra_state(self) -> dict[str, Any]:
        return {"records": self.records, "trained": self.trained, "cue_widths": self.cue_widths}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.records, self.trained, self.cue_widths = state["records"], state["trained"], state["cue_widths"]
