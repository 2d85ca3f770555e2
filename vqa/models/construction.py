"""Building a new model and its parts, from a run's settings or from its recipe in conf/."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from vqa.batching.vocabulary import Vocabulary
from vqa.building import build, find_class, settings_of, validated
from vqa.checkpoint import ModelConfig, Parts
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.evaluation.wording import Wordings
from vqa.models.optimization import TrainingConfig
from vqa.nn.parts import Attention, Encoder, Memory
from vqa.recipes import auto_epochs, choice_of, default_settings

if TYPE_CHECKING:
    from vqa.models.base import Model

M = TypeVar("M", bound="Model")

PART_GROUPS = ("encoder", "attention", "memory")
_SIZE_KEYS = {"embedding", "hidden", "filters", "slots", "layers", "heads", "neighbours", "members"}


def from_recipe(cls: type[M], data: BaseDataModule, keys: Mapping[str, Any]) -> M:
    """`keys` are those of `from_datamodule`."""
    parts, training, recipe = read_keys(cls, keys, data.settings.get("name"), data.profile)
    data.take_batch_size_of(cls.recipe)
    open_for(cls, parts, data, default_backbone=recipe["backbone"])
    data.prepare_splits(data.fit_splits)
    model = build_for(cls, parts, training, data)
    epochs = recipe["trainer"]["max_epochs"]
    model.max_epochs = auto_epochs(len(data.training_rows)) if epochs == "auto" else epochs
    return model


def read_keys(
    cls: type["Model"], keys: Mapping[str, Any], data: str | None = None, profile: str | None = None
) -> tuple[Parts, TrainingConfig, dict[str, Any]]:
    """The parts' settings and training's, with `keys` in place of the recipe's; and that recipe."""
    keys = dict(keys)
    changes = {group: _as_keys(keys.pop(group, {})) for group in PART_GROUPS if cls.has_parts}
    classes = {group: part.pop("_target_", None) for group, part in changes.items()}
    chosen = {g: choice_of(g, kind) if isinstance(kind, type) else kind for g, kind in classes.items()}
    recipe = default_settings(data, cls.recipe, profile, **chosen)

    parts = {}
    for group, part in changes.items():
        is_outside = classes[group] and not chosen[group]
        parts[group] = settings_of(classes[group], **part) if is_outside else recipe[group] | part

    training = {item.name: recipe[item.name] for item in fields(TrainingConfig)}
    training["seed"] = os.environ.get("PL_GLOBAL_SEED", training["seed"])  # what `seed_everything` leaves
    for name in training.keys() & keys.keys():
        value = keys.pop(name)
        training[name] = training[name] | value if isinstance(training[name], dict) else value
    model = settings_of(cls, **_recipe_keys(cls, recipe["model"]) | keys)
    return {"model": model, **parts}, validated(TrainingConfig, training), recipe


def _as_keys(part: str | type | Mapping[str, Any]) -> dict[str, Any]:
    return dict(part) if isinstance(part, Mapping) else {"_target_": part}


def _recipe_keys(cls: type["Model"], settings: dict[str, Any]) -> dict[str, Any]:
    """A subclass with its own `__init__` keeps its defaults, and gets the other keys only as `**keys`."""
    keys = {key: value for key, value in settings.items() if key != "_target_" and cls.recipe}
    if cls.__init__ is find_class("model", settings, object, trust=True).__init__:
        return keys
    own = inspect.signature(cls).parameters
    takes_any = any(item.kind is item.VAR_KEYWORD for item in own.values())
    return {key: value for key, value in keys.items() if takes_any and key not in own}


def example_config(cls: type["Model"]) -> ModelConfig:
    """For a model without data: the paper's parts, VGG-16's channels and MiniLM's width."""
    parts = read_keys(cls, {}, profile="paper")[0]
    return ModelConfig(parts, Vocabulary.example(), channels=512, text_model={"width": 384})


def open_for(
    cls: type[M],
    parts: Parts,
    data: BaseDataModule,
    resumed: ModelConfig | None = None,
    default_backbone: Mapping[str, Any] | None = None,
) -> M:
    """Opens the model's inputs on `data`, and builds it with a made-up vocabulary.

    So settings that make no model are refused before anything is fetched or extracted.
    """
    _refuse_impossible_settings(cls, parts)
    inputs = cls.inputs(parts)
    backbone = (
        dict(data.backbone) if "name" in data.backbone else {**(default_backbone or {}), **data.backbone}
    )
    for item in inputs:
        backbone = item.backbone_keys(backbone)
    data.open_new(inputs, backbone, resumed)
    try:
        return build_model(cls, data.model_config(parts, Vocabulary.example(words=1, answers=1)))
    except (TypeError, ValueError, RuntimeError) as error:
        raise VQAError(f"These model settings do not work: {str(error).splitlines()[0]}") from None


def build_for(cls: type[M], parts: Parts, training: TrainingConfig, data: BaseDataModule) -> M:
    """The model, initialised on the training split that `data` has prepared, and served by it."""
    vocabulary = Vocabulary.of(data.splits["train"], training.answers, data.answer_rule)
    model = build_model(cls, data.model_config(parts, vocabulary), training.seed)
    model.config.wordings = Wordings.of(data.splits["train"].texts).encode()
    if data.networks.backbone and data.networks.backbone.tune:
        model.backbone_tail = data.networks.backbone.tail()
    model.training_config = training
    data.serve(model)
    if not len(data.training_rows):
        raise VQAError("No training question has both a picture and an answer.")
    with torch.no_grad():
        model.initialize(data.collators["train"])
    data.networks.unload()
    return model.train()  # transformers hands its models over in evaluation mode


def build_model(cls: type[M], config: ModelConfig, seed: int = 0) -> M:
    with torch.random.fork_rng(devices=[]):  # leaves the caller's random numbers alone
        torch.default_generator.manual_seed(seed)
        return build("model", config.parts["model"], cls, trust=True, config=config)


def build_encoder_and_attention(config: ModelConfig) -> tuple[Encoder, Attention]:
    # `grid` stands for the grid's channels, which no config file knows.
    keys = {
        key: config.channels if value == "grid" else value for key, value in config.parts["encoder"].items()
    }
    sizes = {"vocabulary_size": len(config.vocabulary.words), "text_width": config.text_width}
    encoder = build("encoder", keys, Encoder, trust=True, **sizes)
    sizes = {"channels": config.channels, "question_width": encoder.width, "word_width": encoder.word_width}
    attention = build("attention", config.parts["attention"], Attention, trust=True, **sizes)
    if not attention.needs_question_vector:  # DDP refuses a parameter that gets no gradient
        for parameter in encoder.vector_parameters():
            parameter.requires_grad_(False)
    return encoder, attention


def build_memory(config: ModelConfig, query_width: int) -> Memory:
    return build("memory", config.parts["memory"], Memory, trust=True, query_width=query_width)


def _refuse_impossible_settings(cls: type["Model"], parts: Parts) -> None:
    name = parts["model"].get("name", cls.__name__)
    for group, keys in parts.items():
        if group in PART_GROUPS and not cls.has_parts and keys and keys.get("name") != "none":
            raise VQAError(f"model={name} has no {group}, so it takes no {group}={keys.get('name')}.")
        if group in PART_GROUPS and cls.has_parts and not keys:
            raise VQAError(f"model={name} needs an {group}.")
        for key in _SIZE_KEYS & keys.keys():
            value = keys[key]
            sizes = value if key == "filters" and isinstance(value, list) and value else [value]
            if value != "grid" and not all(type(size) is int and size > 0 for size in sizes):
                raise VQAError(f"{group}.{key} takes whole numbers above 0, not {value!r}.")
