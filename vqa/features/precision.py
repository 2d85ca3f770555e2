"""The arithmetic of the frozen networks."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

AUTO = "auto"
FLOAT32 = "float32"
BFLOAT16 = "bfloat16"

_PRODUCTS = {
    functional.conv2d,
    functional.linear,
    functional.scaled_dot_product_attention,
    torch.bmm,
    torch.matmul,
    Tensor.matmul,
    Tensor.__matmul__,
}
_FIRST_CUDA_WITH_BF16 = 8  # Ampere's compute capability


def has_native_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= _FIRST_CUDA_WITH_BF16
    if device.type != "cpu":
        return False
    # torch's fast kernels for it are oneDNN's. On Arm this asks for the instructions themselves.
    if not torch.backends.mkldnn.is_available() or not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return False
    if platform.machine().lower() in ("aarch64", "arm64"):
        return True
    # On x86 it also says yes to any AVX-512, where oneDNN emulates.
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@contextmanager
def arithmetic(device: torch.device, precision: str = FLOAT32) -> Iterator[None]:
    """Runs a float32 network in this precision, whatever the caller has set for training."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16, enabled=precision == BFLOAT16))
        if precision == BFLOAT16 and not has_native_bf16(device):
            stack.enter_context(_Float32Kernels(device))
        if device.type == "cuda":  # from Ampere on, cuDNN would round float32 to TF32's 10 bits
            backends: Any = torch.backends
            for operation in (backends.cudnn.conv, backends.cuda.matmul):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


class _Float32Kernels(TorchFunctionMode):
    """bfloat16's products at about float32's speed, for a device that lacks it.

    The hardware multiplies bfloat16 operands, sums in float32 and rounds the sum. A float32 kernel does the
    same if it is given rounded operands.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _PRODUCTS:
            return function(*args, **kwargs)
        with torch.autocast(self.device.type, enabled=False):
            product = function(*map(_rounded, args), **{key: _rounded(item) for key, item in kwargs.items()})
        return product.bfloat16()


def _rounded(operand: Any) -> Any:
    is_real = isinstance(operand, Tensor) and operand.is_floating_point()
    return operand.bfloat16().float() if is_real else operand
