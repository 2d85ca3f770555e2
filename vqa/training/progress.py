"""What a run says as it goes."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar

from vqa.datamodules.base import BaseDataModule
from vqa.training.hardware import describe_hardware, describe_needs

log = logging.getLogger(__name__)


def say_needs(trainer: Trainer, data: BaseDataModule, splits: Sequence[str]) -> None:
    """Before a download. The data set then says what it will fetch, and the disk that it needs."""
    if data.download and trainer.is_global_zero:
        offered = [split for split in splits if split in data.dataset.splits]  # any other is refused next
        log.info(describe_needs(trainer, data.dataset.count_images(offered)))


class FirstLine(Callback):
    """The device, the precision, and where the inputs are kept."""

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            inputs = trainer.datamodule.inputs.values()  # type: ignore[attr-defined]
            facts = [describe_hardware(trainer), *filter(None, (item.status() for item in inputs))]
            log.info("Training on %s", "; ".join(facts))


class EpochLines(Callback):
    """For a file, a pipe or a notebook, which a bar would fill with cursor codes."""

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            numbers = trainer.progress_bar_metrics
            line = f"Epoch {trainer.current_epoch + 1}, step {trainer.global_step}"
            line += f": loss {numbers['loss']:.3f}" if "loss" in numbers else ""
            line += f", validation accuracy {numbers.pop('val'):.2f}" if "val" in numbers else ""
            log.info(line)


def progress_callback() -> TQDMProgressBar | EpochLines:
    return TQDMProgressBar(refresh_rate=10) if sys.stdout.isatty() else EpochLines()
