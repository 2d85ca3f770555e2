"""A memory of whole examples, each a key with its answer, read by exact nearest-neighbour search.

With s_n the cosine between the question's key and example n's, and p the classifier's probabilities:

    votes_a  = sum of softmax(s / temperature)_n over the nearest training examples n that have answer a
    taught_a = sum of taught_weight ((1 - s_nearest) / (1 - s_n))^taught_sharpness over such taught ones
    result   = (1 - weight) p + weight votes + taught, divided by its sum

s_nearest is the nearest training example's cosine. So a taught example counts for much where it is nearer
than all of training, and for little elsewhere; in the softmax it would be one among thousands.

Shapes: Q questions, N stored examples, A answers in the table, K neighbours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.errors import VQAError
from vqa.nn.layers import let_buffers_grow
from vqa.nn.parts import Memory

SEARCH_CHUNK = 32_768  # stored keys compared at a time, which bounds the search's memory
FEATURE_WIDTH = 256  # wider features are projected down to this
ROUNDING = 1e-3  # cosine distances below this are float16's error
EXACT_MATCH_WEIGHT = 1e9  # of a taught example on its own image and question, where it must win


@dataclass
class Examples:
    features: Tensor  # [N, D] from `ExemplarMemory.encode`
    answers: Tensor  # [N] ids in the answer table
    image_ids: Tensor  # [N]
    records: list[tuple[str, str]]  # each one's image name and question, to show as evidence


@dataclass
class Votes:
    probabilities: Tensor  # [Q, A] the result
    untaught: Tensor  # [Q, A] the result without the taught examples' votes
    taught: Tensor  # [Q, A] those votes, beside a total of 1 for all else
    neighbours: Tensor  # [Q, K] positions in the store, nearest first
    similarities: Tensor  # [Q, K]; -inf where there were too few to choose from


class ExemplarMemory(Memory):
    """A key joins three features: the model's query, the question, and the grid where the model looked.

    Training examples come first in the store and taught ones after them. retrieval.py fills it and asks it.

    Args:
        neighbours: K, how many training examples vote.
        temperature: Of the softmax over their cosines.
        weight: The votes' share beside the classifier's.
        cue_weights: The weights of the query, the question and the image in a key's cosine.
        taught_weight: A taught example's vote, if it is as near as the nearest training example.
        taught_sharpness: That vote grows with this power of how much nearer it is.
    """

    has_frozen_keys = False  # true if `encode` takes the frozen networks' mean word and mean region instead
    keys: Tensor  # [N, the features' widths together] float16
    answers: Tensor  # [N]
    image_ids: Tensor  # [N]
    centre: Tensor  # the training examples' mean features
    projection: Tensor

    def __init__(
        self,
        query_width: int,
        neighbours: int = 32,
        temperature: float = 0.05,
        weight: float = 0.3,
        cue_weights: Sequence[float] = (1.0, 1.0, 1.0),
        taught_weight: float = 0.15,
        taught_sharpness: float = 4.0,
    ) -> None:
        super().__init__(query_width)
        if neighbours < 1 or min(temperature, taught_weight, taught_sharpness) <= 0 or not 0 <= weight <= 1:
            raise VQAError("The memory's settings must be above 0, and memory.weight from 0 to 1.")
        if len(cue_weights) != 3 or min(cue_weights) < 0 or sum(cue_weights[:2]) == 0:
            raise VQAError(
                "memory.cue_weights takes three weights, such as [1,1,1]: query, question, picture."
            )
        self.neighbours = neighbours
        self.temperature = temperature
        self.weight = weight
        self.feature_weights = list(cue_weights)
        self.taught_weight = taught_weight
        self.taught_sharpness = taught_sharpness
        self.records: list[tuple[str, str]] = []
        self.trained = 0  # how many of the stored examples are training examples
        self.feature_widths: list[int] = []
        self.register_buffer("keys", torch.zeros(0, 0, dtype=torch.float16))
        self.register_buffer("answers", torch.zeros(0, dtype=torch.long))
        self.register_buffer("image_ids", torch.zeros(0, dtype=torch.long))
        self.register_buffer("centre", torch.zeros(0))
        self.register_buffer("projection", torch.zeros(0, FEATURE_WIDTH))
        let_buffers_grow(self, [name for name, _ in self.named_buffers()])

    def encode(self, features: Sequence[Tensor]) -> Tensor:
        """The features side by side, each of unit length and at most FEATURE_WIDTH wide."""
        widest = max(part.shape[1] for part in features)
        if widest > max(FEATURE_WIDTH, len(self.projection)):
            random = torch.randn(widest, FEATURE_WIDTH, generator=torch.Generator().manual_seed(0))
            self.projection = torch.linalg.qr(random).Q.to(self.projection)
        narrow = [
            part @ self.projection[: part.shape[1]] if part.shape[1] > FEATURE_WIDTH else part
            for part in features
        ]
        self.feature_widths = [part.shape[1] for part in narrow]
        return torch.cat([F.normalize(part, dim=-1) for part in narrow], -1)

    def _keys(self, features: Tensor) -> Tensor:
        """Unit vectors whose dot product is the weighted mean of the centred features' cosines."""
        parts = (features - self.centre).split(self.feature_widths, -1)
        pairs = zip(parts, self.feature_weights, strict=False)  # a blind model has no third
        weighted = [F.normalize(part, dim=-1) * weight**0.5 for part, weight in pairs]
        return F.normalize(torch.cat(weighted, -1), dim=-1)

    @property
    def _key_width(self) -> int:
        return sum(self.feature_widths)

    # Storing

    def refresh(self, examples: Examples) -> None:
        device = self.keys.device
        chunks = examples.features.split(SEARCH_CHUNK)
        total = torch.stack([chunk.float().sum(0) for chunk in chunks]).sum(0)
        self.centre = (total / len(examples.features)).to(self.centre)
        self.keys = torch.cat([self._keys(chunk.to(device)).half() for chunk in chunks])
        self.answers = examples.answers.to(device)
        self.image_ids = examples.image_ids.to(device)
        self.records = examples.records
        self.trained = len(examples.records)

    def append(self, examples: Examples) -> None:
        """Adds taught examples."""
        self.keys = torch.cat([self.keys, self._keys(examples.features).half()])
        self.answers = torch.cat([self.answers, examples.answers])
        self.image_ids = torch.cat([self.image_ids, examples.image_ids])
        self.records = self.records + examples.records

    def keep_taught(self, stays: list[bool]) -> None:
        kept = [True] * self.trained + stays
        mask = torch.tensor(kept, dtype=torch.bool, device=self.keys.device)
        self.records = list(compress(self.records, kept))
        self.keys = self.keys[mask]
        self.answers = self.answers[mask]
        self.image_ids = self.image_ids[mask]

    @property
    def taught_answers(self) -> Tensor:
        return self.answers[self.trained :]

    # Reading

    def vote(self, features: Tensor, image_ids: Tensor, probabilities: Tensor) -> Votes:
        queries = self._keys(features)
        similarities, neighbours = self._search(queries, image_ids)
        mixed = self._mix(probabilities, queries, image_ids, (similarities, neighbours))

        taught_votes = torch.zeros_like(probabilities)
        if self.trained < len(self.records):
            cosines = queries @ self.keys[self.trained :].to(queries.dtype).T  # [Q, taught]
            strengths = self._taught_strengths(cosines, similarities[:, :1], image_ids)
            taught_votes.index_add_(1, self.taught_answers, strengths.to(mixed.dtype))
            cosines, nearest = cosines.topk(min(self.neighbours, cosines.shape[1]))
            similarities, order = torch.cat([similarities, cosines], 1).sort(descending=True)
            neighbours = torch.cat([neighbours, nearest + self.trained], 1).gather(1, order)
        result = F.normalize(mixed + taught_votes, p=1, dim=-1)
        return Votes(result, mixed, taught_votes, neighbours, similarities)

    def _mix(
        self, probabilities: Tensor, queries: Tensor, image_ids: Tensor, nearest: tuple[Tensor, Tensor]
    ) -> Tensor:
        """The classifier's probabilities with the training examples' votes."""
        similarities, neighbours = nearest
        shares = (similarities / self.temperature).softmax(-1).nan_to_num(0)
        mixed = probabilities * (1 - self.weight)
        return mixed.scatter_add(1, self.answers[neighbours], self.weight * shares.to(mixed.dtype))

    def _taught_strengths(self, cosines: Tensor, nearest_trained: Tensor, image_ids: Tensor) -> Tensor:
        ratio = (1 - nearest_trained).clamp(ROUNDING, 2.0) / (1 - cosines).clamp(min=ROUNDING)
        strengths = (self.taught_weight * ratio**self.taught_sharpness).clamp(max=1e3)
        is_exact = (cosines > 1 - ROUNDING) & (image_ids[:, None] == self.image_ids[self.trained :])
        return torch.where(is_exact, EXACT_MATCH_WEIGHT, strengths)

    def _search(self, queries: Tensor, image_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines and places [Q, K] of the nearest training examples that are about other images."""
        best = []
        places = []
        for chunk, cosines in self._cosines(queries, image_ids):
            found = cosines.topk(min(self.neighbours, cosines.shape[1]))
            best.append(found.values)
            places.append(found.indices + chunk.start)
        candidates = torch.cat(best, 1)
        found = candidates.topk(min(self.neighbours, candidates.shape[1]))
        return found.values, torch.cat(places, 1).gather(1, found.indices)

    def _cosines(self, queries: Tensor, image_ids: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """With each chunk of the training examples; -inf for those of the question's own image."""
        for start in range(0, self.trained, SEARCH_CHUNK):
            chunk = slice(start, min(start + SEARCH_CHUNK, self.trained))
            cosines = queries @ self.keys[chunk].to(queries.dtype).T
            yield chunk, cosines.masked_fill_(image_ids[:, None] == self.image_ids[chunk], -torch.inf)

    def statistics(self) -> dict[str, Tensor]:
        return {"examples": torch.tensor(float(len(self.records)))}

    # The stored state

    def get_extra_state(self) -> dict[str, Any]:
        return {"records": self.records, "trained": self.trained, "cue_widths": self.feature_widths}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.records = state["records"]
        self.trained = state["trained"]
        self.feature_widths = state["cue_widths"]

    def check_state(self, answers: int) -> None:
        """Raises a `ValueError` if a loaded state contradicts itself, or a table of so many answers."""
        count = len(self.records)
        fits = self.keys.shape == (count, self._key_width) and len(self.centre) == sum(self.feature_widths)
        if not len(self.keys) == len(self.answers) == len(self.image_ids) == count >= self.trained:
            raise ValueError("the memory's keys, answers and records differ in number")
        if count and (self.trained < 1 or not fits):
            raise ValueError("the memory's keys do not fit its settings")
        if count and not 0 <= self.answers.min() <= self.answers.max() < answers:
            raise ValueError("the memory holds answers that the answer table lacks")
