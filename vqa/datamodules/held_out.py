"""The rule for what is held out: no image that a model was trained on passes for a new one.

Where the product drew a split, questions about such images leave it. Where the user or a benchmark's
authors drew it, they stay and are marked, so that the scores on new images can stand beside the total.

A checkpoint records one set of digests. Each training image adds that of its content, or of its name if it
has no file. A user's own data adds two more kinds: each name's, inverted, by which an image is known once its
file is gone; and each question's, XORed with its image's.
"""

import base64
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqa.batching.parsed import ParsedSplit, SplitCache, parse
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import ModelConfig
from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.data.image_lookup import ImageLookup
from vqa.data.opening import open_dataset
from vqa.digests import digest_bytes
from vqa.errors import VQAError

IMAGE_ID = np.dtype(">u8")  # the first 8 bytes of a digest
EDITED_SHARE = 0.01  # of a table's training answers may have been corrected, with its split unchanged
UNKNOWN_IMAGES = (
    "The checkpoint is from a release that kept no record of its pictures, and its table has changed. "
    "If rows were added or removed, the %s split may hold pictures that it was trained on."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overlap:
    """How a held-out split stands to training."""

    kept: np.ndarray  # [questions as read] bool
    is_trained: np.ndarray  # [kept questions] bool: the model was trained on the image
    is_shared: np.ndarray  # [kept questions] bool: a new question about an image of the training split

    @property
    def left_out(self) -> int:
        return int((~self.kept).sum())


class HeldOut:
    """The images that one model was trained on, and each prepared split's overlap with them."""

    def __init__(self, cache_dir: Path, reads_images: bool, paths: Mapping[str, Any]) -> None:
        """`paths` are the data settings that say where the files are now."""
        self.paths = paths
        self.cache_dir = cache_dir
        self.reads_images = reads_images
        self.trained = np.empty(0, IMAGE_ID)
        self.is_complete = True  # False if some of training's images are unknown
        self.overlaps: dict[str, Overlap] = {}

    def inherit(self, config: ModelConfig) -> None:
        """Adds the images behind a checkpoint that is scored, resumed or started from."""
        found = _decode(config.trained_images) if config.trained_images is not None else self._recover(config)
        if found is None:
            self.is_complete = False
        else:
            self.trained = np.union1d(self.trained, found)

    def add(self, lookup: ImageLookup, images: Sequence[str]) -> bool:
        """Counts these images as trained on, and says whether any was not yet."""
        known = len(self.trained)
        self.trained = np.union1d(self.trained, self.image_ids(lookup, images))
        return len(self.trained) > known

    def covers(self, config: ModelConfig) -> bool:
        """False if the model has since been trained on further data."""
        return bool(np.isin(_decode(config.trained_images or ""), self.trained).all())

    def record_in(self, config: ModelConfig) -> None:
        known = np.union1d(self.trained, _decode(config.trained_images or ""))
        config.trained_images = base64.urlsafe_b64encode(known.astype(IMAGE_ID).tobytes()).decode()

    def splits(
        self, caches: Mapping[str, SplitCache], lookup: ImageLookup, trains: bool
    ) -> dict[str, ParsedSplit]:
        """The splits to use. If the model `trains`, the training split's images count from now on."""
        splits = {name: cache.parsed for name, cache in caches.items()}
        all_ids = self.image_ids(lookup, [image for split in splits.values() for image in split.images])
        ends = np.cumsum([len(split.images) for split in splits.values()])
        ids = dict(zip(splits, np.split(all_ids, ends[:-1]), strict=True))
        in_training = ids.pop("train", np.empty(0, IMAGE_ID))
        if trains and "train" in splits:
            recorded = _recorded(caches["train"].dataset, splits["train"], in_training)
            self.trained = np.union1d(self.trained, recorded)
        self.overlaps = {}
        for name, image_ids in ids.items():
            cache = caches[name]
            split = splits[name]
            names = _text_ids(split.images)
            other_ids = np.where(image_ids == names, ~names, names)  # if its file has come or gone since
            is_trained = (np.isin(image_ids, self.trained) | np.isin(other_ids, self.trained))[split.image]
            is_shared = np.isin(image_ids, in_training)[split.image]
            if is_shared.any():
                is_shared &= ~np.isin(_question_ids(split, image_ids), self.trained)
            is_divided = (is_trained.any() or not self.is_complete) and cache.dataset.is_divided(name)
            if is_divided and not self.is_complete and not cache.dataset.is_public:
                log.warning(UNKNOWN_IMAGES, name)
            kept = ~is_trained if is_divided else np.ones_like(is_trained)
            self.overlaps[name] = Overlap(kept, is_trained[kept], is_shared[kept])
            if kept.all():
                continue
            if kept.any():
                splits[name] = parse(self.examples(cache), cache.key, cache.reading)
                continue
            problem = f"The model was trained on every picture of the {name} split"
            if not (trains and name == "val"):
                raise VQAError(f"{problem}, so none is held out. Give new pictures with data.{name}=FILE.")
            log.warning("%s, so this run has no validation. data.val=FILE gives it new pictures.", problem)
            del splits[name]
        return splits

    def examples(self, cache: SplitCache) -> list[Example]:
        examples = cache.examples()
        if (overlap := self.overlaps.get(cache.split)) is None or not overlap.left_out:
            return examples
        return [examples[row] for row in np.flatnonzero(overlap.kept)]

    def image_ids(self, lookup: ImageLookup, images: Sequence[str]) -> np.ndarray:
        """By content. The name stands in for an absent file, and for a benchmark's if no image is read."""
        if lookup.dataset.is_public and not self.reads_images:
            return _text_ids(images)
        found = zip(images, lookup.digests(images), strict=True)
        return _ids(digest if isinstance(digest, str) else _text_digest(image) for image, digest in found)

    def _recover(self, config: ModelConfig) -> np.ndarray | None:
        """Formats 1 and 2 record no images, so they are read from the training split, if it is unchanged."""
        if config.data is None:
            return np.empty(0, IMAGE_ID)
        then, rule = Counter(config.vocabulary.seen), config.vocabulary.scoring
        moved = {key: path for key, path in self.paths.items() if config.data.get(key) is not None}
        for settings in (config.data, config.data | moved):
            try:
                dataset = open_dataset(settings, Path(config.data_dir or "data"), False, self.cache_dir)
                train = SplitCache(dataset, settings, "train", self.cache_dir, rule).parsed
            except (VQAError, OSError):
                continue
            now = Counter(Vocabulary.of(train, None, rule).seen)
            if then.total() == now.total() and (then - now).total() <= EDITED_SHARE * then.total():
                image_ids = self.image_ids(ImageLookup(dataset, self.cache_dir), train.images)
                return _recorded(dataset, train, image_ids)
        return None


def _recorded(dataset: Dataset, train: ParsedSplit, image_ids: np.ndarray) -> np.ndarray:
    if dataset.is_public:  # its splits never change, and VQA's questions would add megabytes
        return image_ids
    return np.concatenate([image_ids, ~_text_ids(train.images), _question_ids(train, image_ids)])


def _question_ids(split: ParsedSplit, image_ids: np.ndarray) -> np.ndarray:
    return image_ids[split.image] ^ _text_ids(text.casefold() for text in split.texts)


def _text_ids(texts: Iterable[str]) -> np.ndarray:
    return _ids(map(_text_digest, texts))


def _text_digest(text: str) -> str:
    return digest_bytes(text.encode(errors="replace"))


def _ids(digests: Iterable[str]) -> np.ndarray:
    return np.array([int(digest[:16], 16) for digest in digests], np.uint64)


def _decode(text: str) -> np.ndarray:
    return np.frombuffer(base64.urlsafe_b64decode(text), IMAGE_ID)
