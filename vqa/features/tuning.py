"""A network cut before its last blocks: the `Front` is frozen and cached, and the `Tail` is trained.

    grid = tail(front(pixels))

Both run the library's own `forward`, so neither knows any architecture. The front stops it at the cut.
The tail starts it on one blank image, skips the blocks before the cut, and there swaps in the cached input.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from vqa.errors import VQAError
from vqa.features.networks import GridNetwork, as_float16
from vqa.features.precision import arithmetic

_LISTS = (nn.ModuleList, nn.Sequential)
_ROUNDING = 0.02  # of a grid's length: far above float16's error, and far below that of a wrong cut


class Front(nn.Module):
    """uint8 pixels -> the float16 input of the last `blocks` blocks, [images, height, width, channels].

    A transformer's tokens, with the class and register ones, make a single row.
    """

    def __init__(self, network: GridNetwork, blocks: int, name: str) -> None:
        super().__init__()
        self.network = network
        calls = _block_calls(network)
        if blocks > len(calls):
            limit = f"Give {len(calls)} or fewer." if calls else "Choose a transformer or a ResNet."
            raise VQAError(f"backbone.tune is {blocks}, and {name} has {len(calls)} blocks. {limit}")
        self.earlier_outputs = {block: output for block, _, output in calls[:-blocks]}
        self.first_tuned, arguments, _ = calls[-blocks]
        if not arguments or arguments[0].ndim not in (3, 4):
            raise _cannot_cut(name)
        self.input_shape = arguments[0].shape[1:]
        # Images are square, which tells [channels, height, width] from [height, width, channels].
        self.is_channels_first = len(self.input_shape) == 3 and self.input_shape[1] == self.input_shape[2]
        _, height, width, self.channels = self._as_grid(arguments[0]).shape
        self.shape = (height, width)

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = []

        def stop(_: nn.Module, arguments: tuple[Any, ...]) -> None:
            inputs.append(arguments[0])
            if not torch.compiler.is_exporting():  # an exception breaks a trace, which drops unused blocks
                raise _Stopped

        block = self.network.trunk.get_submodule(self.first_tuned)
        with block.register_forward_pre_hook(stop), suppress(_Stopped):
            self.network(pixels)
        return as_float16(self._as_grid(inputs[0]))

    def check(self, name: str) -> None:
        """Refuses a network whose grid depends on more than the cut carries, or not on the tuned blocks."""
        size = self.network.size
        pixels = torch.randint(256, (2, size, size, 3), generator=torch.Generator().manual_seed(0))
        try:
            with torch.no_grad(), arithmetic(pixels.device):
                whole = self.network(pixels).float().flatten(1, 2)
                error = (Tail(self)(self(pixels).flatten(1, 2)) - whole).norm()
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as failure:
            raise _cannot_cut(name) from failure
        if not error <= _ROUNDING * whole.norm():
            raise _cannot_cut(name)

    def _as_grid(self, values: Tensor) -> Tensor:
        if values.ndim == 3:
            return values[:, None]
        return values.permute(0, 2, 3, 1) if self.is_channels_first else values


class Tail(nn.Module):
    """The front's output [images, rows, channels] -> float32 grids [images, regions, channels].

    It is a copy of the last blocks and of what follows them, such as a final norm. Its `state_dict` has those
    and nothing else. Dropout stays off, and BatchNorm keeps its statistics.
    """

    blank: Tensor

    def __init__(self, front: Front) -> None:
        super().__init__()
        trunk = front.network.trunk
        skipped = {id(trunk.get_submodule(name)): _Skipped(x) for name, x in front.earlier_outputs.items()}
        self.trunk = copy.deepcopy(trunk, memo=skipped)  # the memo stands in for those blocks' copies
        self.trunk.get_submodule(front.first_tuned).register_forward_pre_hook(self._swap_in)
        self.shape = front.network.shape
        self._cached_shape = front.shape
        self._input_shape = front.input_shape
        self._is_channels_first = front.is_channels_first
        self._cached: Tensor | None = None
        self.register_buffer("blank", torch.zeros(1, 3, front.network.size, front.network.size), False)
        self._keep_what_shapes_the_grid(torch.ones(1, front.shape[0] * front.shape[1], front.channels))
        self.train()

    def forward(self, cached: Tensor) -> Tensor:
        grids = cached.to(self.blank.dtype).unflatten(1, self._cached_shape)
        self._cached = grids.permute(0, 3, 1, 2) if self._is_channels_first else grids
        try:
            return self.trunk.eval()(self.blank).flatten(1, 2).to(self.blank.dtype).contiguous()
        finally:
            self._cached = None

    def _swap_in(self, _: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        assert self._cached is not None
        return self._cached.view(-1, *self._input_shape), *arguments[1:]

    def _keep_what_shapes_the_grid(self, example: Tensor) -> None:
        """The other parameters, such as the stem's, become buffers: they are neither trained nor saved."""
        parameters = list(self.requires_grad_().parameters())
        with torch.enable_grad():
            gradients = torch.autograd.grad(self(example).sum(), parameters, allow_unused=True)
        unused = {p for p, gradient in zip(parameters, gradients, strict=True) if gradient is None}
        for module in self.trunk.modules():
            own = dict(module.named_parameters(recurse=False))
            left_out: dict[str, Tensor] = {name: p for name, p in own.items() if p in unused}
            if len(left_out) == len(own) > 0:
                left_out |= dict(module.named_buffers(recurse=False))
                if isinstance(module, nn.BatchNorm2d):
                    module.track_running_stats = False  # or loading would ask for its count of batches
            for name, tensor in left_out.items():
                delattr(module, name)
                module.register_buffer(name, tensor.detach(), persistent=False)


class _Skipped(nn.Module):
    """Gives zeros in the form of a block's output."""

    def __init__(self, output: Tensor | tuple[Any, ...]) -> None:
        super().__init__()
        self.extras = [None] * (len(output) - 1) if isinstance(output, tuple) else None
        self.shape = (output[0] if isinstance(output, tuple) else output).shape

    def forward(self, values: Tensor, *_: Any, **__: Any) -> Any:
        zeros = values.new_zeros(self.shape)
        return zeros if self.extras is None else (zeros, *self.extras)


class _Stopped(Exception):
    """Leaves the network's `forward` at the cut."""


def _blocks(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """A block is an entry of a list of layers that has layers of its own, and is no list or stage itself."""
    for name, child in module.named_children():
        is_group = isinstance(child, _LISTS) or "Stage" in type(child).__name__
        if isinstance(module, _LISTS) and not is_group and any(True for _ in child.children()):
            yield prefix + name, child
        else:
            yield from _blocks(child, f"{prefix}{name}.")


def _block_calls(network: GridNetwork) -> list[tuple[str, tuple[Any, ...], Any]]:
    """Each block's name, arguments and output for one image, in the order in which they run."""
    names = {block: name for name, block in _blocks(network.trunk)}
    calls = []

    def record(block: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        calls.append((names[block], arguments, output))

    with ExitStack() as hooks:
        for block in names:
            hooks.enter_context(block.register_forward_hook(record))
        network(torch.zeros(1, network.size, network.size, 3))
    return calls


def _cannot_cut(name: str) -> VQAError:
    return VQAError(
        f"{name} cannot be tuned: its grid does not follow from the input of its last blocks alone. "
        "Leave out backbone.tune or backbone.layer, or choose another backbone."
    )
