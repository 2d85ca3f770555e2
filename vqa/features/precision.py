"""The arithmetic of the frozen networks."""

import platform

import torch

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
