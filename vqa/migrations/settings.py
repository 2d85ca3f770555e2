"""Earlier releases' stored settings, in today's terms."""

from collections.abc import Mapping
from typing import Any

FIRST_PROFILE = "paper"  # what a run had before there was a choice

# A class's first released path -> where it is now. Either may stand in a `_target_`.
MOVED_CLASSES = {
    "vqa.nn.attention.CoAttention": "vqa.models.memvqa.CoAttention",
    "vqa.nn.attention.DotAttention": "vqa.models.recall.DotAttention",
    "vqa.nn.attention.NoAttention": "vqa.nn.layers.NoAttention",
    "vqa.nn.attention.StackedAttention": "vqa.models.san.StackedAttention",
    "vqa.nn.encoders.BiLSTMEncoder": "vqa.models.memvqa.BiLSTMEncoder",
    "vqa.nn.encoders.CNNEncoder": "vqa.models.san.CNNEncoder",
    "vqa.nn.encoders.LSTMEncoder": "vqa.models.san.LSTMEncoder",
    "vqa.nn.encoders.PretrainedEncoder": "vqa.models.recall.PretrainedEncoder",
    "vqa.nn.exemplar.ExemplarMemory": "vqa.models.exemplar.ExemplarMemory",
    "vqa.nn.memory.LRUAMemory": "vqa.models.lrua.LRUAMemory",
    "vqa.nn.memory.LiteralMemory": "vqa.models.memvqa.LiteralMemory",
}
_FIRST_PATHS = {now: first for first, now in MOVED_CLASSES.items()}

# Every key that conf/ has gained since the first release -> its value that means "as before".
LATER_KEYS: dict[str, Any] = {
    "backbone.flip": False,
    "backbone.precision": "auto",
    "backbone.storage": "float16",
    "backbone.tune": 0,
    "backbone.views": 0,
    "data.answer_kind": "auto",
    "data.columns.choice": None,
    "data.fold": None,
    "data.folds": 5,
    "data.splits": {"train": None, "val": None, "test": None},
    "data.where": {},
    "optim.backbone_lr": 5e-5,
    "optim.betas": [0.9, 0.999],
    "regularization": {"region_dropout": 0.0, "channel_dropout": 0.0, "label_smoothing": 0.0},
}

# Those of them that a class had from the start.
_FIRST_KEYS = {"vqa.data.custom.CustomDataset": ("data.fold", "data.folds")}

# Keys that say how a run is watched or fed, and cannot change what it learns.
INCIDENTAL_KEYS = ("logger", "cache_dir", "download", "resume", "workers", "grids_on_device", "save_every")


def identity(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The part of a configuration that decides the result, spelled as the first release spelled it.

    Resuming, the names of a sweep's jobs and the rows of a report all go by this.
    """
    essential = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        is_later = name in LATER_KEYS and name not in _FIRST_KEYS.get(config.get("_target_", ""), ())
        if name in INCIDENTAL_KEYS or (is_later and value == LATER_KEYS[name]):
            continue
        if key == "_target_":
            value = _FIRST_PATHS.get(value, value)
        essential[key] = identity(value, f"{name}.") if isinstance(value, Mapping) else value
    return essential


def later_keys_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The later keys that this configuration has a place for, at the values that `identity` leaves out."""
    return {
        name: value
        for name, value in LATER_KEYS.items()
        if "." not in name or name.partition(".")[0] in config
    }
