"""The frozen networks of one model, opened by name for training or by description for a checkpoint."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from vqa.features.backbone import Backbone
from vqa.features.captions import TextTower
from vqa.features.fusion import FusionFiles, FusionModel
from vqa.features.images import Reading
from vqa.features.importing.imported import import_features
from vqa.features.pretrained import PretrainedBackbone, relocated
from vqa.features.survey import fitted_reading
from vqa.features.text_model import TextModel
from vqa.features.vlm import VLMBackbone
from vqa.text import READING

Description = dict[str, Any]

REMEMBERED_TEXTS = 10_000  # whose embeddings stay in memory, where there is no cache

_BACKBONE_CLASSES: dict[Any, type[Backbone]] = {cls.library: cls for cls in (PretrainedBackbone, VLMBackbone)}


class Stored(Protocol):
    """The part of a checkpoint's `ModelConfig` that describes its networks."""

    backbone: Description | None
    text_model: Description | None
    fusion_model: Description | None
    reading: Description


class FrozenNetworks:
    """Each is None if the model needs none, and loads on first use. Only `cache_dir` is written to."""

    def __init__(
        self,
        backbone: Backbone | None,
        text: Description | None,
        cache_dir: Path | None = None,
        reading: Description | None = None,
        fusion: Description | None = None,
    ) -> None:
        self.backbone = backbone
        self.text_description = text
        self.fusion_description = fusion
        self.cache_dir = cache_dir
        self.reading = Reading(**reading or {})  # how the model opens images
        self._has_reading = reading is not None
        self.device = torch.device("cpu")  # where they run; set it before their first use
        self.text_reading = READING  # the model's, of `tokenize`; set it before their first use
        self._vectors: dict[type, dict[str, np.ndarray]] = {}

    @classmethod
    def named(
        cls,
        backbone_keys: Mapping[str, Any] | None,
        text_model: str | None,
        cache_dir: Path,
        resumed: Stored | None = None,
        fusion_model: str | None = None,
    ) -> "FrozenNetworks":
        """A `resumed` run gets the networks that it stored, wherever the names still stand for them."""
        kind = _BACKBONE_CLASSES.get((backbone_keys or {}).get("name"), Backbone)
        backbone = kind(**backbone_keys) if backbone_keys else None
        if backbone and backbone.needs_images:
            if resumed and resumed.backbone and "library" in resumed.backbone:  # imported features have none
                backbone = backbone.resumed(resumed.backbone, cache_dir)
            backbone.load_cached_description(cache_dir)
        elif backbone:
            import_features(backbone, cache_dir)  # only reading them tells their width
        text = resumed.text_model if resumed and text_model else None
        if text_model and not (text and text["name"] == text_model and text.get("commit")):
            text = TextModel(text_model).describe(cache_dir)
        fusion = None
        if fusion_model and backbone and backbone.needs_images:  # imported features come without images
            fusion = FusionFiles.named(fusion_model, cache_dir, resumed.fusion_model if resumed else None)
        return cls(backbone, text, cache_dir, resumed.reading if resumed else None, fusion)

    @classmethod
    def described(
        cls,
        stored: Stored,
        backbone_weights: str | PathLike[str] | None = None,
        text_weights: str | PathLike[str] | None = None,
        fusion_weights: str | PathLike[str] | None = None,
        cache_dir: Path | None = None,
    ) -> "FrozenNetworks":
        """The networks that a checkpoint describes. The weights' paths say where they are now."""
        text = stored.text_model
        if text and text_weights:
            text = text | {"name": str(text_weights), "commit": None}
        weights = str(backbone_weights) if backbone_weights else None
        kind = _BACKBONE_CLASSES.get((stored.backbone or {}).get("library"), Backbone)
        backbone = kind.from_description(stored.backbone, weights) if stored.backbone else None
        return cls(backbone, text, cache_dir, stored.reading, relocated(stored.fusion_model, fusion_weights))

    def fit_reading(self, paths: Sequence[Path], digests: Sequence[str | OSError], cache_dir: Path) -> None:
        """Takes the grey levels from these images, unless a checkpoint or an earlier call has set them."""
        if not self._has_reading:
            self.reading = fitted_reading(paths, digests, cache_dir)
            self._has_reading = True

    @cached_property
    def text_model(self) -> TextModel:
        assert self.text_description is not None
        model = TextModel.from_description(self.text_description)
        model.device = self.device
        model.reading = self.text_reading
        return model

    @cached_property
    def text_tower(self) -> TextTower:
        assert self.backbone is not None
        return TextTower(self.backbone.describe(), self.device)

    @cached_property
    def fusion_model(self) -> FusionModel:
        assert self.fusion_description is not None
        return FusionModel(self.fusion_description, self.device)

    @property
    def precision(self) -> str:
        """The backbone's arithmetic, which the fusion network takes too."""
        assert self.backbone is not None
        return str(self.backbone.describe()["precision"])

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width] from the sentence encoder."""
        return self._embed(self.text_model, texts)

    def embed_captions(self, answers: Sequence[str]) -> np.ndarray:
        """[answers, channels] from the backbone's text tower."""
        return self._embed(self.text_tower, answers)

    def embed_first_pieces(self, answers: Sequence[str]) -> np.ndarray:
        """[answers, width + 1] from the fusion network's output layer."""
        return self._embed(self.fusion_model, answers)

    def unload(self) -> None:
        """Frees the weights. Training reads only what they have put in the cache."""
        self.backbone = copy.copy(self.backbone)  # a copy leaves the loaded network behind
        for name in ("text_model", "text_tower", "fusion_model"):
            vars(self).pop(name, None)

    def _embed(self, network: TextModel | TextTower | FusionModel, texts: Sequence[str]) -> np.ndarray:
        if self.cache_dir is not None:
            return network.cached_vectors(texts, self.cache_dir)
        known = self._vectors.setdefault(type(network), {})  # a word's caption costs a third of an image
        if len(known) > REMEMBERED_TEXTS:
            known.clear()
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, network.vectors(new), strict=True))
        return np.stack([known[text] for text in texts])
