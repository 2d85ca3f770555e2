"""The LightningDataModule: a data set's splits, ready to be batched."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator, fill_regions
from vqa.batching.parsed import SplitCache
from vqa.batching.sampler import GroupedSampler, Share
from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.features.cache.grids import Grids
from vqa.features.cache.resident import ResidentGrids, fits_on


@dataclass
class Loading:
    batch_size: int = 100
    questions_per_image: int | None = None
    seed: int = 0
    workers: int | None = None  # None: a few if the grids stream to a GPU, else none
    grids_on_device: bool | None = None  # None: if they fit on a GPU


class VQADataModule(LightningDataModule):
    """`scored` names the split that Lightning's validation loop runs on."""

    def __init__(
        self,
        dataset: Dataset,
        caches: dict[str, SplitCache],
        collators: dict[str, Collator],
        grids: Grids | None,
        loading: Loading,
        scored: str = "val",
    ) -> None:
        super().__init__()
        self.dataset, self.caches, self.collators, self.grids = dataset, caches, collators, grids
        self.loading, self.scored = loading, scored
        self.position = (0, 0)  # the epoch and batch that training does next
        self._sampler: GroupedSampler | None = None
        self._resident: ResidentGrids | None = None
        self._examples: dict[str, list[Example]] = {}

    def examples(self, split: str) -> list[Example]:
        if split not in self._examples:
            self._examples[split] = self.caches[split].examples()
        return self._examples[split]

    def sample(self, split: str, count: int) -> tuple[list[Example], Batch]:
        """The same few questions every time, spread over the split."""
        rows = self.collators[split].answerable()
        rows = rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]
        return [self.examples(split)[row] for row in rows], self.batch(split, rows)

    def batch(self, split: str, rows: np.ndarray) -> Batch:
        """These rows, on the device that holds the grids."""
        batch = self.collators[split][Share(rows, len(rows), len(rows))]
        return (
            batch if self._resident is None else self.transfer_batch_to_device(batch, self._resident.device)
        )

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device, wanted = self.trainer.strategy.root_device, self.loading.grids_on_device
        if self.grids is None or self._resident is not None:
            return
        if wanted or (wanted is None and fits_on(self.grids, device)):
            self._resident = ResidentGrids(self.grids, device)
            for collator in self.collators.values():
                collator.reads_grids = False

    def train_dataloader(self) -> DataLoader:
        collator, loading = self.collators["train"], self.loading
        rows = collator.learnable()
        if not len(rows):
            raise VQAError("No training question has both a picture and an answer.")
        self._sampler = self._plan(collator, rows, loading.questions_per_image, loading.seed)
        self.move_to(*self.position)
        return self._loader(collator, self._sampler)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self.in_order(self.scored) if self.scored in self.collators else []

    def in_order(self, split: str) -> DataLoader:
        """This rank's share of every answerable question."""
        collator = self.collators[split]
        return self._loader(collator, self._plan(collator, collator.answerable()))

    def move_to(self, epoch: int, offset: int) -> None:
        self.position = (epoch, offset)
        if self._sampler is not None:
            self._sampler.epoch, self._sampler.offset = self.position

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int = 0) -> Batch:
        batch = batch.to(device)
        if self._resident is not None and batch.regions is not None:
            fill_regions(batch.regions, self._resident.read(batch.grid_rows))
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.move_to(*state_dict["position"])

    def _plan(
        self, collator: Collator, rows: np.ndarray, per_image: int | None = None, seed: int | None = None
    ) -> GroupedSampler:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return GroupedSampler(
            rows, collator.split.image, self.loading.batch_size, per_image, seed, rank, ranks
        )

    def _loader(self, collator: Collator, sampler: GroupedSampler) -> DataLoader:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        workers = self.loading.workers
        if workers is None:
            streams = on_gpu and self.grids is not None and self._resident is None
            workers = min(4, torch.get_num_threads()) if streams else 0
        return DataLoader(
            collator,
            batch_size=None,
            sampler=sampler,
            collate_fn=_unchanged,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=on_gpu,
        )


def _unchanged(batch: Any) -> Batch:
    return batch
