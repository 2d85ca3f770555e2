"""Scoring a trained network under several answering settings, with one forward pass for all of them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import platformdirs
import torch
from vqa.models.network import Network
from vqa.training.preparation import prepare

from vqa.data.opening import open_dataset
from vqa.datamodules import Loading
from vqa.features.backbone import Backbone
from vqa.features.text_model import TextModel
from vqa.reporting.sweep.intervals import Estimate
from vqa.training.settings import Common
from vqa.training.trainer import make_trainer

Setting = Mapping[str, float]  # such as {"memory.weight": 0.0}


def checkpoints(sweep: Path, **choices: str) -> Iterator[Path]:
    """The best checkpoints of a sweep's finished runs with these group choices."""
    for path in sorted(sweep.glob("*/run.json")):
        record = json.loads(path.read_bytes())
        if record["status"] == "finished" and choices.items() <= record["choices"].items():
            yield path.parent / "checkpoints" / "best.ckpt"


@torch.no_grad()
def rescore(model: Network, split: str, settings: list[Setting]) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Whether each answer is right, [settings, questions]; then each question's true answer and picture."""
    blueprint = model.blueprint
    assert blueprint.data and blueprint.data_dir and blueprint.backbone and blueprint.text_model
    cache_dir = Path(os.environ.get("VQA_CACHE_DIR") or platformdirs.user_cache_dir("vqa"))
    hardware = {"accelerator": "auto", "devices": 1, "num_nodes": 1, "strategy": "auto", "precision": "32"}
    common = Common(cache_dir, hardware | {"enable_progress_bar": False}, 100, 0, False, False, False)
    dataset, backbone = (
        open_dataset(blueprint.data, Path(blueprint.data_dir)),
        Backbone.from_description(blueprint.backbone),
    )
    prepared = prepare(
        dataset, blueprint.data, [split], backbone, common, make_trainer(common.trainer, cache_dir)
    )
    text_model = TextModel(blueprint.text_model["name"], blueprint.text_model["digest"])
    parsed = prepared.parsed[split]
    right = np.zeros((len(settings), len(parsed)))
    for batch in prepared.datamodule(model, text_model, Loading(), split).in_order(split):
        output = model(batch)
        for row, setting in zip(right, settings, strict=True):
            for key, value in setting.items():
                owner, _, name = key.rpartition(".")
                setattr(model.get_submodule(owner), name, value)
            if "taught_bonus" in setting:  # the one setting that acts before the scores
                output.logits = model.classify(
                    batch, output.features, output.regions, output.attended.regions
                )
            row[batch.share.rows] = model.decide(batch, output).answers.argmax(-1) == batch.labels
    return right * 100, [parsed.answers[label] for label in parsed.label], parsed.image


def show(estimate: Estimate, signed: bool = False) -> str:
    return f"{estimate.value:{'+' * signed}.1f} ± {estimate.margin or 0:.1f}"
