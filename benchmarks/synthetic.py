"""Made-up questions and grids with a real data set's shape. Speed does not depend on their values."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.digests import digest_file
from vqa.features.backbone import Backbone
from vqa.features.cache.shards import write_shard
from vqa.features.cache.store import SHARD_IMAGES, Store

BYTES_PER_QUESTION = 900  # of VQA v2's question and annotation files, which every start digests


@dataclass(frozen=True)
class Shape:
    train: int  # questions
    val: int
    questions_per_image: float
    mean_words: float
    most_words: int
    words: int
    answers: int
    human_answers: int

    def images(self, split: str) -> int:
        return max(1, round(getattr(self, split) / self.questions_per_image))

    def scaled(self, factor: float) -> "Shape":
        return replace(self, train=round(self.train * factor), val=round(self.val * factor))


DAQUAR = Shape(5_500, 600, 7.7, mean_words=9, most_words=28, words=850, answers=430, human_answers=1)
VQA = Shape(248_349, 121_512, 3, mean_words=6.2, most_words=23, words=13_000, answers=3_000, human_answers=10)
VQA2 = replace(VQA, train=443_757, val=214_354, questions_per_image=5.34)


class Synthetic(Dataset):
    """Takes the place of a real data set's class, whose recipe then applies and whose keys it ignores."""

    def __init__(self, data_dir: Path, **_keys: object) -> None:
        self.folder = data_dir
        self.shape = Shape(**json.loads((data_dir / "shape.json").read_text(encoding="utf-8")))
        self.scoring = "vqa" if self.shape.human_answers > 1 else "exact"

    @classmethod
    def write(cls, folder: Path, shape: Shape) -> "Synthetic":
        """A file for each image, to be found and digested but never decoded."""
        (folder / "images").mkdir(parents=True)
        (folder / "shape.json").write_text(json.dumps(asdict(shape)), encoding="utf-8")
        dataset = cls(folder)
        for split in dataset.splits:
            with (folder / f"{split}.bin").open("wb") as file:
                file.truncate(getattr(shape, split) * BYTES_PER_QUESTION)
        for image in dataset.images():
            dataset.image_path(image).write_bytes(image.encode())
        return dataset

    def remove_images(self) -> None:
        """Deleting 123,000 files one after another can take a minute."""
        paths, threads = list((self.folder / "images").iterdir()), 16
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda first: list(map(Path.unlink, paths[first::threads])), range(threads)))

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val")

    @property
    def is_public(self) -> bool:
        return True  # as the benchmarks are that it stands for

    def files(self, split: str) -> list[Path]:
        return [self.folder / "shape.json", self.folder / f"{split}.bin"]

    def images(self) -> list[str]:
        return [f"{split}{number}" for split in self.splits for number in range(self.shape.images(split))]

    def image_path(self, image: str) -> Path:
        return self.folder / f"images/{image}.jpg"

    def read(self, split: str) -> list[Example]:
        shape, count = self.shape, getattr(self.shape, split)
        random = np.random.default_rng(self.splits.index(split))
        lengths = (2 + random.gamma(4, (shape.mean_words - 2) / 4, count)).round().clip(max=shape.most_words)
        lengths[0] = shape.most_words
        ends = lengths.cumsum().astype(int).tolist()
        words = _names("w", shape.words)[random.integers(shape.words, size=ends[-1])].tolist()
        answers = _names("a", shape.answers)[
            random.integers(shape.answers, size=(count, shape.human_answers))
        ]
        answers[:, : shape.human_answers // 2] = answers[:, :1]  # a consensus
        images = shape.images(split)
        return [
            Example(i, f"{split}{i * images // count}", " ".join(words[start:end]), given[0], tuple(given))
            for i, (start, end, given) in enumerate(zip([0, *ends], ends, answers.tolist(), strict=False))
        ]


def _names(prefix: str, count: int) -> np.ndarray:
    return np.array([f"{prefix}{number}" for number in range(count)], dtype=object)


def plant_grids(backbone: Backbone, images: Iterable[Path], cache_dir: Path) -> None:
    """Fills the store as extraction would, but with random values and without running the network."""
    backbone.load_cached_description(cache_dir)
    backbone.cache_description(cache_dir)
    description, store = backbone.describe(), Store(cache_dir, backbone.identity()).refresh()
    keys = [key for key in dict.fromkeys(map(digest_file, images)) if key not in store]
    size = (16, np.prod(description["shape"]), description["channels"])
    samples = np.random.default_rng(0).standard_normal(size, np.float32).astype(np.float16)

    def write(start: int) -> None:
        part = keys[start : start + SHARD_IMAGES]
        grids = [samples[i % len(samples)] for i in range(len(part))]
        write_shard(store.folder, store.made_by, part, grids, description["shape"])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(0, len(keys), SHARD_IMAGES)))
