"""The model's own modules, traced into ONNX graphs for one image and one question.

Shapes: T words, P a tokeniser's pieces, N choices, S pixels a side, R regions, C channels, E text width.
"""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass
from onnxscript import opset18 as op
from torch import Tensor, nn
from torch.export._patches import register_lstm_while_loop_decomposition

from vqa.batching.batch import Batch, Choices
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.quantisation import dequantise, quantise
from vqa.features.cache.shards import INT8
from vqa.features.captions import LENGTH
from vqa.features.fusion import Blip
from vqa.models.classifier import Classifier
from vqa.nn.parts import Questions

Tensors = dict[str, Tensor]


def write_image(path: Path, backbone: Backbone, tail: nn.Module | None) -> None:
    """uint8 `pixels` [1, S, S, 3] -> `grids` [1, R, C], rounded as the cache that it trained on was."""
    network = backbone.load()

    def forward(pixels: Tensor) -> Tensors:
        grids = network(pixels).flatten(1, 2)
        if backbone.storage == INT8:
            grids = dequantise(*quantise(grids))
        return {"grids": tail(grids) if tail else grids}

    size = backbone.describe()["size"]
    _write(path, forward, [network, tail], {"pixels": torch.zeros(1, size, size, 3, dtype=torch.uint8)})


def write_text(path: Path, encoder: nn.Module) -> None:
    """`ids` [1, P] and `is_owner` [1, T, P] -> `word_states` [1, T, E] and the whole text's `vector`."""

    def forward(ids: Tensor, is_owner: Tensor) -> Tensors:
        states = encoder(input_ids=ids).last_hidden_state
        words = is_owner.float() @ states / is_owner.sum(-1, keepdim=True).clamp(min=1)
        return {"word_states": words.half(), "vector": F.normalize(states.sum(1), dim=-1).half()}

    example = {"ids": torch.full((1, 5), 5), "is_owner": torch.ones(1, 3, 5, dtype=torch.bool)}
    _write(path, forward, [encoder], example, {"ids": [1], "is_owner": [1, 2]})


def write_captions(path: Path, tower: nn.Module) -> None:
    """A caption's `ids` [1, LENGTH] -> its `vector` [1, C]."""

    def forward(ids: Tensor) -> Tensors:
        return {"vector": F.normalize(tower(input_ids=ids).pooler_output, dim=-1).half()}

    _write(path, forward, [tower], {"ids": torch.ones(1, LENGTH, dtype=torch.long)})


def write_fusion(image_path: Path, path: Path, network: Blip, size: int) -> None:
    """uint8 `pixels` [1, S, S, 3] -> `patches`; and those with `ids` [1, P] -> `fusion_states`."""
    pixels = torch.zeros(1, size, size, 3, dtype=torch.uint8)
    _write(image_path, lambda pixels: {"patches": network.see(pixels)}, [network], {"pixels": pixels})

    def forward(patches: Tensor, ids: Tensor) -> Tensors:
        return {"fusion_states": network(patches, ids, torch.ones_like(ids))}

    _write(
        path, forward, [network], {"patches": network.see(pixels), "ids": torch.full((1, 5), 5)}, {"ids": [1]}
    )


def write_classifier(path: Path, model: Classifier, example: Batch) -> dict[str, str]:
    """The inputs -> what an `Answer` is made from. Returns the warnings' sentences by their outputs' names.

    `example` has one question, with two or more words and choices, or those sizes would stay fixed.
    """
    sentences = {}
    untraced: Any = _Untraced(type(model).__name__)

    def forward(tokens: Tensor, choice_ids: Tensor, **inputs: Any) -> Tensors:
        if "grids" in inputs:
            inputs["grids"] = replace(example.inputs["grids"], values=inputs["grids"])
        offered = torch.ones_like(choice_ids, dtype=torch.bool)
        batch = replace(
            example,
            texts=untraced,
            images=untraced,
            questions=Questions(tokens, tokens != 0),
            inputs=example.inputs | inputs,
            image_ids=inputs["picture_ids"],
            choices=Choices(untraced, offered, choice_ids, ~offered),
        )
        found = model.predict(batch)
        outputs: dict[str, Any] = {"open_ended": found.answers, "multiple_choice": found.choices}
        if model.retrieval and len(model.retrieval.store.taught_answers):
            outputs["taught_share"], untaught = model.retrieval.teaching(batch, found)
            outputs |= {f"untaught_{task}": probability for task, probability in untaught.items()}
        if novelty := model.assessor.novelty:
            flags = novelty.flags(batch.questions, model.picture_vectors(batch))
            sentences.update({f"warning_{number}": sentence for number, sentence in enumerate(flags)})
            outputs |= zip(sentences, flags.values(), strict=True)
        attended, regions = found.output.attended, found.output.regions
        if attended and attended.words is not None:
            outputs["word_attention"] = attended.words
        if attended and attended.regions is not None and regions and regions.shape:
            outputs["attention"] = attended.regions.unflatten(2, regions.shape)
        return outputs

    assert example.choices is not None
    tensors = {
        "tokens": example.questions.tokens,
        "choice_ids": example.choices.answers,
        "picture_ids": example.image_ids,
        **{name: item.values if name == "grids" else item for name, item in example.inputs.items()},
    }
    free = dict.fromkeys(["tokens", "word_states", "word_captions", "choice_ids", "answer_embeddings"], (1,))
    given = {name: item for name, item in tensors.items() if item is not None}
    _write(path, forward, [model], given, free, optimize=False)  # the optimiser takes x + 1e-30 for x
    return sentences


class _Untraced:
    """Stands for a batch's list of texts. A trace would keep the example's text for every question."""

    def __init__(self, model: str) -> None:
        self.model = model

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: Any) -> NoReturn:
        raise VQAError(
            f"Cannot export {self.model}: it reads a batch's texts, and a graph takes only tensors."
        )


class _Traced(nn.Module):
    """A function as a module, with the modules whose weights it reads."""

    def __init__(self, function: Callable[..., Tensors], modules: list[nn.Module | None]) -> None:
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(module for module in modules if module is not None)

    def forward(self, inputs: Tensors) -> Tensors:
        return self.function(**inputs)


def _write(
    path: Path,
    function: Callable[..., Tensors],
    modules: list[nn.Module | None],
    example: Tensors,
    free_axes: Mapping[str, Any] | None = None,
    optimize: bool = True,
) -> None:
    module = _Traced(function, modules).eval()
    shapes = {
        name: dict.fromkeys((free_axes or {}).get(name, ()), torch.export.Dim.DYNAMIC) for name in example
    }
    try:
        with torch.no_grad(), _quiet(), register_lstm_while_loop_decomposition():  # or T would be fixed
            program: Any = torch.onnx.export(
                module,
                (),
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=list(module(example)),
                dynamic_shapes={"inputs": shapes},
                custom_translation_table={torch.ops.aten.index_add.default: _index_add},
                optimize=optimize,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        names = " and ".join(type(part).__name__ for part in module.parts)
        reason = str(cause).strip().partition("\n")[0]
        raise VQAError(f"Cannot export {names} as {path.name}: torch.onnx says: {reason}") from error
    RemoveUnusedNodesPass()(program.model)
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
    program.save(path, external_data=True)


def _index_add(target: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    """torch.onnx would take ScatterND, whose threads in ONNX Runtime race where an index is repeated."""
    assert alpha == 1
    along_dim: Any = [-1 if axis == dim % len(source.shape) else 1 for axis in range(len(source.shape))]
    indices = op.Expand(op.Reshape(index, along_dim), op.Shape(source))
    return op.ScatterElements(target, indices, source, axis=dim, reduction="add")


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own internals, which a user can do nothing about."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
