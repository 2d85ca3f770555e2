"""Image features in memory, and the reader that streams them from the store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from vqa.features.cache.quantisation import dequantise
from vqa.features.cache.shards import DamagedShard, Shard

Allocator = Callable[..., Tensor]  # called as `torch.empty` is: (shape, dtype=)


@dataclass
class GridBatch:
    values: Tensor  # [images, regions, channels] float16; padding regions are zero
    mask: Tensor | None = None  # [images, regions], True for a real region; None if all are real
    shape: tuple[int, int] | None = None  # (height, width) where the regions form a grid, row by row
    boxes: Tensor | None = None  # [images, regions, 4]: left, top, right, bottom, as fractions of the image


class Grids:
    """The grids of a list of images. It holds no open file and no grid, so any number of threads may read
    at once, and a store of any size streams through the system's file cache."""

    def __init__(
        self, images: list[str], places: np.ndarray, shards: Sequence[Shard], skipped: Sequence[str] = ()
    ) -> None:
        self.images = images
        self.skipped = list(skipped)
        self._shards = list(shards)
        self._places = places.astype(np.int64)  # [images, 3]: shard, first row in it, regions
        first = self._shards[places[0, 0]]
        self._arrays = first.arrays
        self.channels = first.arrays["values"].width
        self.shape = first.shape
        self.regions = int(self._places[:, 2].max())  # of the image that has most
        self._is_ragged = bool(self._places[:, 2].min() < self.regions)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def nbytes(self) -> int:
        """The memory that every row takes in its stored form, padding included."""
        return len(self) * self.regions * sum(array.row_bytes for array in self._arrays.values())

    def read(self, rows: Sequence[int], pin_memory: bool = False) -> GridBatch:
        """The grids of `images[row]` for each row, padded to the most regions among them."""
        indices = np.asarray(rows, dtype=np.int64)
        allocate = partial(torch.empty, pin_memory=pin_memory)
        return self.to_batch(self.read_stored(indices, self.most_regions(indices), allocate))

    def most_regions(self, rows: np.ndarray) -> int:
        return int(self._places[rows, 2].max()) if len(rows) else self.regions

    def read_stored(self, rows: np.ndarray, regions: int, allocate: Allocator) -> dict[str, Tensor]:
        """The shards' arrays for these rows, each [rows, regions, ...], and their mask if there is one."""
        places = self._places[rows]
        stored = {
            name: allocate((len(rows), regions, array.width), dtype=getattr(torch, array.dtype.name))
            for name, array in self._arrays.items()
        }
        targets = {name: tensor.numpy() for name, tensor in stored.items()}
        in_file_order = sorted((*place, slot) for slot, place in enumerate(places.tolist()))
        for number, wanted in groupby(in_file_order, key=lambda place: place[0]):
            shard = self._shards[number]
            with shard.path.open("rb") as file:
                for _, start, count, slot in wanted:
                    for name, array in shard.arrays.items():
                        file.seek(array.position + start * array.row_bytes)
                        if file.readinto(targets[name][slot, :count]) != count * array.row_bytes:
                            raise DamagedShard([shard.path], "this shard was truncated while in use")
                        targets[name][slot, count:] = 0
        if self._is_ragged:
            stored["mask"] = allocate((len(rows), regions), dtype=torch.bool)
            np.less(np.arange(regions), places[:, 2:], out=stored["mask"].numpy())
        return stored

    def to_batch(self, stored: Mapping[str, Tensor]) -> GridBatch:
        """From what `read_stored` gave, on whichever device it is now."""
        values = dequantise(stored["values"], stored["scales"]) if "scales" in stored else stored["values"]
        return GridBatch(values, stored.get("mask"), self.shape, stored.get("boxes"))
