"""Small float64 models and batches, made without files."""

import numpy as np
import torch
import yaml

from vqa.batching.collation import Collator, FrozenText
from vqa.batching.parsed import parse
from vqa.batching.sampler import Share
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import build_model
from vqa.cli.entry import CONFIG_DIR
from vqa.data.example import Example
from vqa.features.cache.grids import GridBatch
from vqa.features.specs import ALIGNED
from vqa.models.base import Blueprint

CHANNELS, TEXT_WIDTH = 6, 5
SIZES = {"embedding": 4, "hidden": 6, "filters": [2, 3, 4], "attention": 5}
EXAMPLES = [
    Example(0, "a", "what is on the big table", "cup"),
    Example(1, "b", "how many chairs", "2"),
    Example(2, "a", "what colour is the cup on the table by the door", "red"),
    Example(3, "c", "why", "cup"),
    Example(4, "a", "how many", "3"),
    Example(5, "b", "what is by the door", "chair"),
]


def settings(group, name, **changes):
    """A config file's keys, at the small sizes."""
    keys = yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_text(encoding="utf-8"))
    keys = keys.get("model", keys)
    sized = {f"${{sizes.{key}}}": size for key, size in SIZES.items()}
    return {key: sized.get(str(value), value) for key, value in keys.items()} | changes


class RandomGrids:
    images = ("a", "b", "c")

    def __init__(self, ragged=False):
        self.values = torch.randn(3, 6, CHANNELS, generator=torch.Generator().manual_seed(1)).half()
        self.mask = torch.arange(6) < torch.tensor([[6], [2], [4]]) if ragged else None

    def read(self, rows):
        if self.mask is None:
            return GridBatch(self.values[rows], shape=(2, 3))
        return GridBatch(self.values[rows], self.mask[rows])


def make(model, encoder, attention, memory, examples=EXAMPLES, ragged=False, **changes):
    """The model, and a function from rows to a batch. `changes` maps a group to other values of its keys."""
    torch.manual_seed(0)
    chosen = {"model": model, "encoder": encoder, "attention": attention, "memory": memory}
    parts = {
        group: settings(group, name, **changes.get(f"{group}_keys", {})) for group, name in chosen.items()
    }
    split = parse(examples, "exact")
    vocabulary = Vocabulary.of(split, None, "exact")
    built = build_model(
        Blueprint(parts, vocabulary, CHANNELS, {"library": ALIGNED}, text_model={"width": TEXT_WIDTH}),
        trust=False,
    )
    for module in built.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    if built.needs_answer_vectors:
        captions = torch.randn(vocabulary.classes, CHANNELS) if built.needs_captions else None
        built.start(torch.randn(vocabulary.classes, TEXT_WIDTH), captions, torch.randn(20, CHANNELS))
        torch.nn.init.normal_(built.gates.weight, std=0.1)
    random = np.random.default_rng(0)
    text = FrozenText(
        random.normal(size=(len(split.tokens.values), TEXT_WIDTH)),
        random.normal(size=(len(split.candidates), TEXT_WIDTH)) if split.candidates else None,
    )
    collator = Collator(split, vocabulary, RandomGrids(ragged), text)

    def batch(rows=None):
        rows = np.arange(len(examples)) if rows is None else np.array(rows)
        return collator[Share(rows, len(rows), len(rows))]

    return built.double(), batch
