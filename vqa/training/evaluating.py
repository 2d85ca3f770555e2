"""Scoring a checkpoint on a split, with a gallery of its answers."""

import inspect
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Trainer

from vqa.building import find_class
from vqa.data.dataset import Dataset
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.evaluation.outputs import read_rows
from vqa.models.base import Model
from vqa.result import Result
from vqa.sharing.privacy import WITHHELD
from vqa.training.calibrating import Calibrator, refuse_other_training_split
from vqa.training.lightning_fixes import endings_of_ranks
from vqa.training.progress import say_needs
from vqa.training.settings import EvaluateSettings
from vqa.training.shuffling import other_pictures, report_picture_effect
from vqa.training.trainer import extract_as, make_trainer

log = logging.getLogger(__name__)


@endings_of_ranks()
def evaluate(settings: EvaluateSettings, folder: Path, accept: Callable[[], None] = lambda: None) -> None:
    """`accept` is called once nothing is left to refuse, before anything in `folder` changes."""
    assert settings.checkpoint is not None
    calibrated = folder / "calibrated.ckpt"
    callbacks = [Calibrator(calibrated)] if settings.calibrate else []
    trainer = make_trainer(settings.trainer | {"limit_val_batches": 1.0}, folder, callbacks)
    load = partial(
        Model.load_from_checkpoint, trust=settings.trust, backbone_weights=settings.backbone_weights
    )
    model = load(settings.checkpoint)
    model.assessor.check_risk(settings.risk)
    data = _datamodule(model, settings)
    extract_as(trainer, data)
    data.open_trained(
        model,
        backbone_weights=settings.backbone_weights,
        text_weights=settings.text_model,
        fusion_weights=settings.fusion_model,
    )
    splits = ["train", "val"] if settings.calibrate else [settings.split]
    say_needs(trainer, data, splits)
    data.prepare_splits(splits)
    if settings.calibrate:
        refuse_other_training_split(model, data)
    data.networks.unload()
    data.serve(model)
    data.validation_split = settings.split
    data.output_dir = folder
    data.risk = settings.risk
    if settings.pictures == "shuffled" and not data.splits[settings.split].answers:
        raise VQAError(
            f"pictures=shuffled compares scores, and split={settings.split} has no answers. Try split=val."
        )
    accept()
    if settings.pictures == "shuffled":
        _score_own_and_shuffled(trainer, model, data, folder)
    else:
        trainer.validate(model, data, verbose=False)
    if trainer.is_global_zero:
        log.info("Scores and predictions: %s", folder)
        if settings.calibrate:
            log.info("Checkpoint: %s", calibrated)
            model = load(calibrated)  # a spawned rank fitted it
        if settings.gallery and settings.pictures == "own":
            _write_gallery(folder, model, data, settings.gallery)
    data.close()


def _score_own_and_shuffled(trainer: Trainer, model: Model, data: BaseDataModule, folder: Path) -> None:
    """`folder` gets the shuffled scores, and its `own_pictures/` the usual ones."""
    split = data.validation_split
    others = other_pictures(data.splits[split].images, data.skipped)
    own = folder / "own_pictures"
    data.output_dir = own
    trainer.validate(model, data, verbose=False)

    log.info("\nWith shuffled pictures:")
    data.shown_instead = others
    data.prepare_splits([split])
    data.networks.unload()
    data.serve(model)
    data.output_dir = folder
    trainer.validate(model, data, verbose=False)
    if trainer.is_global_zero:
        report_picture_effect(own, folder)


def _datamodule(model: Model, settings: EvaluateSettings) -> BaseDataModule:
    """On the checkpoint's data set, unless the command names another."""
    is_named = "_target_" in settings.data
    trust = is_named or settings.trust
    dataset = settings.data if is_named else _changed(model.config.data or {}, settings.data, trust)
    trained_on = Path(model.config.data_dir or "data")
    data_dir = settings.data_dir or (trained_on if trained_on.is_dir() else Path("data"))
    keys = settings.datamodule_keys()
    keys["grids_on_device"] = bool(settings.grids_on_device)  # one pass gains nothing from keeping them
    return BaseDataModule(data_dir, dataset=dataset, trust=trust, **keys)


def _changed(stored: dict[str, Any], changes: dict[str, Any], trust: bool) -> dict[str, Any]:
    """The checkpoint's data settings with the command line's `data.KEY=VALUE` over them."""
    cls = find_class("data set", stored, Dataset, trust)  # type: ignore[type-abstract]
    merged = stored | {key: None for key in getattr(cls, "path_keys", ()) if stored.get(key) == WITHHELD}
    for key, value in changes.items():
        if key not in (*stored, *inspect.signature(cls).parameters, "metric"):
            raise VQAError(f"The checkpoint's data set has no key data.{key}.")
        is_nested = isinstance(value, dict) and isinstance(stored.get(key), dict)
        merged[key] = stored[key] | value if is_nested else value
    if key := next((key for key, value in merged.items() if WITHHELD in str(value)), ""):
        raise VQAError(
            f"The saved folder withholds the values of data.{key}. Give them again, or replace all of its "
            "data settings with data=NAME."
        )
    return merged


def _write_gallery(folder: Path, model: Model, data: BaseDataModule, count: int) -> None:
    from vqa.reporting.gallery import choose, write_gallery
    from vqa.reporting.subject import Subject

    split = data.validation_split
    rows = read_rows(folder)
    chosen = np.intersect1d(choose(rows, count), np.flatnonzero(data.collators[split].is_answerable))
    batch_size = data.loader_config.batch_size

    def explained() -> Iterator[tuple[int, Result]]:
        for start in range(0, len(chosen), batch_size):
            part = chosen[start : start + batch_size].astype(int)
            batch = data.batch(split, part, model.device)
            results = model.explain(batch, use_choices=data.dataset.task == "multiple_choice")
            yield from zip(part.tolist(), results, strict=True)

    subject = Subject.of_model(model.config, data.settings, split, data.risk)
    path = folder / "gallery.html"
    write_gallery(path, subject, rows, explained(), data.dataset.image_path, data.networks.reading)
    log.info("Gallery: %s", path)
