"""A W&B table of validation questions, their answers, and where the model looked."""

from typing import Any

import numpy as np
import wandb
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger

from vqa.data.example import Example
from vqa.reporting.figures import overlay
from vqa.result import Result

PICTURE_SIZE = (320, 320)


class ExampleTable(Callback):
    """Logs the table once, when training ends."""

    def __init__(self, count: int) -> None:
        self.count = count

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        datamodule: Any = trainer.datamodule  # type: ignore[attr-defined]
        if not trainer.is_global_zero or "val" not in datamodule.collators:
            return
        answerable = np.flatnonzero(datamodule.collators["val"].is_answerable)
        chosen = answerable[np.linspace(0, len(answerable) - 1, min(self.count, len(answerable))).astype(int)]
        examples = [datamodule.examples("val")[row] for row in chosen]
        batch = datamodule.batch("val", chosen, module.device)
        results = module.explain(batch, use_choices=datamodule.dataset.task == "multiple_choice")

        rows = [
            [
                example.image,
                example.question,
                example.answer,
                result.answer,
                result.confidence,  # uncalibrated, as calibration comes after training
                _pictures(datamodule, example, result),
            ]
            for example, result in zip(examples, results, strict=True)
        ]
        columns = ["image", "question", "truth", "answer", "confidence", "attention"]
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_table("examples", columns=columns, data=rows, step=trainer.global_step)


def _pictures(datamodule: Any, example: Example, result: Result) -> list[Any] | None:
    """One picture per attention layer; none for a blind model, or for features without their images."""
    if len(result.attention) == 0 or (result.attention.ndim == 2 and result.boxes is None):
        return None
    path = datamodule.dataset.image_path(example.image)
    if not path.is_file():
        return None
    image = datamodule.networks.reading.open(path)
    image.thumbnail(PICTURE_SIZE)
    return [
        wandb.Image(overlay(image, weights, result.boxes), caption=f"layer {layer}")
        for layer, weights in enumerate(result.attention, start=1)
    ]
