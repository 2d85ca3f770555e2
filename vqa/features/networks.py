"""Builds a spec's frozen network, which maps pixels to a grid.

A spec may come from a stranger's checkpoint or repository. So only classes of the installed timm and
transformers are built, settings that would make them fetch or load something are dropped, and
weights are read as tensors alone.
"""

import contextlib
import inspect
import logging
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from vqa.errors import VQAError
from vqa.features.specs import ALIGNED, NetworkSpec, strip_loader_keys

_AFTER_THE_GRID = ("pooler.", "head.", "pre_logits.", "fc_norm.")
_NOT_A_GRID = {"vit_mae", "timm_wrapper", "timm_backbone"}  # shuffles its patches; use timm's own names


class GridNetwork(nn.Module):
    """uint8 pixels [images, size, size, 3] -> float16 grids [images, height, width, channels]."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: NetworkSpec, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.size = spec.size
        self.register_buffer("mean", 255 * torch.tensor(spec.mean, dtype=torch.float32))
        self.register_buffer("std", 255 * torch.tensor(spec.std, dtype=torch.float32))
        self.eval().requires_grad_(False)
        _, height, width, self.channels = self(torch.zeros(1, spec.size, spec.size, 3)).shape
        self.shape = (height, width)

    def forward(self, pixels: Tensor) -> Tensor:
        # The permutation keeps channels last in memory, where convolutions are fastest.
        return as_float16(self.trunk(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)))


def as_float16(values: Tensor) -> Tensor:
    largest = torch.finfo(torch.float16).max
    return values.to(torch.float16).clamp(-largest, largest).contiguous()


def build_network(spec: NetworkSpec, weights: Path | None) -> GridNetwork:
    """The network with the weights of that file, or with random ones for `None`."""
    state = None if weights is None else read_weights(weights)
    trunk_class = {"timm": _TimmTrunk, ALIGNED: _AlignedTrunk}.get(spec.library, _TransformersTrunk)
    try:
        with torch.random.fork_rng(devices=[]):  # a run must not depend on whether it had to extract
            trunk = trunk_class(spec, state)
        if state is None:
            _randomise(trunk)
        network = GridNetwork(spec, trunk)
    except VQAError:
        raise
    except Exception as error:  # each architecture has its own way to refuse a size, a layer or a file
        reason = " ".join(str(error).split())[:200]
        raise VQAError(
            f"Cannot run {spec.architecture} with backbone.size={spec.size}, "
            f"backbone.layer={'null' if spec.layer is None else spec.layer} and weights "
            f"{weights or 'random'}: {type(error).__name__}: {reason}"
        ) from error
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _TimmTrunk(nn.Module):
    def __init__(self, spec: NetworkSpec, state: dict[str, Tensor] | None) -> None:
        import timm

        super().__init__()
        if not re.fullmatch(r"\w+", spec.architecture) or not timm.is_model(spec.architecture):
            raise VQAError(f"timm {timm.__version__} has no architecture {spec.architecture!r}.")
        arguments = strip_loader_keys(spec.config) | {"num_classes": 0}
        if getattr(timm.get_pretrained_cfg(spec.architecture), "fixed_input_size", False):
            arguments["img_size"] = spec.size  # timm resamples the position embeddings
        if spec.layer is not None:
            arguments |= {"features_only": True, "out_indices": (spec.layer,)}
        self.is_cut = spec.layer is not None
        with _recording_missing_weights() as missing:
            self.model = timm.create_model(
                spec.architecture,
                pretrained=state is not None,
                pretrained_cfg_overlay={"state_dict": state, "custom_load": False},
                **arguments,
            )
        _refuse_missing(missing)
        if spec.architecture.startswith("vgg") and not self.is_cut:
            self.model.pre_logits = nn.Identity()  # 480 MB that come after pool5

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.model(pixels)[0] if self.is_cut else self.model.forward_features(pixels)
        if features.ndim == 3:
            return _patches(features[:, getattr(self.model, "num_prefix_tokens", 0) :])
        layout = getattr(self.model, "output_fmt", "NCHW")
        return features if layout == "NHWC" else features.permute(0, 2, 3, 1)


class _TransformersTrunk(nn.Module):
    def __init__(self, spec: NetworkSpec, state: dict[str, Tensor] | None) -> None:
        import transformers

        super().__init__()
        if spec.architecture not in transformers.CONFIG_MAPPING:
            raise VQAError(
                f"transformers {transformers.__version__} has no architecture {spec.architecture!r}, "
                "and code from a model's repository is never run. Choose another backbone."
            )
        refusal = VQAError(f"{spec.architecture} does not give a grid of patches. Choose another backbone.")
        if spec.architecture in _NOT_A_GRID or "detr" in spec.architecture:
            raise refusal
        with quiet_transformers():
            config = transformers.CONFIG_MAPPING[spec.architecture](**strip_loader_keys(spec.config))
        config = getattr(config, "vision_config", config)
        if config.model_type in _NOT_A_GRID or type(config) not in transformers.MODEL_MAPPING:
            raise refusal
        model_class = transformers.MODEL_MAPPING[type(config)]
        parameters = inspect.signature(model_class.forward).parameters
        if "pixel_values" not in parameters or getattr(config, "is_encoder_decoder", False):
            raise refusal

        self.model = model_class(config) if state is None else load_model(model_class, config, state)
        tower: Any = getattr(self.model, "vision_model", self.model)
        if hasattr(tower, "use_head"):
            tower.use_head = False  # SigLIP's pooled vector is not used, and is slow on a CPU
        self.layer = spec.layer
        patch = getattr(config, "patch_size", None)
        self.widest = spec.size // patch if isinstance(patch, int) else None
        self.options = {"output_hidden_states": self.layer is not None}
        if "interpolate_pos_encoding" in parameters:
            self.options["interpolate_pos_encoding"] = True

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels, **self.options)
        features = output.last_hidden_state if self.layer is None else output.hidden_states[self.layer]
        return _patches(features, self.widest) if features.ndim == 3 else features.permute(0, 2, 3, 1)


class _AlignedTrunk(_TransformersTrunk):
    """SigLIP's pooling head applied to each patch alone, so that a region can be compared with a text."""

    def forward(self, pixels: Tensor) -> Tensor:
        head: Any = getattr(self.model, "vision_model", self.model).head
        attention, width = head.attention, head.attention.embed_dim
        # Attention over a single patch gives that patch's value, whatever the query.
        weight, bias = attention.in_proj_weight[-width:], attention.in_proj_bias[-width:]
        pooled = attention.out_proj(nn.functional.linear(super().forward(pixels), weight, bias))
        return pooled + head.mlp(head.layernorm(pooled))


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """It would remark on every weight and setting of an unused head or text tower."""
    from transformers.utils import logging as output

    verbosity, had_bars = output.get_verbosity(), output.is_progress_bar_enabled()
    output.set_verbosity_error()
    output.disable_progress_bar()
    try:
        yield
    finally:
        output.set_verbosity(verbosity)
        if had_bars:
            output.enable_progress_bar()


def load_model(model_class: Any, config: Any, state: dict[str, Tensor]) -> nn.Module:
    with quiet_transformers():
        model, report = model_class.from_pretrained(
            None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    _refuse_missing(report["missing_keys"])
    return model


@contextlib.contextmanager
def _recording_missing_weights() -> Iterator[set[str]]:
    """timm loads leniently once the classifier is dropped, and does not return what it did not find."""
    missing: set[str] = set()
    hooks = contextlib.ExitStack()  # a module that kept one could not be sent to a spawned rank

    def note(_module: nn.Module, keys: Any) -> None:
        missing.update(keys.missing_keys)

    def watch(_parent: nn.Module, _name: str, module: nn.Module | None) -> None:
        if module is not None:
            hooks.enter_context(module.register_load_state_dict_post_hook(note))

    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)  # its remarks on loading are about the dropped classifier
    try:
        with hooks, register_module_module_registration_hook(watch):
            yield missing
    finally:
        logger.setLevel(level)


def _refuse_missing(keys: Iterable[str]) -> None:
    """Both libraries leave a missing weight random. Only what comes after the grid may be."""
    if missing := sorted(key for key in keys if not key.startswith(_AFTER_THE_GRID)):
        raise ValueError(
            f"the file lacks {len(missing)} of the network's weights, such as {missing[0]}. "
            "If they are another network's, name it, as in backbone=resnet50"
        )


def _patches(tokens: Tensor, widest: int | None = None) -> Tensor:
    """[images, tokens, channels] -> [images, side, side, channels], less class and register tokens."""
    side = min(math.isqrt(tokens.shape[1]), widest or tokens.shape[1])
    return tokens[:, -side * side :].unflatten(1, (side, side))


def read_weights(path: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    try:
        if path.suffix == ".safetensors":
            state: Any = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state.get("model", state))
        tensors = {
            key.removeprefix("module."): value for key, value in state.items() if torch.is_tensor(value)
        }
    except Exception as error:  # truncation and foreign pickles each raise their own type
        raise VQAError(
            f"{path} is truncated or holds more than tensors. Give a state dict (.safetensors, .pth or .bin)."
        ) from error
    if not tensors:
        raise VQAError(f"{path} holds no weights. Give a state dict (.safetensors, .pth or .bin).")
    return tensors


@torch.no_grad()
def _randomise(trunk: nn.Module) -> None:
    """Weights that are the same on every machine: NumPy promises never to change this generator."""
    generator = np.random.RandomState(0)
    for name, parameter in trunk.named_parameters():
        if parameter.ndim > 1:
            bound = math.sqrt(3 / parameter[0].numel())  # variance 1 / fan-in keeps deep networks in float16
            parameter.copy_(torch.from_numpy(generator.uniform(-bound, bound, parameter.shape)))
        else:
            parameter.fill_(0 if name.endswith("bias") else 1)
