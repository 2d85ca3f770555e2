"""From a checkpoint to a model: a new one, or the one that a Trainer's `ckpt_path` restores."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import TorchCheckpointIO
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from vqa.building import find_class, validated
from vqa.checkpoint import ModelConfig, damage_reported, read_checkpoint
from vqa.confidence.assessor import Assessor
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.pretrained import relocated
from vqa.migrations.checkpoints import upgrade_checkpoint
from vqa.models.construction import PART_GROUPS, M, build_model
from vqa.models.optimization import TrainingConfig

if TYPE_CHECKING:
    from vqa.models.base import Model

LIGHTNING_VERSION = "pytorch-lightning_version"
_TAIL = "backbone_tail."
_UNSAVED_TENSORS = 5000  # at most, in a frozen pretrained submodule


def load(base: type[M], path: Path, trust: bool, backbone_weights: str | PathLike[str] | None = None) -> M:
    """The checkpoint's model, which must be a `base`, on the CPU and in evaluation mode."""
    contents = read_checkpoint(path)
    with damage_reported(path):
        config = ModelConfig.from_header(contents["vqa"])
        config.backbone = relocated(config.backbone, backbone_weights)
        state = contents["state_dict"]
        cls = find_class("model", config.parts["model"], base, trust)
        for group in PART_GROUPS if cls.has_parts else ():
            find_class(group, config.parts[group], nn.Module, trust)
        if not trust:
            _check_shapes(cls, config, {key: state[key] for key in state if not key.startswith(_TAIL)})
        model = build_model(cls, config)
        if config.backbone and config.backbone.get("tune"):
            model.backbone_tail = Backbone.from_description(config.backbone).tail(pretrained=False)
        model.load_state_dict(state)
        model.training_config = validated(TrainingConfig, contents["vqa"]["training"])
        model.assessor = Assessor.from_state(contents.get("assessor", {}))
        if model.retrieval:
            model.retrieval.after_loading()
    return model.eval()


def restore(model: "Model", checkpoint: dict[str, Any]) -> None:
    """Prepares what a Trainer has read from `ckpt_path`, before Lightning loads the weights."""
    if "vqa" not in checkpoint:
        return
    upgrade_checkpoint(checkpoint)
    stored = ModelConfig.from_header(checkpoint["vqa"])
    ours, theirs = model.vocabulary, stored.vocabulary
    if (ours.words, ours.answers) != (theirs.words, theirs.answers):
        raise VQAError(
            "The checkpoint at ckpt_path knows other words or answers than this model. Make the model with "
            "load_from_checkpoint."
        )
    model.config.epoch = stored.epoch
    model.assessor = Assessor.from_state(checkpoint.get("assessor", {}))
    # Lightning files a data module's position under its class's name, and the commands use the base class.
    if position := checkpoint.get(BaseDataModule.__qualname__):
        checkpoint.setdefault(type(model.trainer.datamodule).__qualname__, position)  # type: ignore[attr-defined]


def read_bare_checkpoints(trainer: pl.Trainer) -> None:
    """Lets `ckpt_path` name a best.ckpt of format 1 or 2, which lacks the version that Lightning asks for."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = _VersionedCheckpointIO()


class _VersionedCheckpointIO(TorchCheckpointIO):
    def load_checkpoint(self, *arguments: Any, **keys: Any) -> dict[str, Any]:
        return {LIGHTNING_VERSION: pl.__version__} | super().load_checkpoint(*arguments, **keys)


def _check_shapes(cls: type["Model"], config: ModelConfig, state: Mapping[str, Any]) -> None:
    """Loads the state into a copy that has no storage, so that a wrong header cannot take gigabytes."""
    parameters = 0

    def count_parameter(*_: Any) -> None:
        nonlocal parameters
        parameters += 1
        if parameters > len(state) + _UNSAVED_TENSORS:  # a million layers would take long even so
            raise ValueError("its settings describe more layers than it has tensors for")

    with (
        torch.device("meta"),
        _SkipRandomValues(),
        register_module_parameter_registration_hook(count_parameter),
    ):
        skeleton = build_model(cls, config)
    skeleton.load_state_dict(state, assign=True)


class _SkipRandomValues(TorchFunctionMode):
    """On the meta device these do nothing, but their first use costs seconds of imports."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.Tensor.normal_, nn.init.normal_):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
