"""Image features in memory, and the reader that streams them from the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from vqa.features.cache.shards import BOX_TYPE, VALUE_TYPE, DamagedShard, Shard


@dataclass
class GridBatch:
    values: Tensor  # [images, regions, channels] float16; padding regions are zero
    mask: Tensor | None = None  # [images, regions], True for a real region; None if all are real
    shape: tuple[int, int] | None = None  # (height, width) where the regions form a grid, row by row
    boxes: Tensor | None = None  # [images, regions, 4]: left, top, right, bottom, as fractions of the image


class Grids:
    """The grids of a list of images. It holds no open file and no grid, so it is cheap to send to a
    worker, and a store of any size streams through the system's file cache."""

    def __init__(
        self, images: list[str], places: np.ndarray, shards: Sequence[Shard], skipped: Sequence[str] = ()
    ) -> None:
        self.images = images
        self.skipped = list(skipped)
        self._shards = list(shards)
        self._places = places.astype(np.int64)  # [images, 3]: shard, first row in it, regions
        first = self._shards[places[0, 0]]
        self.channels = first.channels
        self.shape = first.shape
        self.regions = int(self._places[:, 2].max())  # of the image that has most
        self._has_boxes = first.boxes_at is not None
        self._is_ragged = bool(self._places[:, 2].min() < self.regions)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def nbytes(self) -> int:
        """The memory that reading every row at once takes, padding included."""
        return len(self) * self.regions * self.channels * VALUE_TYPE.itemsize

    def read(self, rows: Sequence[int], pin_memory: bool = False) -> GridBatch:
        """The grids of `images[row]` for each row, padded to the most regions among them."""
        places = self._places[np.asarray(rows, dtype=np.int64)]
        counts = torch.from_numpy(places[:, 2])
        regions = int(counts.max()) if len(places) else self.regions
        allocate = torch.zeros if self._is_ragged else torch.empty
        values = allocate(len(places), regions, self.channels, dtype=torch.float16, pin_memory=pin_memory)
        boxes = torch.zeros(len(places), regions, 4, dtype=torch.float32) if self._has_boxes else None

        value_array = values.numpy()
        in_file_order = sorted((*place, slot) for slot, place in enumerate(places.tolist()))
        for number, wanted in groupby(in_file_order, key=lambda place: place[0]):
            shard = self._shards[number]
            with shard.path.open("rb") as file:
                for _, start, count, slot in wanted:
                    position = shard.values_at + start * self.channels * VALUE_TYPE.itemsize
                    _fill(value_array[slot, :count], file, position, shard)
                    if boxes is not None and shard.boxes_at is not None:
                        position = shard.boxes_at + start * 4 * BOX_TYPE.itemsize
                        _fill(boxes.numpy()[slot, :count], file, position, shard)

        mask = torch.arange(regions) < counts[:, None] if self._is_ragged else None
        return GridBatch(values, mask, self.shape, boxes)


def _fill(target: np.ndarray, file: BinaryIO, position: int, shard: Shard) -> None:
    file.seek(position)
    if file.readinto(target) != target.nbytes:  # type: ignore[attr-defined]
        raise DamagedShard([shard.path], "this shard was truncated while in use")
