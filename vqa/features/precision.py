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
_PLAIN_CONVOLUTION = ((1, 1), (1, 1), (1, 1), 1)  # its stride, padding, dilation and groups
_FEWEST_WINOGRAD_CHANNELS = 64  # the gain shrinks with the channels, and is small at this many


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


def has_faster_winograd(device: torch.device) -> bool:
    """NNPACK's kernels stop at AVX2, so on a CPU with AVX-512 they would use half of each register."""
    is_avx2 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return is_avx2 and torch.backends.nnpack.is_available()  # which also initialises it


@contextmanager
def arithmetic(device: torch.device, precision: str = FLOAT32) -> Iterator[None]:
    """Runs a float32 network in this precision, whatever the caller has set for training."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.bfloat16, enabled=precision == BFLOAT16))
        if precision == BFLOAT16 and not has_native_bf16(device):
            stack.enter_context(_Float32Kernels(device))
        if precision == FLOAT32 and has_faster_winograd(device):
            stack.enter_context(_WinogradKernels())
        if device.type == "cuda":  # from Ampere on, cuDNN would round float32 to TF32's 10 bits
            backends: Any = torch.backends
            for operation in (backends.cudnn.conv, backends.cuda.matmul):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield


class _WinogradKernels(TorchFunctionMode):
    """Dense 3 x 3 convolutions by NNPACK's Winograd transform, which needs a fifth of the products.

    Its error, about 1e-5, is far below that of the float16 in which grids are kept.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is functional.conv2d and tuple(args[3:]) == _PLAIN_CONVOLUTION:
            images, weight, bias = args[:3]
            if weight.shape[2:] == (3, 3) and weight.shape[1] >= _FEWEST_WINOGRAD_CHANNELS:
                weight = weight.contiguous()
                # Given a batch, NNPACK would take its kernels for training, which are no faster than torch's.
                outputs = [
                    torch._nnpack_spatial_convolution(image.contiguous(), weight, bias, 1)
                    for image in images.split(1)
                ]
                return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return function(*args, **(kwargs or {}))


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
