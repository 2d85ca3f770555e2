"""What a model logs as it trains. Between log steps nothing is read back from the device."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from vqa.errors import VQAError
from vqa.nn.parts import Memory


class TrainingLog:
    """Logs the mean loss, the throughput and the rates every `log_every_n_steps`, and as an epoch ends."""

    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._questions = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def add(self, trainer: Trainer, batch_index: int, loss: Tensor, questions: int) -> None:
        self._losses.append(loss)
        self._questions += questions
        is_last = batch_index + 1 >= trainer.num_training_batches or trainer.global_step == trainer.max_steps
        if is_last or len(self._losses) == trainer.log_every_n_steps:  # type: ignore[attr-defined]
            self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        mean = torch.stack(self._losses).mean() * trainer.accumulate_grad_batches
        loss = float(trainer.strategy.reduce(mean))
        require_finite(trainer, loss)
        groups = trainer.optimizers[0].param_groups
        memories = [module for module in trainer.lightning_module.modules() if isinstance(module, Memory)]
        numbers = {
            "train/loss": loss,
            "throughput": self._questions / (time.perf_counter() - self._since),  # questions a second
            **{f"lr/{group.get('name', number)}": group["lr"] for number, group in enumerate(groups)},
            **{
                f"memory/{key}": value.item() for item in memories for key, value in item.statistics().items()
            },
        }
        log_numbers(trainer, numbers)
        trainer.progress_bar_metrics["loss"] = loss
        trainer.callback_metrics["train/loss"] = torch.tensor(loss)
        self._losses = []
        self._questions = 0
        self.restart_clock()


def log_scores(trainer: Trainer, prefix: str, summary: Mapping[str, Any]) -> None:
    numbers = {f"{prefix}/{name}": value for name, value in _flattened(summary)}
    if not numbers or trainer.sanity_checking:
        return
    is_fitting = trainer.state.fn == "fit"
    trainer.lightning_module.log_dict(numbers, logger=not is_fitting)  # for callbacks, and for `validate`
    if is_fitting:
        log_numbers(trainer, numbers)
        trainer.progress_bar_metrics[prefix] = numbers[f"{prefix}/accuracy"]


def _flattened(summary: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in summary.items():
        if name.startswith("by_"):
            yield from ((f"{name}/{group}", row["accuracy"]) for group, row in value.items())
        elif isinstance(value, float):
            yield name, value


def log_numbers(trainer: Trainer, numbers: Mapping[str, float]) -> None:
    """Straight to the loggers: `self.log` would round them to float32, and wait for the device."""
    for logger in trainer.loggers:
        logger.log_metrics({"epoch": trainer.current_epoch, **numbers}, step=trainer.global_step)


def require_finite(trainer: Trainer, value: float) -> None:
    """`Tuner.lr_find` is let off, as it raises the rate until training diverges."""
    modules = [type(config.scheduler).__module__ for config in trainer.lr_scheduler_configs]
    if not math.isfinite(value) and "pytorch_lightning.tuner.lr_finder" not in modules:
        raise diverged(trainer)


def diverged(trainer: Trainer) -> VQAError:
    return VQAError(
        f"Training has diverged: by step {trainer.global_step} its numbers are NaN or infinite. "
        "Lower optim.lr, or set optim.clip."
    )
