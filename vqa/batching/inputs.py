"""What a model can ask for besides a question's words. Each input caches, collates and describes itself.

Training, evaluation, extraction and `Answerer` only loop over the inputs that a model declares.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL.Image import Image, Resampling, fromarray
from torch import Tensor

from vqa.batching.parsed import NONE, ParsedSplit
from vqa.batching.picture import Picture, hash_to_id
from vqa.batching.ragged import Ragged
from vqa.batching.sampler import positions_in_groups
from vqa.data.dataset import Dataset
from vqa.data.image_lookup import ImageLookup
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.feeding import GridFeeder, StagedGrids
from vqa.features.cache.grids import GridBatch
from vqa.features.captions import has_text_tower
from vqa.features.extraction import prepare_grids, space_needed
from vqa.features.frozen import FrozenNetworks
from vqa.features.images import Reading
from vqa.features.precision import arithmetic
from vqa.features.survey import image_keys
from vqa.features.text_model import cached_file
from vqa.features.views import view_name
from vqa.files import in_units
from vqa.nn.parts import Regions
from vqa.progress import progress
from vqa.text import tokenize

SAMPLED_AT_ONCE = 16  # images


@dataclass
class InputData:
    """What inputs are prepared from."""

    dataset: Dataset
    lookup: ImageLookup
    splits: Mapping[str, ParsedSplit]
    cache_dir: Path
    skip_bad_images: bool = False
    accelerator: str = "auto"  # the device that frozen networks extract on
    devices: int | Sequence[int] = 1
    is_for_training: bool = False  # whether steps will be taken on the split `train`
    reading: Reading = field(default_factory=Reading)
    skipped: set[str] = field(default_factory=set)  # the images that an input could not read

    @cached_property
    def pictures(self) -> dict[str, Path]:
        images = dict.fromkeys(image for split in self.splits.values() for image in split.images)
        return {image: self.lookup.path(image) for image in images}

    @property
    def digests(self) -> list[str | OSError]:
        """Of each file in `pictures`, or why it has none."""
        return self.lookup.digests(self.pictures)

    def picture_rows(self, images: Sequence[str]) -> dict[str, np.ndarray]:
        """For each split, the position of each question's image in `images`, or NONE."""
        position = {image: row for row, image in enumerate(images)}
        return {
            name: np.array([position.get(image, NONE) for image in split.images])[split.image]
            for name, split in self.splits.items()
        }

    def open_image(self, path: Path) -> Image:
        return self.reading.open(path)

    def readable_images(self, task: str) -> Iterator[tuple[int, Image]]:
        """Each image of `pictures` that can be read, with its position."""
        for row, path in enumerate(progress(self.pictures.values(), task, "images")):
            try:
                yield row, self.open_image(path)
            except VQAError as error:
                if not self.skip_bad_images:
                    raise VQAError(f"{error} Mend it, or pass skip_bad_images=true.") from None


class Input:
    """Gives `batch.inputs[name]`: a tensor, or a dictionary or dataclass of tensors."""

    name: str
    network: Literal["backbone", "text_model", "fusion_model"] | None = None  # the pretrained one it reads
    needs_pictures = False  # whether it reads the image files
    groups_by_image = False  # whether a batch is cheaper when an image's questions come together

    def backbone_keys(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The keys of `backbone.*` that a new model opens, given those that were asked for."""
        return keys

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        """Called before `prepare` or `live`. `stored` is what `describe` gave for a trained model."""
        self.networks = networks
        if stored is not None and stored != self.describe():
            raise VQAError(
                f"The model was trained with the input {self.name} as {stored}, which is now "
                f"{self.describe()}. Restore that input's code, or train again."
            )

    def describe(self) -> dict[str, Any]:
        """Plain values that decide the input's meaning. The checkpoint keeps them."""
        return {}

    def cache_bytes(self, pictures: int, cache_dir: Path) -> int:
        """The disk space that `prepare` will take for this many images, if it is large."""
        return 0

    def prepare(self, data: InputData) -> None:
        """Computes what the cache lacks for these splits."""
        raise NotImplementedError

    def collate(self, split: str, rows: np.ndarray) -> Any:
        """The value for these questions of a prepared split, on the CPU. Loader threads call it."""
        raise NotImplementedError

    def collate_for_training(self, split: str, rows: np.ndarray, seed: int, epoch: int) -> Any:
        """`collate` for a training step. Any augmentation must follow from the arguments alone."""
        return self.collate(split, rows)

    def live(self, picture: Picture, questions: ParsedSplit) -> Any:
        """The value for new questions about one image, with no cache."""
        self.read(picture)
        return self.live_many([picture], questions)

    def read(self, picture: Picture) -> None:
        """Keeps in `picture.computed` all that `live_many` needs of the image. Loader threads call it."""

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Any:
        """`live` for the images of `questions.images`, once they are read. Built-in inputs have it."""
        raise NotImplementedError

    def place(self, device: torch.device, resident: bool | None) -> None:
        """Names the device that batches will go to, so that the input may keep its data there."""

    def deliver(self, collated: Any) -> Any:
        """Finishes a collated value in the main thread."""
        return collated

    def cached(self) -> str:
        """A few words on what `prepare` has left in the cache."""
        return self.name.replace("_", " ")

    def status(self) -> str | None:
        """A few words for the run's first line."""
        return None

    @property
    def streams(self) -> bool:
        """Whether `collate` reads so much that a GPU needs several loader threads."""
        return False

    def close(self) -> None:
        """Frees what `place` took."""


class PictureInput(Input):
    """An array of fixed shape for each image. A subclass sets `name` and implements `compute`.

    Its value in a batch is [questions, ...]. The arrays are cached on disk and read batch by batch.
    Whatever changes them belongs in `describe`, which also keys the cache.
    """

    needs_pictures = True

    def compute(self, picture: Image) -> np.ndarray:
        raise NotImplementedError

    def prepare(self, data: InputData) -> None:
        paths = list(data.pictures.values())
        images = [str(key) for key in image_keys(paths, data.digests, data.reading, data.cache_dir)]
        key = [type(self).__qualname__, self.describe(), images, data.skip_bad_images]
        self._file = cached_file(key, data.cache_dir, partial(self._write_table, data))
        self._rows = data.picture_rows(list(data.pictures))
        if data.skip_bad_images:
            is_readable = np.load(self._file, mmap_mode="r")["ok"]
            data.skipped.update(image for image, ok in zip(data.pictures, is_readable, strict=True) if not ok)

    def collate(self, split: str, rows: np.ndarray) -> Any:
        # The file is mapped anew for each batch, as a lasting map would keep every page that it has read.
        return torch.from_numpy(np.load(self._file, mmap_mode="r")["value"][self._rows[split][rows]])

    def read(self, picture: Picture) -> None:
        if self.name not in picture.computed:
            picture.computed[self.name] = np.asarray(self.compute(picture.image))

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Any:
        values = np.stack([picture.computed[self.name] for picture in pictures])
        return torch.from_numpy(values[questions.image])

    def _write_table(self, data: InputData, path: Path) -> None:
        """Writes a .npy file with a record for each image: whether it could be read, and its array."""
        table = None
        with path.open("wb") as file:
            for row, image in data.readable_images(f"Preparing {self.name}"):
                value = np.asarray(self.compute(image))
                if table is None:
                    record = np.dtype([("ok", bool), ("value", value.dtype, value.shape)])
                    table = np.lib.format.open_memmap(path, "w+", record, (len(data.pictures),))
                file.seek(table.offset + row * table.itemsize)  # a write through the map would stay in memory
                file.write(np.array((True, value), table.dtype).tobytes())
        if table is None:
            raise VQAError("No picture can be read: check that this is the right place for them.")


@dataclass
class Pixels:
    values: Tensor  # [images, 3, size, size] uint8 RGB, with each image of the batch once
    index: Tensor  # [questions]: each question's image in `values`


class PixelInput(PictureInput):
    """Each whole image as `Pixels`, decoded from its file for every batch. `size` None is the backbone's."""

    name = "pixels"
    groups_by_image = True
    streams = True

    def __init__(self, size: int | None = None) -> None:
        self.size = size or 0
        self.network = None if size else "backbone"

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        if self.network and networks.backbone:
            self.size = networks.backbone.describe().get("size", 0)
        if not self.size:
            raise VQAError("Imported features have no size in pixels. Give one, as in PixelInput(224).")
        super().open(networks, stored)

    def describe(self) -> dict[str, Any]:
        return {"size": self.size}

    def compute(self, picture: Image) -> np.ndarray:
        return np.array(picture.size)  # pixels are not cached: the table only records which files are sound

    def prepare(self, data: InputData) -> None:
        super().prepare(data)
        self._open_image = data.open_image
        self._paths = list(data.pictures.values())

    def collate(self, split: str, rows: np.ndarray) -> Pixels:
        distinct, index = np.unique(self._rows[split][rows], return_inverse=True)
        values = [self._resized(self._open_image(self._paths[row])) for row in distinct]
        return Pixels(torch.stack(values), torch.from_numpy(index))

    def read(self, picture: Picture) -> None:
        picture.computed[self.name] = self._resized(picture.image)

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Pixels:
        values = torch.stack([picture.computed[self.name] for picture in pictures])
        return Pixels(values, torch.from_numpy(questions.image))

    def _resized(self, image: Image) -> Tensor:
        resized = image.resize((self.size, self.size), Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


class PictureIdInput(PictureInput):
    """[questions]: a number that identifies an image by its pixels, or by its name if there are none."""

    name = "picture_ids"
    needs_pictures = False

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        has_pixels = networks.backbone is not None and networks.backbone.needs_images
        self.by = stored["by"] if stored else "pixels" if has_pixels else "name"

    def describe(self) -> dict[str, Any]:
        return {"by": self.by}

    def compute(self, picture: Image) -> np.ndarray:
        return np.array(Picture(picture).id)

    def read(self, picture: Picture) -> None:
        picture.computed[self.name] = np.array(picture.id)

    def prepare(self, data: InputData) -> None:
        if self.by == "pixels":
            super().prepare(data)
            self._ids = np.load(self._file)["value"]
        else:
            images = [image for split in data.splits.values() for image in split.images]
            self._ids = np.array([hash_to_id(image) for image in images])
            self._rows = data.picture_rows(images)

    def collate(self, split: str, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._ids[self._rows[split][rows]])


@dataclass
class TailInput:
    """The input of the blocks that `backbone.tune` trains. `Model.with_grids` replaces it by grids."""

    cached: Regions


class GridInput(Input):
    """The backbone's grids as `Regions`, with each image of the batch once. Frozen ones are float16."""

    name = "grids"
    network = "backbone"
    groups_by_image = True
    _feeder: GridFeeder | None = None

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        self.networks = networks
        self.needs_pictures = self._backbone.needs_images

    @property
    def _backbone(self) -> Backbone:
        assert self.networks.backbone is not None
        return self.networks.backbone

    def cache_bytes(self, pictures: int, cache_dir: Path) -> int:
        return space_needed(self._backbone, pictures, cache_dir)

    def prepare(self, data: InputData) -> None:
        self.close()
        is_augmented = data.is_for_training and self._backbone.views and "train" in data.splits
        augmented = data.splits["train"].images if is_augmented else []
        self.grids = prepare_grids(
            self._backbone,
            data.pictures,
            data.cache_dir,
            devices=data.devices,
            accelerator=data.accelerator,
            skip_bad_images=data.skip_bad_images,
            with_views=augmented,
            reading=data.reading,
            digests=data.digests if self.needs_pictures else None,
        )
        data.skipped.update(self.grids.skipped)
        self.rows = data.picture_rows(self.grids.images)
        self._view_rows = None  # [training images, 1 + views]
        if augmented:
            row = {name: row for row, name in enumerate(self.grids.images)}
            numbers = range(1 + self._backbone.views)
            self._view_rows = np.array([[row.get(view_name(i, n), NONE) for n in numbers] for i in augmented])
            self._training_images = data.splits["train"].image

    def sample(self, split: str, images: int) -> Tensor:
        """[regions, channels]: the untuned regions of about `images` images, spread evenly over a split."""
        rows = np.setdiff1d(self.rows[split], [NONE])
        grids = self.grids.read(rows[:: -(-len(rows) // images)].tolist())
        if self._backbone.tune:
            device = self.networks.device
            tail = self._backbone.tail().to(device)
            with torch.no_grad(), arithmetic(device, self._backbone.precision):
                pieces = [
                    tail(piece.to(device)).half().cpu() for piece in grids.values.split(SAMPLED_AT_ONCE)
                ]
            grids.values = torch.cat(pieces)
        return grids.values.flatten(0, 1) if grids.mask is None else grids.values[grids.mask]

    def place(self, device: torch.device, resident: bool | None) -> None:
        if self._feeder is None or self._feeder.device != device:
            self.close()
            self._feeder = GridFeeder(self.grids, device, resident)

    def collate(self, split: str, rows: np.ndarray) -> tuple[StagedGrids, np.ndarray]:
        return self._read(self.rows[split][rows])

    def collate_for_training(self, split: str, rows: np.ndarray, seed: int, epoch: int) -> Any:
        """An image takes its views in turn, one an epoch. The seed decides which is first."""
        if self._view_rows is None:
            return self.collate(split, rows)
        count, views = self._view_rows.shape
        starts: np.ndarray = np.random.default_rng(seed).integers(0, views, size=(count,))
        images = self._training_images[rows]
        return self._read(self._view_rows[images, (starts[images] + epoch) % views])

    def _read(self, grid_rows: np.ndarray) -> tuple[StagedGrids, np.ndarray]:
        assert self._feeder is not None
        distinct, index = np.unique(grid_rows, return_inverse=True)
        return self._feeder.read(distinct), index

    def deliver(self, collated: tuple[StagedGrids, np.ndarray]) -> Regions | TailInput:
        assert self._feeder is not None
        staged, index = collated
        return self._for_batch(self._feeder.deliver(staged), index)

    def read(self, picture: Picture) -> None:
        if self._backbone.needs_images and self.name not in picture.computed:
            picture.computed["resized"] = fromarray(self._backbone.pixels(picture.image))

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Regions | TailInput:
        if new := [picture for picture in pictures if self.name not in picture.computed]:
            self._backbone.load(self.networks.device)  # refuses imported features, which have no network
            grids = self._backbone.encode([one.computed["resized"] for one in new], self.networks.device)
            for picture, values in zip(new, grids.values.split(1), strict=True):
                picture.computed[self.name] = replace(grids, values=values)
        each = [picture.computed[self.name] for picture in pictures]
        return self._for_batch(replace(each[0], values=torch.cat([g.values for g in each])), questions.image)

    def _for_batch(self, grids: GridBatch, index: np.ndarray) -> Regions | TailInput:
        regions = as_regions(grids, index)
        return TailInput(regions) if self._backbone.tune else regions

    def cached(self) -> str:
        shape = f"{self.grids.regions} regions x {self.grids.channels} channels"
        what = "images" if self._view_rows is None else "images and views"
        return f"the features of {len(self.grids):,} {what} ({shape}, {in_units(self.grids.nbytes)})"

    def status(self) -> str | None:
        return self._feeder.describe() if self._feeder else None

    @property
    def streams(self) -> bool:
        return self._feeder is not None and self._feeder.streams

    def close(self) -> None:
        if self._feeder is not None:
            self._feeder.close()
        self._feeder = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feeder": None}  # a spawned rank places the grids on its own device


def as_regions(grids: GridBatch, index: np.ndarray) -> Regions:
    """`index` gives each question's image among `grids`."""
    position_in_image = positions_in_groups(index)
    indices = torch.from_numpy(np.stack([index, position_in_image]))
    if grids.values.is_cuda:
        indices = indices.pin_memory().to(grids.values.device, non_blocking=True)
    most_questions = int(position_in_image.max()) + 1
    return Regions(grids.values, *indices, most_questions, grids.mask, grids.shape, grids.boxes)  # type: ignore[call-arg]


class WordStateInput(Input):
    """[questions, words, width]: the sentence encoder's state at each word."""

    name = "word_states"
    network = "text_model"

    def prepare(self, data: InputData) -> None:
        self._splits = data.splits
        self._files = {
            name: self.networks.text_model.cached_word_states(split.texts, data.cache_dir)
            for name, split in data.splits.items()
        }

    def collate(self, split: str, rows: np.ndarray) -> Tensor:
        places, _ = self._splits[split].tokens.positions(rows)
        return torch.from_numpy(np.asarray(np.load(self._files[split], mmap_mode="r")[places]))

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Tensor:
        _, firsts, index = np.unique(questions.texts, return_index=True, return_inverse=True)  # read once
        words = [tokenize(questions.texts[row], questions.reading) for row in firsts]
        states = self.networks.text_model.word_states(words)
        places, _ = Ragged.of(range(len(one)) for one in words).positions(index)
        return torch.from_numpy(states[places])


class AnswerEmbeddingInput(Input):
    """[questions, candidates, width]: the sentence encoder's embedding of each choice; None without any.

    Args:
        captions: Whether `embed` also gives each answer's caption, if the backbone has a text tower.
    """

    name = "answer_embeddings"
    network = "text_model"

    def __init__(self, captions: bool) -> None:
        self.captions = captions

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        self.networks = networks
        if stored:
            self.captions = stored["captions"]
        elif networks.backbone is None or not has_text_tower(networks.backbone.describe()):
            self.captions = False

    def describe(self) -> dict[str, Any]:
        return {"captions": self.captions}

    def embed(self, answers: Sequence[str]) -> tuple[Tensor, Tensor | None]:
        """The answers' embeddings [answers, width], and their captions' [answers, channels]."""
        captions = torch.from_numpy(self.networks.embed_captions(answers)) if self.captions else None
        return torch.from_numpy(self.networks.embed_texts(answers)), captions

    def prepare(self, data: InputData) -> None:
        self._tables = {name: self._table(split) for name, split in data.splits.items()}

    def collate(self, split: str, rows: np.ndarray) -> Tensor | None:
        return _look_up(*self._tables[split], rows)

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Tensor | None:
        return _look_up(*self._table(questions), np.arange(len(questions)))

    def _table(self, split: ParsedSplit) -> tuple[np.ndarray | None, Ragged]:
        """The embeddings of a split's distinct texts, and each question's rows among them."""
        return self.networks.embed_texts(split.candidates) if split.candidates else None, split.choices


class WordCaptionInput(AnswerEmbeddingInput):
    """[questions, words, channels]: the text tower's embedding of each word's caption; None without one."""

    name = "word_captions"

    def mean(self, split: str) -> Tensor:
        """The mean embedding of a prepared split's distinct words."""
        return torch.tensor(self._tables[split][0]).float().mean(0)

    def cached(self) -> str:
        return super().cached() if self.captions else ""

    def _table(self, split: ParsedSplit) -> tuple[np.ndarray | None, Ragged]:
        return self.networks.embed_captions(split.words) if self.captions else None, split.tokens


def _look_up(embeddings: np.ndarray | None, items: Ragged, rows: np.ndarray) -> Tensor | None:
    places, _ = items.positions(rows)
    return None if embeddings is None else torch.from_numpy(embeddings[items.values[places]])


def open_inputs(
    inputs: Sequence[Input], networks: FrozenNetworks, stored: Mapping[str, Mapping[str, Any]]
) -> dict[str, Input]:
    """The inputs by name, ready to prepare or to compute live. `stored` has a checkpoint's descriptions."""
    described = {"backbone": networks.backbone, "text_model": networks.text_description}
    for item in inputs:
        if item.network in described and described[item.network] is None:  # a fusion network is optional
            raise VQAError(f"The checkpoint is damaged: it does not describe its {item.network}.")
        item.open(networks, stored.get(item.name))
    return {item.name: item for item in inputs}
