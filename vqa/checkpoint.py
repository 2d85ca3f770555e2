"""The stored format, and the model built from it.

A checkpoint is a `torch.save` of tensors and plain values: `state_dict`, and under `vqa` the format's
version and the `Blueprint`. `last.ckpt` has Lightning's training state beside them.
"""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from vqa.batching.vocabulary import Vocabulary
from vqa.building import build, find_class
from vqa.errors import VQAError
from vqa.files import replacing
from vqa.models.base import Blueprint, Model
from vqa.models.network import Network, Parts
from vqa.nn.parts import Attention, Encoder, Memory

FORMAT = 1

log = logging.getLogger(__name__)


def build_model(blueprint: Blueprint, trust: bool) -> Model:
    settings = blueprint.parts
    if not issubclass(find_class("model", settings["model"], Model, trust), Network):
        return build("model", settings["model"], Model, trust, blueprint=blueprint)
    # `grid` stands for the grid's channels, which no config file knows.
    reading = {
        key: blueprint.channels if value == "grid" else value for key, value in settings["encoder"].items()
    }
    words = len(blueprint.vocabulary.words)
    encoder = build(
        "encoder", reading, Encoder, trust, vocabulary_size=words, text_width=blueprint.text_width
    )
    widths = {
        "channels": blueprint.channels,
        "question_width": encoder.width,
        "word_width": encoder.word_width,
    }
    parts = Parts(
        encoder,
        build("attention", settings["attention"], Attention, trust, **widths),
        lambda width: build("memory", settings["memory"], Memory, trust, query_width=width),
    )
    return build("model", settings["model"], Model, trust, blueprint=blueprint, parts=parts)


def header(blueprint: Blueprint) -> dict[str, Any]:
    vocabulary = {field.name: getattr(blueprint.vocabulary, field.name) for field in fields(Vocabulary)}
    return {"format": FORMAT, **vars(blueprint), "vocabulary": vocabulary}


def save_model(model: Model, path: Path) -> None:
    write_checkpoint({"vqa": header(model.blueprint), "state_dict": model.state_dict()}, path)


def write_checkpoint(contents: Mapping[str, Any], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save(contents, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise VQAError(f"There is no checkpoint at {path}. A run keeps its own in checkpoints/best.ckpt.")
    with path.open("rb") as file:
        try:
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise VQAError(
                f"{path} is not a checkpoint of this project: it holds more than tensors and plain "
                "values, so it was not opened."
            ) from None
        except Exception:  # a damaged archive fails in many ways
            raise VQAError(f"{path} is truncated, damaged or not a checkpoint. Copy it again.") from None
    stored = contents.get("vqa") if isinstance(contents, dict) else None
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise VQAError(f"{path} is not a checkpoint of this project: another program wrote it.")
    if stored["format"] > FORMAT:
        raise VQAError(
            f"{path} has format {stored['format']}, which is newer than this release reads ({FORMAT}). "
            "Upgrade the package."
        )
    return contents


def stored_blueprint(contents: Mapping[str, Any]) -> Blueprint:
    stored = {key: value for key, value in contents["vqa"].items() if key != "format"}
    stored["vocabulary"] = Vocabulary(**stored["vocabulary"])
    return Blueprint(**stored)


def load_model(path: Path, trust: bool = False) -> Model:
    """On the CPU and in evaluation mode."""
    if not trust and torch.__version__ < "2.10":
        log.warning("A crafted file can attack this torch (CVE-2026-24747). 2.10 is safe from it.")
    contents = read_checkpoint(path)
    try:
        with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
            model = build_model(stored_blueprint(contents), trust)
        model.load_state_dict(contents["state_dict"])
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise VQAError(f"{path} is damaged: its contents do not make a model ({error!r:.300}).") from None
    reads_text = model.needs_word_states or model.needs_answer_vectors
    if (model.needs_image and not model.blueprint.backbone) or (
        reads_text and not model.blueprint.text_model
    ):
        raise VQAError(f"{path} is damaged: it does not say which frozen networks its model needs.")
    return model.eval()
