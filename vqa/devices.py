"""The one choice of a device, for training, extraction and asking."""

from collections.abc import Sequence

import torch

from vqa.cluster import local_rank
from vqa.errors import VQAError


def device_kind(accelerator: str = "auto") -> str:
    """`cuda`, `mps` or `cpu`. `auto` never gives Apple's MPS, on which this code has not been run."""
    # Counting the cards does not start CUDA, so a notebook can still fork its ranks afterwards.
    present = {"cuda": torch.cuda.device_count() > 0, "mps": torch.backends.mps.is_available(), "cpu": True}
    wanted = {"auto": ["cuda", "cpu"], "gpu": ["cuda", "mps"]}.get(accelerator, [accelerator])
    kind = next((kind for kind in wanted if present.get(kind)), None)
    if kind is None:
        raise VQAError(f"This machine has no {accelerator}. Use the accelerator `cpu`.")
    return kind


def own_gpu() -> int:
    rank = local_rank()
    return rank % torch.cuda.device_count() if rank else torch.cuda.current_device()


def choose_device(accelerator: str = "auto", devices: int | Sequence[int] = 1) -> torch.device:
    """This process's device. `devices` is a count, or the GPUs' indices."""
    kind = device_kind(accelerator)
    if kind != "cuda":
        return torch.device(kind)
    return torch.device(kind, own_gpu() if isinstance(devices, int) else devices[0])
