"""best.ckpt and last.ckpt, written so that a stopped or killed run continues exactly."""

import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from vqa.files import set_aside
from vqa.models.training_log import diverged
from vqa.runs.folder import SCORES, evaluations_in
from vqa.training.lightning_fixes import place_between_batches
from vqa.training.stopping import StopRequest


class Saver(Callback):
    """`best` has the model alone. `last` has all of the run, after each epoch and every `every` steps.

    `plan` has the settings outside the model that a resumed run must share.
    """

    def __init__(self, folder: Path, every: int, plan: dict[str, Any]) -> None:
        self.best = folder / "best.ckpt"
        self.last = folder / "last.ckpt"
        self.every = every
        self.plan = plan
        self.best_accuracy: float | None = None
        self.finished_at: int | None = None  # the step at which the resumed run had been scored
        self._earlier_seconds = 0.0
        self._started = 0.0
        self._step = 0
        self._stop = StopRequest()

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._started = time.perf_counter()
        self._step = trainer.global_step
        self._stop.listen()

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.global_step == self._step:
            return  # gradients are still being accumulated
        self._step = trainer.global_step
        if index + 1 >= trainer.num_training_batches:
            return  # saved once the epoch's validation is done
        may_wait = trainer.world_size == 1 or self._step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        must_stop = may_wait and self._stop.is_made(trainer)
        if must_stop or self._step % self.every == 0:
            self._save_last(trainer, model)
        if must_stop:
            self._stop.obey()

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        accuracy = validation_accuracy(trainer)
        if trainer.sanity_checking or accuracy is None:
            return
        if self.best_accuracy is None or accuracy > self.best_accuracy:
            self.best_accuracy = accuracy
            self._save_best(trainer, model)

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        model.make_ready()
        self._save_last(trainer, model)
        if self._stop.is_made(trainer):
            self._stop.obey()

    def on_fit_end(self, trainer: Trainer, model: Any) -> None:
        """Lightning may have moved the model to the CPU by now, so nothing is computed here."""
        self._stop.close()
        # Without validation, the best checkpoint is the last.
        if self.best_accuracy is None and trainer.global_step != self.finished_at:
            self._save_best(trainer, model)

    def on_exception(self, *_: Any) -> None:
        self._stop.close()

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = {
            "plan": self.plan,
            "seconds": self._earlier_seconds + time.perf_counter() - self._started,
            "best_accuracy": self.best_accuracy,
            "cpu_bf16": "bf16" in trainer.precision,
        }
        position = trainer.datamodule.position  # type: ignore[attr-defined]
        place_between_batches(checkpoint, position.epoch, position.offset)

    def on_load_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        self._earlier_seconds = checkpoint["run"]["seconds"]

    def saved_seconds(self) -> float:
        """The training time in seconds, from last.ckpt. Spawned ranks leave it nowhere else."""
        if not self.last.exists():
            return 0.0
        return torch.load(self.last, map_location="meta", weights_only=True)["run"]["seconds"]

    def replace_best(self, model: Any) -> None:
        """When a finished run is resumed, its model and scores stand until here, and are then set aside."""
        run = self.best.parent.parent
        if (run / "metrics.json").exists():
            finished = [str(self.best.relative_to(run)), *SCORES, *evaluations_in(run)]
            set_aside(run, finished, "The model that this run had finished with")
        model.save(self.best)

    def _save_best(self, trainer: Trainer, model: Any) -> None:
        _require_finite(trainer, model)
        if trainer.is_global_zero:
            self.replace_best(model)

    def _save_last(self, trainer: Trainer, model: Any) -> None:
        _require_finite(trainer, model)
        for logger in trainer.loggers:
            logger.save()
        trainer.save_checkpoint(self.last, weights_only=False)


def validation_accuracy(trainer: Trainer) -> float | None:
    """Of the last pass. It is all that spawned ranks hand back."""
    accuracy = trainer.callback_metrics.get("val/accuracy")
    return None if accuracy is None else float(accuracy)


def _require_finite(trainer: Trainer, model: torch.nn.Module) -> None:
    """The loss is read only at log steps, and diverged weights must never replace a good checkpoint."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    checks = [tensor.isfinite().all() for tensor in [*trained, *model.buffers()]]
    if not torch.stack(checks).all():
        raise diverged(trainer)
