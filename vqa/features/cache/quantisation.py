"""Grids as int8, with a scale for each region: value = code * scale."""

import torch
from torch import Tensor

LARGEST_CODE = 127
# The smallest float16 above zero, and the largest whose product with a code is still finite.
_SMALLEST_SCALE = 2.0**-24
_LARGEST_SCALE = 515.5


def quantise(values: Tensor) -> tuple[Tensor, Tensor]:
    """[..., channels] float16 -> int8 codes of that shape, and float16 scales [..., 1]."""
    exact = values.float()
    scales = exact.abs().amax(-1, keepdim=True) / LARGEST_CODE
    scales = scales.clamp(_SMALLEST_SCALE, _LARGEST_SCALE).half()
    codes = (exact / scales.float()).round_().clamp_(-LARGEST_CODE, LARGEST_CODE)
    return codes.to(torch.int8), scales


def dequantise(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.half().mul_(scales)
