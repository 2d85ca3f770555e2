"""What a model logs as it trains. Between log steps nothing is read back from the device."""

import math
import time
from collections.abc import Callable, Mapping

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from vqa.errors import VQAError


class TrainingLog:
    """Logs the mean loss, the throughput and the rates every `log_every_n_steps`, and as an epoch ends."""

    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._questions = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def add(
        self,
        trainer: Trainer,
        batch_index: int,
        loss: Tensor,
        questions: int,
        statistics: Callable[[], Mapping[str, Tensor]],
    ) -> None:
        self._losses.append(loss)
        self._questions += questions
        is_last = batch_index + 1 >= trainer.num_training_batches or trainer.global_step == trainer.max_steps
        if is_last or len(self._losses) == trainer.log_every_n_steps:  # type: ignore[attr-defined]
            self._write(trainer, statistics())

    def _write(self, trainer: Trainer, statistics: Mapping[str, Tensor]) -> None:
        mean = torch.stack(self._losses).mean() * trainer.accumulate_grad_batches
        loss = float(trainer.strategy.reduce(mean))
        if not math.isfinite(loss):
            raise diverged(trainer)
        numbers = {
            "train/loss": loss,
            "throughput": self._questions / (time.perf_counter() - self._since),  # questions a second
            **{f"lr/{group['name']}": group["lr"] for group in trainer.optimizers[0].param_groups},
            **{name: value.item() for name, value in statistics.items()},
        }
        log_numbers(trainer, numbers)
        trainer.progress_bar_metrics["loss"] = loss
        trainer.callback_metrics["train/loss"] = torch.tensor(loss)
        self._losses = []
        self._questions = 0
        self.restart_clock()


def log_numbers(trainer: Trainer, numbers: Mapping[str, float]) -> None:
    """Straight to the loggers: `self.log` would round them to float32, and wait for the device."""
    for logger in trainer.loggers:
        logger.log_metrics({"epoch": trainer.current_epoch, **numbers}, step=trainer.global_step)


def diverged(trainer: Trainer) -> VQAError:
    return VQAError(
        f"Training has diverged: by step {trainer.global_step} its numbers are NaN or infinite. "
        "Lower optim.lr, or set optim.clip."
    )
