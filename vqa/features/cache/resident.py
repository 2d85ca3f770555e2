"""A whole store kept on the device, so that a step copies no grid from the host."""

import gc

import torch
from torch import Tensor

from vqa.features.cache.grids import GridBatch, Grids

CHUNK = 256  # images copied at a time
SHARE_OF_FREE_MEMORY = 0.7  # the rest is for the model


def fits_on(grids: Grids, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    gc.collect()  # a sweep's last job may have left its store behind
    torch.cuda.empty_cache()
    return grids.nbytes < SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


class ResidentGrids:
    def __init__(self, grids: Grids, device: torch.device) -> None:
        self.device, self.shape = device, grids.shape
        sample = grids.read([0])
        self.values, self.mask, self.boxes = (
            None
            if part is None
            else part.new_zeros(len(grids), grids.regions, *part.shape[2:], device=device)
            for part in (sample.values, sample.mask, sample.boxes)
        )
        for start in range(0, len(grids), CHUNK):
            chunk = grids.read(range(start, min(start + CHUNK, len(grids))))
            for whole, part in (
                (self.values, chunk.values),
                (self.mask, chunk.mask),
                (self.boxes, chunk.boxes),
            ):
                if whole is not None and part is not None:
                    whole[start : start + CHUNK, : part.shape[1]] = part

    def read(self, rows: Tensor) -> GridBatch:
        values, mask, boxes = (
            None if whole is None else whole.index_select(0, rows)
            for whole in (self.values, self.mask, self.boxes)
        )
        assert values is not None
        return GridBatch(values, mask, self.shape, boxes)
