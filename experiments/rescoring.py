"""Scoring a trained network under several answering settings, with one forward pass for all of them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from vqa.datamodules import BaseDataModule
from vqa.models import Classifier
from vqa.reporting.sweep.intervals import Estimate

Setting = Mapping[str, float]  # such as {"memory.weight": 0.0}


def checkpoints(sweep: Path, **choices: str) -> Iterator[Path]:
    """The best checkpoints of a sweep's finished runs with these group choices."""
    for path in sorted(sweep.glob("*/run.json")):
        record = json.loads(path.read_bytes())
        if record["status"] == "finished" and choices.items() <= record["choices"].items():
            yield path.parent / "checkpoints" / "best.ckpt"


@torch.no_grad()
def rescore(
    model: Classifier, split: str, settings: list[Setting]
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Whether each answer is right, [settings, questions]; then each question's true answer and picture."""
    data = BaseDataModule(model.config.data_dir, dataset=model.config.data)
    data.open_trained(model)
    data.prepare_splits([split])
    data.serve(model)
    parsed = data.splits[split]
    right = np.zeros((len(settings), len(parsed)))
    for batch in data.in_order(split):
        output = model(batch)
        for row, setting in zip(right, settings, strict=True):
            for key, value in setting.items():
                owner, _, name = key.rpartition(".")
                setattr(model.get_submodule(owner), name, value)
            row[batch.slice.rows] = model.predict(batch, output).answers.argmax(-1) == batch.labels
    return right * 100, [parsed.answers[label] for label in parsed.label], parsed.image


def show(estimate: Estimate, signed: bool = False) -> str:
    return f"{estimate.value:{'+' * signed}.1f} ± {estimate.margin or 0:.1f}"
