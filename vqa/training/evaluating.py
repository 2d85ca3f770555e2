"""Scoring a checkpoint on a split, with a gallery of its answers."""

import json
import logging
from pathlib import Path

import numpy as np

from vqa.checkpoint import load_model
from vqa.data.opening import open_dataset
from vqa.datamodules import Loading, VQADataModule
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.images import open_image
from vqa.features.text_model import TextModel
from vqa.models.base import Model
from vqa.models.results import explain
from vqa.training.preparation import prepare
from vqa.training.scoring import Scorer
from vqa.training.settings import EvaluateSettings
from vqa.training.trainer import make_trainer, refusals_of_ranks

log = logging.getLogger(__name__)


@refusals_of_ranks()
def evaluate(settings: EvaluateSettings, folder: Path) -> None:
    assert settings.checkpoint is not None
    trainer = make_trainer(settings.trainer | {"limit_val_batches": 1.0}, folder, [Scorer(folder)])
    model = load_model(settings.checkpoint.expanduser(), settings.trust)
    blueprint, told = model.blueprint, "_target_" in settings.data
    data = settings.data if told else _changed(blueprint.data or {}, settings.data)
    trained_on = Path(blueprint.data_dir or "data")
    data_dir = settings.data_dir or (trained_on if trained_on.is_dir() else Path("data"))
    dataset = open_dataset(data, data_dir, trust=told or settings.trust)

    backbone = (
        Backbone.from_description(blueprint.backbone, settings.backbone_weights)
        if blueprint.backbone
        else None
    )
    text = blueprint.text_model
    text_model = TextModel(settings.text_model or text["name"], text["digest"]) if text else None
    prepared = prepare(dataset, data, [settings.split], backbone, settings, trainer)
    loading = Loading(
        settings.batch_size, workers=settings.workers, grids_on_device=bool(settings.grids_on_device)
    )
    datamodule = prepared.datamodule(model, text_model, loading, scored=settings.split)
    trainer.validate(model, datamodule=datamodule, verbose=False)
    if trainer.is_global_zero:
        log.info("Scores and predictions: %s", folder)
        if settings.gallery:
            _write_gallery(
                folder, model.eval(), datamodule, settings.gallery, f"{data.get('name')}, {settings.split}"
            )


def _changed(stored: dict, changes: dict, prefix: str = "data") -> dict:
    """The checkpoint's data settings with the command line's `data.KEY=VALUE` over them."""
    merged = dict(stored)
    for key, value in changes.items():
        if key not in stored:
            raise VQAError(f"The checkpoint's data set has no key {prefix}.{key}.")
        nested = isinstance(value, dict) and isinstance(stored[key], dict)
        merged[key] = _changed(stored[key], value, f"{prefix}.{key}") if nested else value
    return merged


def _write_gallery(folder: Path, model: Model, data: VQADataModule, count: int, title: str) -> None:
    from vqa.reporting.gallery import choose, write_gallery

    with (folder / "predictions.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    chosen = np.intersect1d(choose(rows, count), data.collators[data.scored].answerable()).astype(int)
    shown = []
    for start in range(0, len(chosen), data.loading.batch_size):
        part = chosen[start : start + data.loading.batch_size]
        results = explain(
            model, data.batch(data.scored, part), use_choices=data.dataset.task == "multiple_choice"
        )
        for position, result in zip(part, results, strict=True):
            try:
                picture = open_image(data.dataset.image_path(rows[position]["image"]))
            except VQAError:  # blind models and imported features need no pictures
                picture = None
            shown.append((rows[position], picture, result))
    write_gallery(folder / "gallery.html", rows, shown, title)
    log.info("Gallery: %s", folder / "gallery.html")
