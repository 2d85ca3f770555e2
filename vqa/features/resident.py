"""A whole store kept on the device, so that a step copies no grid from the host."""

import torch
from torch import Tensor

from vqa.features.grids import GridBatch, Grids

CHUNK = 256  # images copied at a time
SHARE_OF_FREE_MEMORY = 0.7  # the rest is for the model


def fits_on(grids: Grids, device: torch.device) -> bool:
    return device.type == "cuda" and grids.nbytes < SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]


class ResidentGrids:
    def __init__(self, grids: Grids, device: torch.device) -> None:
        self.device, count = device, len(grids.images)
        self.values = torch.zeros(count, 0, grids.channels, dtype=torch.float16, device=device)
        self.mask = torch.zeros(count, 0, dtype=torch.bool, device=device)
        self.boxes: Tensor | None = None
        for start in range(0, count, CHUNK):
            chunk = grids.read(range(start, min(start + CHUNK, count)))
            self.shape, regions = chunk.shape, chunk.values.shape[1]
            if chunk.boxes is not None and self.boxes is None:
                self.boxes = torch.zeros(count, 0, 4, device=device)
            self._widen(regions)
            place = (slice(start, start + CHUNK), slice(regions))
            self.values[place] = chunk.values.to(device)
            self.mask[place] = True if chunk.mask is None else chunk.mask.to(device)
            if self.boxes is not None and chunk.boxes is not None:
                self.boxes[place] = chunk.boxes.to(device)
        self.padded = not bool(self.mask.all())

    def read(self, rows: Tensor) -> GridBatch:
        return GridBatch(
            values=self.values.index_select(0, rows),
            mask=self.mask.index_select(0, rows) if self.padded else None,
            shape=self.shape,
            boxes=None if self.boxes is None else self.boxes.index_select(0, rows),
        )

    def _widen(self, regions: int) -> None:
        for name in ("values", "mask", "boxes"):
            narrow = getattr(self, name)
            if narrow is not None and narrow.shape[1] < regions:
                wide = narrow.new_zeros(len(narrow), regions, *narrow.shape[2:])
                wide[:, : narrow.shape[1]] = narrow
                setattr(self, name, wide)
