"""One step's questions, with each of their images once. Shapes are named in vqa/nn/parts.py."""

import hashlib
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vqa.batching.sampler import Share
from vqa.nn.parts import Questions, Regions


@dataclass
class Choices:
    """Multiple-choice candidates, N at most for a question. A question may have none."""

    texts: list[list[str]]
    mask: Tensor  # [Q, N]
    answers: Tensor  # [Q, N] ids in the answer table; -1 if not in it
    correct: Tensor  # [Q, N] true where the candidate is the consensus answer
    vectors: Tensor | None  # [Q, N, text_width], if the model scores answers by their text


@dataclass
class Batch:
    questions: Questions
    regions: Regions | None  # None if the model does not look at pictures
    grid_rows: Tensor  # [I] each image's row in the store
    image_ids: Tensor  # [Q] the same for a picture in every batch, split and run
    texts: list[str]
    types: Tensor  # [Q] question types; -1 if unknown
    labels: Tensor  # [Q] the consensus answer's id in the answer table; -1 if not in it
    targets: Tensor  # [Q, answers] classes...
    target_weights: Tensor  # [Q, answers] ...and their shares, which sum to 1, or to 0 if none is a class
    choices: Choices | None
    share: Share

    def to(self, device: torch.device | str) -> "Batch":
        ahead = torch.device(device).type == "cuda"
        return _map_tensors(self, lambda tensor: tensor.to(device, non_blocking=ahead))

    def pin_memory(self) -> "Batch":
        return _map_tensors(self, Tensor.pin_memory)


def image_id(image: str) -> int:
    return int.from_bytes(hashlib.blake2b(image.encode(), digest_size=7).digest())


def _map_tensors(record: Any, change: Callable[[Tensor], Tensor]) -> Any:
    record = copy(record)
    for name, value in vars(record).items():
        if isinstance(value, Tensor):
            setattr(record, name, change(value))
        elif isinstance(value, Questions | Regions | Choices):
            setattr(record, name, _map_tensors(value, change))
    return record
