"""Earlier releases' stored settings, in today's terms."""

from collections.abc import Mapping
from typing import Any

from vqa.migrations.tables import upgrade_data
from vqa.recipes import choices, read_file

# A class's path in an earlier release -> where it is now.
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
# By class, the keys that earlier releases lacked, with the values that give what they did.
_EARLIER_DEFAULTS = {
    "vqa.models.memvqa.CoAttention": {"init_gain": 1.0},
    "vqa.models.memvqa.MemVQA": {"controller_gain": 3.0},
}
_SHARED_FILES = ("common", "config", "recipe/default")


def upgrade_parts(settings: Mapping[str, Any]) -> None:
    """Updates each group in `settings`, in place: its `_target_`, and a key whose default has changed."""
    for keys in settings.values():
        if not isinstance(keys, dict):
            continue
        if keys.get("_target_") in MOVED_CLASSES:
            keys["_target_"] = MOVED_CLASSES[keys["_target_"]]
        keys |= _EARLIER_DEFAULTS.get(keys.get("_target_", ""), {})


def upgrade_record(record: dict[str, Any]) -> None:
    """Brings the contents of a run.json of format 1, which both earlier releases wrote, up to date."""
    config, outcome = record["config"], record["outcome"]
    upgrade_parts(config)
    upgrade_data(config.get("data"))
    record["choices"].setdefault("profile", "paper")  # the first release had no profiles
    record["code_digest"] = None
    record["data_digests"] = outcome and [outcome["data_digest"], outcome.get("pictures_digest")]
    # The stored 16 was a default, and would now ask for the user's own images to be uploaded.
    was_typed = any(override.lstrip("+").startswith("logger.examples=") for override in record["overrides"])
    if "examples" in config.get("logger", {}) and not was_typed:
        config["logger"]["examples"] = None


def with_later_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the keys that conf/ has gained since `config` was stored. Their defaults mean "as before"."""
    completed = dict(config)
    for group, keys in config.items():
        if isinstance(keys, dict) and "name" in keys and choices(group):
            name = keys["name"] if keys["name"] in choices(group) else "any"
            defaults = read_file(f"{group}/{name}") if name in choices(group) else {}
            defaults = defaults.get(group, defaults)  # a model's file has its keys under `model`
            if defaults.get("_target_") == keys.get("_target_"):
                completed[group] = _filled(keys, defaults)
    for name in _SHARED_FILES:
        completed = _filled(completed, read_file(name))
    return completed


def _filled(stored: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    filled = dict(stored)
    for key, value in defaults.items():
        if key not in stored and "${" not in str(value):
            filled[key] = value
        elif isinstance(value, dict) and isinstance(stored.get(key), dict) and key != "where":
            filled[key] = _filled(stored[key], value)  # the keys of data.where are the user's columns
    return filled
