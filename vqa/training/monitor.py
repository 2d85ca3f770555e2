"""What a run logs as it trains. Between log steps nothing is read back from the device."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger

from vqa.errors import VQAError


class Monitor(Callback):
    def __init__(self, every: int) -> None:
        self.every = every
        self._losses: list[torch.Tensor] = []
        self._questions, self._since = 0, 0.0

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._since = time.perf_counter()

    on_train_start = on_validation_end = on_train_epoch_start

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        self._losses.append(outputs["loss"])
        self._questions += batch.share.total
        is_last = index + 1 >= trainer.num_training_batches or trainer.global_step == trainer.max_steps
        if len(self._losses) == self.every or is_last:
            self._log(trainer, model)

    def _log(self, trainer: Trainer, model: Any) -> None:
        mean = torch.stack(self._losses).mean() * trainer.accumulate_grad_batches
        loss = float(trainer.strategy.reduce(mean))
        if not math.isfinite(loss):
            raise VQAError(
                f"The loss is {loss} at step {trainer.global_step}. Lower optim.lr, or set optim.clip."
            )
        now = time.perf_counter()
        numbers = {
            "epoch": trainer.current_epoch,
            "train/loss": loss,
            "throughput": self._questions / (now - self._since),  # questions a second, over all ranks
            **{f"lr/{group['name']}": group["lr"] for group in trainer.optimizers[0].param_groups},
            **{f"memory/{name}": value.item() for name, value in model.memory.statistics().items()},
        }
        for logger in trainer.loggers:
            logger.log_metrics(numbers, step=trainer.global_step)
        trainer.progress_bar_metrics["loss"] = loss
        self._losses, self._questions, self._since = [], 0, now


def csv_logger(folder: Path) -> CSVLogger:
    return CSVLogger(folder, name="log", version="")


def clear_log(folder: Path, keep: bool) -> None:
    """Lightning starts metrics.csv afresh. A resumed run keeps its earlier parts as metrics-N.csv."""
    current, earlier = folder / "log" / "metrics.csv", list((folder / "log").glob("metrics-*.csv"))
    if keep and current.exists():
        current.rename(current.with_name(f"metrics-{len(earlier) + 1}.csv"))
    for path in [] if keep else [current, *earlier]:
        path.unlink(missing_ok=True)
