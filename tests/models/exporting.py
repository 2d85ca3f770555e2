"""A classifier as one function from tensors to tensors, with its prior and its vote, for `torch.export`.

Shapes: Q questions, T words, R regions, C channels. Each question comes with its own copy of its grid.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export._patches import register_lstm_while_loop_decomposition

from vqa.batching.batch import Batch
from vqa.models.classifier import Classifier
from vqa.nn.parts import Questions, Regions

_PER_WORD = ("tokens", "word_states", "word_captions")  # the inputs whose second axis is T
_REGION_FIELDS = ("values", "mask", "boxes")


def tensors_of(batch: Batch) -> dict[str, Tensor]:
    """The inputs of an exported classifier, each with a row for every question. Choices are left out."""
    tensors = {"tokens": batch.questions.tokens, "image_ids": batch.image_ids, "types": batch.types}
    for name, value in batch.inputs.items():
        if isinstance(value, Regions):
            fields = {field: getattr(value, field) for field in _REGION_FIELDS}
            tensors |= {
                f"{name}_{key}": item[value.index] for key, item in fields.items() if item is not None
            }
        elif isinstance(value, Tensor) and name != "answer_embeddings":
            tensors[name] = value
    return tensors


class TensorClassifier(nn.Module):
    """`tensors_of(batch)` -> the logits, and the probabilities of the whole answer table."""

    def __init__(self, model: Classifier, example: Batch) -> None:
        super().__init__()
        self.model = model
        self.example = example  # gives what is not a tensor, such as the grid's rows and columns

    def forward(self, tensors: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        tokens = tensors["tokens"]
        rows = torch.arange(tokens.shape[0], device=tokens.device)
        inputs: dict[str, Any] = {}
        for name, example in self.example.inputs.items():
            inputs[name] = tensors.get(name)
            if isinstance(example, Regions):
                fields: Any = {field: tensors.get(f"{name}_{field}") for field in _REGION_FIELDS}
                alone = {"position_in_image": torch.zeros_like(rows), "most_questions": 1}
                inputs[name] = replace(example, **fields, index=rows, **alone)
        batch = replace(
            self.example,
            questions=Questions(tokens, tokens != 0),
            inputs=inputs,
            image_ids=tensors["image_ids"],
            types=tensors["types"],
            choices=None,
        )
        found = self.model.predict(batch)
        return found.output.logits, found.answers


def export(model: Classifier, example: Batch) -> torch.export.ExportedProgram:
    """A program for any Q and T. `example` needs two or more questions and words, or their sizes stay fixed.

    It starts from the grids: tuned backbone blocks are not part of it.
    """
    with model.evaluating(), register_lstm_while_loop_decomposition():  # torch's usual one unrolls T
        example = model.with_grids(example)
        tensors = tensors_of(example)
        free = torch.export.Dim.DYNAMIC
        shapes = {name: {0: free, 1: free} if name in _PER_WORD else {0: free} for name in tensors}
        return torch.export.export(TensorClassifier(model, example), (tensors,), dynamic_shapes=(shapes,))
