"""Buffers whose size the data decides."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import nn


def let_buffers_grow(module: nn.Module, names: Sequence[str]) -> None:
    """Loading a state dict then gives these buffers its sizes, where torch would refuse it."""
    module.register_load_state_dict_pre_hook(partial(_take_stored_sizes, names))


def _take_stored_sizes(
    names: Sequence[str], module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for name in names:
        if prefix + name in state:
            setattr(module, name, module.get_buffer(name).new_empty(state[prefix + name].shape))
