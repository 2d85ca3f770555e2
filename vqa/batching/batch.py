"""One step's questions, with what the model asked for about them. Shapes are named in vqa/nn/parts.py."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, is_dataclass
from typing import Any

import torch
from torch import Tensor

from vqa.batching.sampler import RankSlice
from vqa.nn.parts import Questions


@dataclass
class Choices:
    """Multiple-choice candidates, N at most for a question. A question may have none."""

    texts: list[list[str]]
    mask: Tensor  # [Q, N]
    answers: Tensor  # [Q, N] ids in the answer table; -1 if not in it
    correct: Tensor  # [Q, N] true where the candidate is the consensus answer


@dataclass
class Batch:
    texts: list[str]  # the questions
    questions: Questions
    inputs: dict[str, Any]  # what each `Input` of the model gave, by its name
    images: list[str]  # each question's `Example.image`
    image_ids: Tensor  # [Q] numbers for those names, the same in every batch, split and run
    types: Tensor  # [Q] question types; -1 if unknown
    answers: list[str | None]  # the consensus answers, where the split has them
    labels: Tensor  # [Q] their ids in the answer table; -1 if not in it
    targets: Tensor  # [Q, answers] classes...
    target_weights: Tensor  # [Q, answers] ...and their shares, which sum to 1, or to 0 if none is a class
    choices: Choices | None
    slice: RankSlice

    def to(self, device: torch.device | str) -> "Batch":
        non_blocking = torch.device(device).type == "cuda"
        return _map_tensors(self, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return _map_tensors(self, lambda tensor: tensor.pin_memory())


def _map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Looks into dictionaries and dataclasses. Lists hold text, and are left alone."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_tensors(item, change) for key, item in value.items()}
    if is_dataclass(value):
        value = copy(value)
        vars(value).update(_map_tensors(vars(value), change))
    return value
