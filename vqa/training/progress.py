"""What a run says as it goes."""

import logging
from collections.abc import Sequence
from typing import Any

from pytorch_lightning import Callback, Trainer
from tqdm import tqdm

from vqa.datamodules.base import BaseDataModule
from vqa.files import in_units
from vqa.progress import progress
from vqa.training.hardware import describe_hardware, describe_needs

_COPIES_ON_DISK = 4  # of the weights: best.ckpt, last.ckpt, and Adam's two moments

log = logging.getLogger(__name__)


def say_needs(trainer: Trainer, data: BaseDataModule, splits: Sequence[str]) -> None:
    """Before a download. The data set then says what it will fetch, and the disk that it needs."""
    if data.download and trainer.is_global_zero:
        offered = [split for split in splits if split in data.dataset.splits]  # any other is refused next
        log.info(describe_needs(trainer, data.dataset.count_images(offered)))


class FirstLines(Callback):
    """The device, the precision, where the inputs are kept, and the size of the job."""

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            inputs = trainer.datamodule.inputs.values()  # type: ignore[attr-defined]
            facts = [describe_hardware(trainer), *filter(None, (item.status() for item in inputs))]
            log.info("Training on %s", "; ".join(facts))
            weights = sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
            steps, disk = trainer.estimated_stepping_batches, in_units(_COPIES_ON_DISK * weights)
            log.info(f"Training steps: {steps:,}. The checkpoints will take about {disk}.")


class Progress(Callback):
    """A line for each epoch, and one count for the whole job, whose rate gives the time that is left."""

    def __init__(self) -> None:
        self._count: Any = None

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        total, quiet = int(trainer.estimated_stepping_batches), not trainer.is_global_zero
        self._count = progress(None, "Training", "steps", total, quiet, initial=trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._count.update(trainer.global_step - self._count.n)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            numbers = trainer.progress_bar_metrics
            line = f"Epoch {trainer.current_epoch + 1}, step {trainer.global_step}"
            line += f": loss {numbers['loss']:.3f}" if "loss" in numbers else ""
            line += f", validation accuracy {numbers.pop('val'):.2f}" if "val" in numbers else ""
            with tqdm.external_write_mode():
                log.info(line)

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.state.fn == "validate":
            total = int(sum(trainer.num_val_batches))
            self._count = progress(None, "Scoring", "batches", total, not trainer.is_global_zero)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.state.fn == "validate":
            self._count.update()

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._count is not None:
            self._count.close()
        self._count = None  # spawned ranks get a pickled copy of this callback

    on_exception = teardown
