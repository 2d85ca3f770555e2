"""Refusing what cannot train, before any data is read."""

from typing import Any

import torch
from pytorch_lightning import Trainer

from vqa.batching.vocabulary import RESERVED, Vocabulary
from vqa.checkpoint import build_model
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.models.base import Blueprint, Model
from vqa.models.network import Network
from vqa.training.settings import TrainSettings


def trial_model(settings: TrainSettings, trainer: Trainer) -> Model:
    """The model at made-up vocabulary and grid sizes, or the reason why these settings make none."""
    parts = settings.parts
    name, attention, memory = (parts[group].get("name") for group in ("model", "attention", "memory"))
    if name == "guess" and (parts["encoder"] or attention != "none" or memory != "none"):
        raise VQAError(
            "model=guess learns nothing, so it takes no encoder, attention or memory. Try model=san."
        )
    if name == "blind" and attention != "none":
        raise VQAError(
            f"model=blind never sees a picture, so it takes no attention={attention}. Try model=san."
        )
    if name != "guess" and not parts["encoder"]:
        raise VQAError(f"model={name} needs an encoder.")
    for group, keys in parts.items():
        _refuse_impossible_sizes(group, keys)

    projected = (
        {"project": True} if "project" in parts["attention"] else {}
    )  # the grid's width is not known yet
    model = _build(parts | {"attention": parts["attention"] | projected}, channels=8)
    if isinstance(model, Network):
        _refuse_impossible_memory(model, settings, trainer)
    return model


def refuse_unequal_widths(settings: TrainSettings, backbone: Backbone) -> None:
    """An unprojected grid must fit the encoder. Loading the backbone tells, long before extraction ends."""
    if settings.attention.get("project", True) or not backbone.needs_images:
        return
    backbone.recall(settings.cache_dir)
    _build(settings.parts, backbone.describe()["channels"])


def _build(parts: dict[str, dict[str, Any]], channels: int) -> Model:
    vocabulary = Vocabulary(list(RESERVED), ["yes"], [1], 1, [""], "exact")
    try:
        with torch.random.fork_rng(devices=[]):
            return build_model(Blueprint(parts, vocabulary, channels, text_model={"width": 8}), trust=True)
    except (TypeError, ValueError, RuntimeError) as error:
        raise VQAError(f"These model settings do not work: {str(error).splitlines()[0]}") from None


def _refuse_impossible_sizes(group: str, keys: dict[str, Any]) -> None:
    for key in keys.keys() & {"embedding", "hidden", "filters", "slots", "layers", "heads", "neighbours"}:
        sizes = keys[key] if key == "filters" and isinstance(keys[key], list) and keys[key] else [keys[key]]
        if keys[key] != "grid" and not all(type(size) is int and size > 0 for size in sizes):
            raise VQAError(f"{group}.{key} takes whole numbers above 0, not {keys[key]!r}.")


def _refuse_impossible_memory(model: Network, settings: TrainSettings, trainer: Trainer) -> None:
    memory, accumulated = model.memory, trainer.accumulate_grad_batches
    if memory.sequential and (trainer.world_size > 1 or accumulated > 1):
        raise VQAError(
            "memory=literal takes examples one after another, so it runs on one device and without "
            "accumulated gradients. Use memory=lrua."
        )
    if memory.sequential and settings.questions_per_image not in (None, 1):
        raise VQAError(
            "memory=literal would leak answers between a picture's questions: leave questions_per_image out."
        )
    writes = settings.batch_size * accumulated
    if memory.max_writes is not None and writes > memory.max_writes:
        raise VQAError(
            f"A step writes {writes} examples, and this memory takes {memory.max_writes}. "
            f"Set memory.slots={8 * writes}, or lower batch_size."
        )
