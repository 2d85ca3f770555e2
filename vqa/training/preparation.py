"""Everything a model needs of a data set, from the cache or put into it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Trainer

from vqa.batching.collation import Collator, FrozenText
from vqa.batching.parsed import ParsedSplit, SplitCache
from vqa.data.dataset import Dataset
from vqa.datamodules import Loading, VQADataModule
from vqa.features.backbone import Backbone
from vqa.features.cache.grids import Grids
from vqa.features.captions import TextTower
from vqa.features.extraction import prepare_grids
from vqa.features.text_model import TextModel
from vqa.models.base import Model
from vqa.models.recall import Recall
from vqa.training.settings import Common
from vqa.training.trainer import launched_per_rank

SAMPLED_PICTURES = 200  # enough for the mean of the regions


@dataclass
class Prepared:
    dataset: Dataset
    caches: dict[str, SplitCache]
    parsed: dict[str, ParsedSplit]
    grids: Grids | None
    settings: Common

    def datamodule(
        self,
        model: Model,
        text_model: TextModel | None,
        loading: Loading,
        scored: str,
        soft_targets: bool = False,
    ) -> VQADataModule:
        collators, cache_dir = {}, self.settings.cache_dir
        for name, split in self.parsed.items():
            text = FrozenText()
            if text_model and model.needs_word_states:
                text.word_states = text_model.cached_word_states(split.texts, cache_dir)
            if text_model and model.needs_answer_vectors and split.candidates:
                text.candidate_vectors = text_model.cached_vectors(split.candidates, cache_dir)
            collators[name] = Collator(
                split, model.vocabulary, self.grids, text, soft_targets and name == "train"
            )
        return VQADataModule(self.dataset, self.caches, collators, self.grids, loading, scored)

    def start_recall(self, model: Recall, text_model: TextModel) -> None:
        answers, cache_dir = model.vocabulary.answers[: model.vocabulary.classes], self.settings.cache_dir
        captions = regions = None
        if model.needs_captions and model.blueprint.backbone:
            captions = torch.from_numpy(
                TextTower(model.blueprint.backbone).cached_vectors(answers, cache_dir)
            )
        if self.grids is not None:
            training = set(self.parsed["train"].images)
            rows = [row for row, image in enumerate(self.grids.images) if image in training]
            sample = self.grids.read(rows[:: -(-len(rows) // SAMPLED_PICTURES)])
            regions = sample.values.flatten(0, 1) if sample.mask is None else sample.values[sample.mask]
        model.start(torch.from_numpy(text_model.cached_vectors(answers, cache_dir)), captions, regions)


def prepare(
    dataset: Dataset,
    data: Mapping[str, Any],
    splits: Sequence[str],
    backbone: Backbone | None,
    settings: Common,
    trainer: Trainer,
) -> Prepared:
    """Parses the splits and, given a backbone, extracts the grids that are missing."""
    dataset.require(splits, images=backbone is not None and backbone.needs_images, download=settings.download)
    caches = {split: SplitCache(dataset, data, split, settings.cache_dir) for split in splits}
    parsed = {split: cache.parsed() for split, cache in caches.items()}
    grids = None
    if backbone is not None:
        images = dict.fromkeys(image for split in parsed.values() for image in split.images)
        grids = prepare_grids(
            backbone,
            {image: dataset.image_path(image) for image in images},
            settings.cache_dir,
            devices=1 if launched_per_rank() else trainer.device_ids,
            accelerator=trainer.strategy.root_device.type,
            skip_bad_images=settings.skip_bad_images,
        )
    return Prepared(dataset, caches, parsed, grids, settings)
