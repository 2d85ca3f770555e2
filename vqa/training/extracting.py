"""Filling the cache for a training command, so that its jobs need no network."""

import logging
from pathlib import Path

from vqa.building import validated
from vqa.data.dataset import scoring_of
from vqa.datamodules.base import BaseDataModule
from vqa.errors import VQAError
from vqa.features.extraction import verify_grids
from vqa.models import construction
from vqa.models.optimization import TrainingConfig
from vqa.training.fitting import open_model
from vqa.training.progress import say_needs
from vqa.training.settings import TrainSettings
from vqa.training.trainer import make_trainer

log = logging.getLogger(__name__)


def fill_cache(settings: TrainSettings, folder: Path, splits: list[str], verify: bool, repair: bool) -> None:
    """Without `splits`, it takes those that training needs and any other whose files are there."""
    training = validated(TrainingConfig, settings.training)
    trainer = make_trainer(settings.trainer, folder)
    data, draft = open_model(settings, trainer)
    splits = splits or _splits_at_hand(data)
    if data.networks.backbone and (verify or repair):
        damaged = verify_grids(data.networks.backbone, data.cache_dir, repair)
        log.info(f"Damaged shards removed: {damaged}." if damaged else "Every shard is as it was written.")
    say_needs(trainer, data, splits)
    data.prepare_splits(splits)
    if "train" in splits:
        construction.build_for(type(draft), settings.parts, training, data)  # caches what it starts from
    scoring_of(data.dataset).scorers_for([])  # fetches what they need, such as WordNet
    cached = ["the questions", *filter(None, (item.cached() for item in data.inputs.values()))]
    log.info("Cached in %s, for %s: %s", data.cache_dir, ", ".join(splits), "; ".join(cached))


def _splits_at_hand(data: BaseDataModule) -> list[str]:
    splits = [split for split in data.dataset.splits if split in ("train", "val")]
    for split in [split for split in data.dataset.splits if split not in splits]:
        try:
            data.dataset.require([split], data.needs_pictures, download=False)
            splits.append(split)
        except VQAError:
            log.warning("Leaving out the %s split. To see what it lacks, pass splits=%s.", split, split)
    return splits
