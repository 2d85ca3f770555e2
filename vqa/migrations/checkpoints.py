"""Upgrades of stored checkpoints, one format at a time."""

from collections.abc import Callable
from typing import Any

from vqa.migrations.networks import upgrade_network
from vqa.migrations.settings import upgrade_parts
from vqa.migrations.tables import upgrade_data
from vqa.migrations.text import keep_first_reading
from vqa.migrations.thresholds import upgrade_thresholds
from vqa.migrations.vlm import rename_adapter

CHECKPOINT_FORMAT = 3


def upgrade_checkpoint(contents: dict[str, Any]) -> None:
    """Brings a checkpoint's contents to the current format, in place."""
    header = contents["vqa"]
    while header["format"] < CHECKPOINT_FORMAT:
        _UPGRADES[header["format"]](contents)
        header["format"] += 1


def _from_format_1(contents: dict[str, Any]) -> None:
    """Format 2 describes the model's inputs, renames some tensors, and stores how `guess` reads questions."""
    header = contents["vqa"]
    state = contents["state_dict"]
    model = header["parts"]["model"]
    memory = header["parts"]["memory"]
    inputs: dict[str, dict[str, Any]] = {}
    header["inputs"] = inputs
    renamed = {}

    if backbone := header["backbone"]:
        backbone["storage"] = "float16"
        if backbone["name"] != "imported":
            backbone["precision"] = "float32"
    if memory["_target_"] == "vqa.nn.exemplar.ExemplarMemory":
        inputs["picture_ids"] = {"by": "name"}
    if memory["_target_"] == "vqa.nn.memory.LRUAMemory":
        renamed["memory.if_shut"] = "memory.slots_gate_closed"
        renamed["memory.if_open"] = "memory.slots_gate_open"
        renamed["memory.owners"] = "memory.slot_image_ids"
    if model["_target_"] == "vqa.models.recall.Recall":
        inputs["answer_embeddings"] = {"captions": len(state["captions"]) > 0}
        renamed["meanings"] = "answer_embeddings"
        renamed["captions"] = "caption_embeddings"
        renamed["names"] = "answer_tokens"
    if model["_target_"] == "vqa.models.guess.Guess":
        state["_extra_state"] = None
    contents["state_dict"] = {renamed.get(key, key): value for key, value in state.items()}

    if "run" in contents:
        contents["run"]["cpu_bf16"] = False
        contents["BaseDataModule"] = contents.pop("VQADataModule")


def _from_format_2(contents: dict[str, Any]) -> None:
    """Format 3 records the images that the model was trained on."""
    contents["vqa"]["trained_images"] = None
    contents["vqa"]["reading"] = {"version": 1, "levels": None}  # of images
    upgrade_network(contents)
    rename_adapter(contents)
    upgrade_parts(contents["vqa"]["parts"])
    keep_first_reading(contents["vqa"])
    upgrade_thresholds(contents)
    upgrade_data(contents["vqa"].get("data"))


_UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1, 2: _from_format_2}
