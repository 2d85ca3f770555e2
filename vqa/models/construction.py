"""Building a model: for a data module from its settings, or from a checkpoint."""

import logging
import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from vqa.batching.vocabulary import Vocabulary
from vqa.building import build, find_class, settings_of, validated
from vqa.checkpoint import ModelConfig, Parts, damage_reported, read_checkpoint
from vqa.confidence.assessor import Assessor
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.evaluation.wording import Wordings
from vqa.features.backbone import Backbone
from vqa.models.optimization import TrainingConfig

if TYPE_CHECKING:
    from vqa.models.base import Model

M = TypeVar("M", bound="Model")

_SIZE_KEYS = {"embedding", "hidden", "filters", "slots", "layers", "heads", "neighbours", "members"}
_TAIL = "backbone_tail."

log = logging.getLogger(__name__)


def read_keys(cls: type["Model"], keys: Mapping[str, Any]) -> tuple[Parts, TrainingConfig]:
    """Sorts the keywords of `from_datamodule` into the parts' settings and those of training."""
    keys = dict(keys)
    parts = {}
    for group, default in cls.default_parts.items():
        part = _part_keys(keys.pop(group, {}))
        if "_target_" not in part:
            part = _part_keys(default) | part
        parts[group] = settings_of(part.pop("_target_"), **part)

    training = asdict(cls.training_config)
    training["seed"] = os.environ.get("PL_GLOBAL_SEED", 0)  # what `seed_everything` leaves
    for group in ("optim", "regularization"):
        training[group] |= keys.pop(group, {})
    training |= {item.name: keys.pop(item.name) for item in fields(TrainingConfig) if item.name in keys}
    return {"model": settings_of(cls, **keys), **parts}, validated(TrainingConfig, training)


def _part_keys(part: type | Mapping[str, Any]) -> dict[str, Any]:
    return {"_target_": part} if isinstance(part, type) else dict(part)


def open_for(cls: type[M], parts: Parts, data: BaseDataModule, resumed: ModelConfig | None = None) -> M:
    """Opens the model's inputs on `data`, and builds it with a made-up vocabulary.

    So settings that make no model are refused before anything is fetched or extracted.
    """
    _refuse_impossible_settings(cls, parts)
    data.open_new(cls.inputs(parts), cls.backbone_keys(parts, data.backbone), resumed)
    try:
        return _build(cls, data.model_config(parts, Vocabulary.example(words=1, answers=1)))
    except (TypeError, ValueError, RuntimeError) as error:
        raise VQAError(f"These model settings do not work: {str(error).splitlines()[0]}") from None


def build_for(cls: type[M], parts: Parts, training: TrainingConfig, data: BaseDataModule) -> M:
    """The model, initialised on the training split that `data` has prepared, and served by it."""
    vocabulary = Vocabulary.of(data.splits["train"], training.answers, data.answer_rule)
    model = _build(cls, data.model_config(parts, vocabulary), training.seed)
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
    return model


def load(base: type[M], path: Path, trust: bool) -> M:
    """The checkpoint's model, which must be a `base`, on the CPU and in evaluation mode."""
    if not trust and torch.__version__ < "2.10":
        log.warning("A crafted file can attack this torch (CVE-2026-24747). 2.10 is safe from it.")
    contents = read_checkpoint(path)
    with damage_reported(path):
        config = ModelConfig.from_header(contents["vqa"])
        state = contents["state_dict"]
        cls = find_class("model", config.parts["model"], base, trust)
        for group in cls.default_parts:
            find_class(group, config.parts[group], nn.Module, trust)
        if not trust:
            _check_shapes(cls, config, {key: state[key] for key in state if not key.startswith(_TAIL)})
        model = _build(cls, config)
        if config.backbone and config.backbone.get("tune"):
            model.backbone_tail = Backbone.from_description(config.backbone).tail(pretrained=False)
        model.load_state_dict(state)
        model.assessor = Assessor.from_state(contents.get("assessor", {}))
        model.after_loading()
    return model.eval()


def _build(cls: type[M], config: ModelConfig, seed: int = 0) -> M:
    with torch.random.fork_rng(devices=[]):  # leaves the caller's random numbers alone
        torch.default_generator.manual_seed(seed)
        return build("model", config.parts["model"], cls, trust=True, config=config)


def _refuse_impossible_settings(cls: type["Model"], parts: Parts) -> None:
    name = parts["model"].get("name", cls.__name__)
    for group, keys in parts.items():
        is_given = bool(keys) and keys.get("name") != "none"
        if group != "model" and is_given and group not in cls.default_parts:
            raise VQAError(f"model={name} has no {group}, so it takes no {group}={keys.get('name')}.")
        if group in cls.default_parts and not keys:
            raise VQAError(f"model={name} needs an {group}.")
        for key in _SIZE_KEYS & keys.keys():
            value = keys[key]
            sizes = value if key == "filters" and isinstance(value, list) and value else [value]
            if value != "grid" and not all(type(size) is int and size > 0 for size in sizes):
                raise VQAError(f"{group}.{key} takes whole numbers above 0, not {value!r}.")


def _check_shapes(cls: type["Model"], config: ModelConfig, state: Mapping[str, Any]) -> None:
    """Loads the state into a copy that has no storage, so that a wrong header cannot take gigabytes."""
    parameters = 0

    def count_parameter(*_: Any) -> None:
        nonlocal parameters
        parameters += 1
        if parameters > len(state):  # as a million layers would take long even without storage
            raise ValueError("its settings describe more layers than it has tensors for")

    with (
        torch.device("meta"),
        _SkipRandomValues(),
        register_module_parameter_registration_hook(count_parameter),
    ):
        skeleton = _build(cls, config)
    skeleton.load_state_dict(state, assign=True)


class _SkipRandomValues(TorchFunctionMode):
    """On the meta device these do nothing, but their first use costs seconds of imports."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.normal_, nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
