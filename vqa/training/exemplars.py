"""Keeping an exemplar memory's keys in step with the weights that make them."""

from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer

from vqa.datamodules import VQADataModule
from vqa.models.network import Network
from vqa.nn.exemplar import ExemplarMemory
from vqa.training.trainer import from_all_ranks


class ExemplarKeeper(Callback):
    """Stores every training example anew before validation and saving, as old keys go stale."""

    def __init__(self) -> None:
        self.step: int | None = None  # that the store was last built at

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self.refresh(trainer, model)

    @torch.no_grad()
    def refresh(self, trainer: Trainer, model: Network) -> None:
        if not isinstance(model.memory, ExemplarMemory) or self.step == trainer.global_step:
            return
        self.step = trainer.global_step
        data: VQADataModule = trainer.datamodule  # type: ignore[attr-defined]
        collator, was_training, pieces = data.collators["train"], model.training, []
        model.eval()
        for batch in data.in_order("train"):
            batch, real = data.transfer_batch_to_device(batch, model.device), batch.share.real
            pieces.append((batch.share.rows[:real], model.cues(batch, model(batch))[:real].half().cpu()))
        model.train(was_training)

        pieces = from_all_ranks(trainer, pieces)
        rows, split = np.concatenate([piece[0] for piece in pieces]), collator.split
        order = np.argsort(rows)  # the same store for any number of ranks
        order = order[split.label[rows[order]] >= 0]
        rows = rows[order]
        model.memory.rebuild(
            torch.cat([piece[1] for piece in pieces])[order],
            torch.from_numpy(collator.answer_ids[split.label[rows]]),
            torch.from_numpy(collator.image_ids[split.image[rows]]),
            [(split.images[split.image[row]], split.texts[row]) for row in rows.tolist()],
        )
