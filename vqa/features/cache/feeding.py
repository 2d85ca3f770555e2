"""Gets each step's grids onto the device: what fits stays there, and the rest streams from the store."""

import gc
import math
import weakref
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue

import numpy as np
import torch
from torch import Tensor

from vqa.errors import VQAError
from vqa.features.cache.grids import Allocator, GridBatch, Grids
from vqa.files import in_units
from vqa.progress import progress

SHARE_OF_FREE_MEMORY = 0.7  # the rest is for the model
CHUNK_BYTES = 64 * 2**20  # copied to the device at a time


@dataclass
class StagedGrids:
    """The host's part of a batch. Dropping it frees its buffers."""

    regions: int  # what the batch is padded to
    streamed: dict[str, Tensor]  # the stored arrays of the rows that are not resident; empty if all are
    resident_rows: Tensor | None = None  # [images], 0 for a streamed row; None if no row is resident
    streamed_slots: Tensor | None = None  # [streamed] their places in a batch that has both kinds


class GridFeeder:
    """Keeps the first rows of `grids` on the device, in their stored form.

    `resident` is True for all rows, False for none, and None for as many as fit on a GPU.
    """

    def __init__(self, grids: Grids, device: torch.device, resident: bool | None = None) -> None:
        self.grids = grids
        self.device = device
        self._on_gpu = device.type == "cuda"
        # torch keeps a pool of pinned memory. It records a CUDA event at each asynchronous copy, and hands
        # a freed buffer out again only once that event has passed.
        self._allocate: Allocator = partial(torch.empty, pin_memory=True) if self._on_gpu else BufferPool()
        if resident is None:
            self.resident_count = min(len(grids), spare_memory(device) * len(grids) // grids.nbytes)
        else:
            self.resident_count = len(grids) if resident else 0
        try:
            self._resident = self._load_resident()
        except torch.OutOfMemoryError:
            raise VQAError(
                f"{in_units(grids.nbytes)} of grids do not fit on {device}. Pass grids_on_device=null to "
                "keep there only what fits, or grids_on_device=false to stream them all."
            ) from None

    @property
    def streams(self) -> bool:
        """Whether any row is read from the store at each step."""
        return self.resident_count < len(self.grids)

    def read(self, rows: np.ndarray) -> StagedGrids:
        """Reads the rows that are not resident. Any thread may call it, and it never waits for a buffer."""
        rows = np.asarray(rows, dtype=np.int64)
        regions = self.grids.most_regions(rows)
        is_resident = rows < self.resident_count
        if not is_resident.any():
            return StagedGrids(regions, self.grids.read_stored(rows, regions, self._allocate))
        staged = StagedGrids(regions, {}, self._stage_indices(np.where(is_resident, rows, 0)))
        if not is_resident.all():
            staged.streamed = self.grids.read_stored(rows[~is_resident], regions, self._allocate)
            staged.streamed_slots = self._stage_indices(np.flatnonzero(~is_resident))
        return staged

    def deliver(self, staged: StagedGrids) -> GridBatch:
        """The batch on the device, as float16. The host does not wait for a GPU."""
        streamed = {name: self._send(tensor) for name, tensor in staged.streamed.items()}
        if staged.resident_rows is None:
            return self.grids.to_batch(streamed)
        rows = self._send(staged.resident_rows)
        stored = {
            name: whole[:, : staged.regions].index_select(0, rows) for name, whole in self._resident.items()
        }
        if staged.streamed_slots is not None:
            slots = self._send(staged.streamed_slots)
            for name, tensor in streamed.items():
                stored[name].index_copy_(0, slots, tensor)
        return self.grids.to_batch(stored)

    def describe(self) -> str:
        grids = f"{in_units(self.grids.nbytes)} of grids"
        if not self.streams:
            return f"{grids} resident"
        if not self.resident_count:
            return f"{grids} streamed"
        return f"{100 * self.resident_count // len(self.grids)}% of {grids} resident"

    def close(self) -> None:
        """Frees the device's memory. Rows that are read afterwards stream."""
        self.resident_count = 0
        self._resident = {}
        if self._on_gpu:
            torch.cuda.empty_cache()
        else:
            self._allocate = BufferPool()

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=self._on_gpu)

    def _stage_indices(self, indices: np.ndarray) -> Tensor:
        staged = self._allocate(indices.shape, dtype=torch.int64)
        staged.numpy()[:] = indices
        return staged

    def _load_resident(self) -> dict[str, Tensor]:
        count = self.resident_count
        step = max(1, CHUNK_BYTES * len(self.grids) // self.grids.nbytes)
        resident: dict[str, Tensor] = {}
        for start in progress(range(0, count, step), "Loading grids", "chunks"):
            rows = np.arange(start, min(start + step, count))
            for name, chunk in self.grids.read_stored(rows, self.grids.regions, self._allocate).items():
                if name not in resident:
                    shape = (count, *chunk.shape[1:])
                    resident[name] = torch.empty(shape, dtype=chunk.dtype, device=self.device)
                resident[name][start : start + step].copy_(chunk)
        return resident


def spare_memory(device: torch.device) -> int:
    """The bytes that resident grids may take. A CPU has the system's file cache instead."""
    if device.type != "cuda":
        return 0
    gc.collect()  # a sweep's last job may have left its store behind
    torch.cuda.empty_cache()
    return int(SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0])


class BufferPool:
    """`torch.empty` from memory that is used again: filling fresh pages costs several times the read.

    A buffer comes back when the last tensor that refers to it is gone, views and autograd's included.
    """

    def __init__(self) -> None:
        self._free: defaultdict[int, SimpleQueue[Tensor]] = defaultdict(SimpleQueue)  # by capacity

    def __call__(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return torch.empty(shape, dtype=dtype)
        capacity = 1 << (size - 1).bit_length()  # the next power of two, so that batches of like size share
        free = self._free[capacity]
        try:
            buffer = free.get_nowait()
        except Empty:
            buffer = torch.empty(capacity, dtype=torch.uint8)
        lease = buffer.numpy()[:size]  # the new tensor's storage keeps it alive
        weakref.finalize(lease, free.put, buffer)
        return torch.from_numpy(lease).view(dtype).view(shape)
