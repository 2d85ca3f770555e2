"""best.ckpt and last.ckpt, written so that a killed run continues exactly."""

import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from vqa.checkpoint import header, save_model
from vqa.training.exemplars import ExemplarKeeper
from vqa.training.scoring import Scorer


class Saver(Callback):
    """`best` has the model alone. `last` has all of the run, after each epoch and every `every` steps."""

    def __init__(
        self, folder: Path, every: int, scorer: Scorer, exemplars: ExemplarKeeper, plan: dict[str, Any]
    ) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.every, self.scorer, self.exemplars, self.plan = every, scorer, exemplars, plan
        self.best_accuracy: float | None = None
        self.earlier_seconds, self.started, self.step = 0.0, 0.0, 0

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self.started, self.step = time.perf_counter(), trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.global_step == self.step:
            return  # gradients are still being accumulated
        self.step = trainer.global_step
        data = trainer.datamodule  # type: ignore[attr-defined]
        epoch = data.position[0]
        if index + 1 >= trainer.num_training_batches:
            data.move_to(epoch + 1, 0)
            return  # saved once the epoch's validation is done
        data.move_to(epoch, index + 1)
        if self.step % self.every == 0:
            self._save_last(trainer, model)

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        accuracy = self.scorer.accuracy
        if trainer.sanity_checking or accuracy is None:
            return
        if self.best_accuracy is None or accuracy > self.best_accuracy:
            self.best_accuracy = accuracy
            self._save_best(trainer, model)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        self._save_last(trainer, model)

    def on_fit_end(self, trainer: Trainer, model: Any) -> None:
        """Lightning may have moved the model to the CPU by now, so nothing is computed here."""
        if self.best_accuracy is None:  # never validated: the best checkpoint is the last
            self._save_best(trainer, model)

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        seconds = self.earlier_seconds + time.perf_counter() - self.started
        checkpoint["vqa"] = header(model.blueprint)
        checkpoint["run"] = {"plan": self.plan, "seconds": seconds, "best_accuracy": self.best_accuracy}
        _place_between_batches(checkpoint, *trainer.datamodule.position)  # type: ignore[attr-defined]

    def on_load_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        self.earlier_seconds, self.best_accuracy = (
            checkpoint["run"]["seconds"],
            checkpoint["run"]["best_accuracy"],
        )

    def _save_best(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            save_model(model, self.best)

    def _save_last(self, trainer: Trainer, model: Any) -> None:
        self.exemplars.refresh(trainer, model)
        for logger in trainer.loggers:
            logger.save()
        trainer.save_checkpoint(self.last, weights_only=False)


def _place_between_batches(checkpoint: dict[str, Any], epoch: int, offset: int) -> None:
    """Sets Lightning's loop counters from the sampler's position.

    Its own depend on the hook that saved and on how the run stopped, and can skip or repeat an epoch.
    """
    loop, begun = checkpoint["loops"]["fit_loop"], epoch + (offset > 0)
    epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
    loop["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
    batches = loop["epoch_loop.batch_progress"]
    batches["total"] = dict.fromkeys(batches["total"], batches["total"]["ready"])
    batches["current"], batches["is_last_batch"] = dict.fromkeys(batches["current"], offset), False
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation["current"], validation["is_last_batch"] = dict.fromkeys(validation["current"], 0), False
    checkpoint["epoch"] = epoch
