"""`vqa-extract`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig

from vqa.cli.entry import run_folder, run_hydra, settings_from
from vqa.cli.errors import friendly_errors
from vqa.cli.train import train_settings
from vqa.data.dataset import Dataset
from vqa.errors import VQAError
from vqa.training.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass
class Options:
    splits: Any  # a name, a list of names, or None
    verify: bool
    repair: bool


@friendly_errors
def main() -> None:
    run_hydra(extract, "extract")


def extract(cfg: DictConfig) -> None:
    options = settings_from(cfg, Options)
    _fill_cache(train_settings(cfg), options, run_folder())


def _fill_cache(settings: TrainSettings, options: Options, folder: Path) -> None:
    from vqa.data.opening import open_dataset, with_absolute_paths
    from vqa.features.backbone import Backbone
    from vqa.features.cache.store import in_units
    from vqa.features.extraction import verify_grids
    from vqa.features.text_model import TextModel
    from vqa.metrics import wordnet
    from vqa.training.compatibility import trial_model
    from vqa.training.fitting import set_up
    from vqa.training.preparation import prepare
    from vqa.training.trainer import make_trainer

    trainer = make_trainer(settings.trainer, folder)
    model = trial_model(settings, trainer)
    backbone = Backbone(**settings.backbone) if model.needs_image else None
    data = with_absolute_paths(settings.data)
    dataset = open_dataset(data, settings.data_dir)
    if options.splits:
        splits = list(options.splits) if isinstance(options.splits, ListConfig) else [options.splits]
    else:
        splits = _splits_at_hand(dataset, backbone is not None and backbone.needs_images, settings.download)

    if backbone and (options.verify or options.repair):
        damaged = verify_grids(backbone, settings.cache_dir, options.repair)
        log.info(f"Damaged shards removed: {damaged}." if damaged else "Every shard is as it was written.")
    prepared = prepare(dataset, data, splits, backbone, settings, trainer)
    if (model.needs_word_states or model.needs_answer_vectors) and "train" in splits:
        # Setting up a run caches what the text model makes of the answers; a data module, of every split.
        run = set_up(settings, folder)
        text = run.model.blueprint.text_model
        assert text is not None
        prepared.datamodule(run.model, TextModel(text["name"], text["digest"]), run.data.loading, "val")
    if dataset.scoring == "wups":
        wordnet.available()  # fetches it

    log.info("Cached in %s: the questions of %s", settings.cache_dir, ", ".join(splits))
    if grids := prepared.grids:
        shape = f"{grids.regions} regions x {grids.channels} channels"
        log.info("and the features of %s images (%s, %s)", f"{len(grids):,}", shape, in_units(grids.nbytes))


def _splits_at_hand(dataset: Dataset, images: bool, download: bool) -> list[str]:
    """Those that training needs, and the others if their files are there: few people hold them all."""
    splits = [split for split in dataset.splits if split in ("train", "val")]
    dataset.require(splits, images, download)
    for split in [split for split in dataset.splits if split not in splits]:
        try:
            dataset.require([split], images, download=False)
            splits.append(split)
        except VQAError:
            log.warning("Leaving out the %s split. To see what it lacks, pass splits=%s.", split, split)
    return splits
