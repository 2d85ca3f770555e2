"""The loader that a data module hands to Lightning: batches arrive whole and on the device."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import Input
from vqa.batching.sampler import GroupedBatchSampler, RankSlice
from vqa.cluster import cores_per_rank

MOST_THREADS = 8


@dataclass
class Position:
    """The batch that training takes next. On resuming, Lightning's counters can skip or repeat an epoch."""

    epoch: int = 0
    offset: int = 0
    epoch_length: Callable[[], float] | None = None  # the Trainer may cut an epoch short

    def advance(self, batches: int) -> None:
        self.offset += 1
        if self.offset >= min(batches, self.epoch_length() if self.epoch_length else math.inf):
            self.epoch += 1
            self.offset = 0


class BatchLoader:
    """Given a `position`, each pass starts there and moves it on. `threads` None chooses a number."""

    def __init__(
        self,
        collator: Collator,
        sampler: GroupedBatchSampler,
        device: torch.device,
        threads: int | None,
        position: Position | None = None,
        finish: Callable[[Batch], Batch] | None = None,
    ) -> None:
        self.collator = collator
        self.device = device
        self.position = position
        self._sampler = sampler
        self._finish = finish
        if threads is None and device.type == "cuda":
            streams = any(item.streams for item in collator.inputs.values())
            threads = min(MOST_THREADS, cores_per_rank()) if streams else 1
        self.threads = threads or 0  # on a CPU they would take the step's own cores

    def __len__(self) -> int:
        return len(self._sampler)

    def _collate(self, rank_slice: RankSlice) -> Batch:
        batch = self.collator[rank_slice]
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def __iter__(self) -> Iterator[Batch]:
        if self.position:
            self._sampler.position = (self.position.epoch, self.position.offset)
        for batch in prefetched(self._collate, self._sampler, self.threads):
            if self.position:
                self.position.advance(len(self))
            batch = deliver(batch, self.collator.inputs, self.device)
            yield self._finish(batch) if self._finish else batch


def prefetched(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
    """`map`, with `threads` working ahead. Unlike processes, they need no pickling and no shared memory."""
    if threads == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="loader")
    ahead: deque[Future[Any]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads + 1:  # a batch for each thread, and one that is ready
                yield ahead.popleft().result()
        pool.shutdown(wait=False)  # Lightning takes `len` batches, and never asks for the end
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def deliver(batch: Batch, inputs: Mapping[str, Input], device: torch.device) -> Batch:
    batch.inputs = {name: inputs[name].deliver(value) for name, value in batch.inputs.items()}
    return batch.to(device)
