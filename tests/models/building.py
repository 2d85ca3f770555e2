"""Small float64 models and batches, made without files."""

from dataclasses import replace

import numpy as np
import pytorch_lightning as pl
import torch
import yaml

from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, as_regions
from vqa.batching.parsed import parse
from vqa.batching.sampler import RankSlice
from vqa.batching.vocabulary import Vocabulary
from vqa.building import build
from vqa.checkpoint import ModelConfig
from vqa.cli.entry import CONFIG_DIR
from vqa.data.example import Example
from vqa.features.cache.grids import GridBatch
from vqa.features.fusion import STATES
from vqa.models import Model, Recall

BACKBONE = {"name": "resnet18", "weights": "random", "size": 32, "layer": 2, "precision": "float32"}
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


def trainer(**keys):
    """A stock Trainer that prints and writes nothing."""
    silent = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return pl.Trainer(accelerator="cpu", **silent | keys)


def table_of(shapes):
    """The keys of a `CustomDataModule`."""
    return dict(override.removeprefix("data.").split("=") for override in shapes[1:])


def settings(group, name, **changes):
    """A config file's keys, at the small sizes."""
    keys = yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_text(encoding="utf-8"))
    keys = keys.get("model", keys)
    if name == "ensemble":
        keys = settings(group, "recall") | keys
    sized = {f"${{sizes.{key}}}": size for key, size in SIZES.items()}
    return {key: sized.get(str(value), value) for key, value in keys.items()} | changes


def random(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


class RandomGrids(Input):
    def __init__(self, split, ragged):
        self.split = split
        self.grids = GridBatch(random(3, 6, CHANNELS, seed=1).half(), shape=(2, 3))
        if ragged:
            self.grids = GridBatch(self.grids.values, torch.arange(6) < torch.tensor([[6], [2], [4]]))

    def collate(self, split, rows):
        images, index = np.unique(self.split.image[rows], return_inverse=True)
        mask = None if self.grids.mask is None else self.grids.mask[images]
        return as_regions(replace(self.grids, values=self.grids.values[images], mask=mask), index)

    def sample(self, split, images):
        return self.grids.values.flatten(0, 1)


class RandomWordStates(Input):
    width = TEXT_WIDTH

    def __init__(self, split):
        self.split = split

    def collate(self, split, rows):
        places, _ = self.split.tokens.positions(rows)
        return random(len(self.split.words), self.width, seed=2)[self.split.tokens.values[places]]


class RandomWordCaptions(RandomWordStates):
    width = CHANNELS

    def mean(self, split):
        return torch.zeros(CHANNELS)


class RandomAnswerEmbeddings(Input):
    def __init__(self, split):
        self.split = split

    def embed(self, answers):
        return random(len(answers), TEXT_WIDTH, seed=3), random(len(answers), CHANNELS, seed=4)

    def collate(self, split, rows):
        if not self.split.candidates:
            return None
        places, _ = self.split.choices.positions(rows)
        return random(len(self.split.candidates), TEXT_WIDTH, seed=5)[self.split.choices.values[places]]


class PictureNumbers(Input):
    def __init__(self, split):
        self.split = split

    def collate(self, split, rows):
        return torch.from_numpy(self.split.image[rows]).long()


class RandomFusionStates(Input):
    def __init__(self, questions, width):
        self.states = random(questions, STATES, width, seed=6).half()

    def embed(self, answers):
        return random(len(answers), self.states.shape[2] + 1, seed=7)

    def collate(self, split, rows):
        return self.states[rows] if self.states.numel() else None


def make(model, encoder, attention, memory, examples=EXAMPLES, ragged=False, fusion_width=0, **changes):
    """The model, and a function from rows to a batch. `changes` maps a group to other values of its keys."""
    torch.manual_seed(0)
    chosen = {"model": model, "encoder": encoder, "attention": attention, "memory": memory}
    parts = {
        group: settings(group, name, **changes.get(f"{group}_keys", {}))
        for group, name in chosen.items()
        if model != "guess" or group == "model"
    }
    split = parse(examples, "exact")
    vocabulary = Vocabulary.of(split, None, "exact")
    config = ModelConfig(parts, vocabulary, CHANNELS, text_model={"width": TEXT_WIDTH})
    config.fusion_model = {"width": fusion_width} if fusion_width else None
    built = build("model", parts["model"], Model, trust=False, config=config)
    for module in built.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0

    inputs = {
        "grids": RandomGrids(split, ragged),
        "word_states": RandomWordStates(split),
        "word_captions": RandomWordCaptions(split),
        "answer_embeddings": RandomAnswerEmbeddings(split),
        "picture_ids": PictureNumbers(split),
    }
    inputs["fusion_states"] = RandomFusionStates(len(split), fusion_width)
    declared = {item.name: inputs[item.name] for item in built.inputs(parts)}
    collator = Collator("train", split, vocabulary, declared, soft_targets=True)
    built.initialize(collator)
    for head in built.network.heads if isinstance(built, Recall) else []:
        torch.nn.init.normal_(head.gates.weight, std=0.1)

    def batch(rows=None):
        return collator[RankSlice.whole(np.arange(len(examples)) if rows is None else np.array(rows))]

    return built.double(), batch
