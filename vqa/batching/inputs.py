"""What a model can ask for besides a question's words. Each input caches, collates and describes itself.

Training, evaluation, extraction and `Answerer` only loop over the inputs that a model declares.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from tqdm import tqdm

from vqa.batching.batch import hash_to_id
from vqa.batching.parsed import NONE, ParsedSplit
from vqa.batching.ragged import Ragged
from vqa.batching.sampler import positions_in_groups
from vqa.data.dataset import Dataset
from vqa.digests import digest_files
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.features.cache.feeding import GridFeeder, StagedGrids
from vqa.features.cache.grids import GridBatch
from vqa.features.captions import has_text_tower
from vqa.features.extraction import prepare_grids, space_needed
from vqa.features.frozen import FrozenNetworks
from vqa.features.images import open_image
from vqa.features.precision import arithmetic
from vqa.features.text_model import cached_array
from vqa.features.views import view_name
from vqa.files import in_units
from vqa.nn.parts import Regions
from vqa.text import tokenize

SAMPLED_AT_ONCE = 16  # pictures


@dataclass
class InputData:
    """What inputs are prepared from."""

    dataset: Dataset
    splits: Mapping[str, ParsedSplit]
    cache_dir: Path
    skip_bad_images: bool = False
    accelerator: str = "auto"  # where networks extract, and on how many devices or on which
    devices: int | Sequence[int] = 1
    is_for_training: bool = False  # whether steps will be taken on the split `train`
    skipped: set[str] = field(default_factory=set)  # an input adds the pictures that it cannot read

    @cached_property
    def pictures(self) -> dict[str, Path]:
        images = dict.fromkeys(image for split in self.splits.values() for image in split.images)
        return {image: self.dataset.image_path(image) for image in images}

    def picture_rows(self, images: Sequence[str]) -> dict[str, np.ndarray]:
        """For each split, the position of each question's picture in `images`, or NONE."""
        position = {image: row for row, image in enumerate(images)}
        return {
            name: np.array([position.get(image, NONE) for image in split.images])[split.image]
            for name, split in self.splits.items()
        }


class Picture:
    """One picture that is being asked about. Inputs keep what they compute from it in `computed`."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        self.computed: dict[str, Any] = {}

    @property
    def id(self) -> int:
        return hash_to_id(self.digest)


class Input:
    """Gives `batch.inputs[name]`: a tensor, or a dictionary or dataclass of tensors."""

    name: str
    network: Literal["backbone", "text_model"] | None = None  # the frozen network that it runs
    needs_pictures = False  # whether it reads the pictures' files
    groups_by_image = False  # whether a batch is cheaper when an image's questions come together

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        """Called first. `stored` is what `describe` gave when the model was trained, if it has been."""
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
        """The disk that `prepare` will take for so many pictures, if that is much."""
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
        """The value for new questions about one picture, with no cache."""
        raise NotImplementedError

    def place(self, device: torch.device, resident: bool | None) -> None:
        """Told where batches will go, so that it may keep data there."""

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
    """An array of fixed shape for each picture. A subclass sets `name` and implements `compute`.

    Its value in a batch is [questions, ...]. Whatever changes the arrays belongs in `describe`, which
    also keys the cache.
    """

    needs_pictures = True

    def compute(self, picture: Image) -> np.ndarray:
        raise NotImplementedError

    def prepare(self, data: InputData) -> None:
        digests = digest_files(list(data.pictures.values()), data.cache_dir)
        key = [type(self).__qualname__, self.describe(), [str(digest) for digest in digests]]
        table = cached_array([*key, data.skip_bad_images], data.cache_dir, lambda: self._compute_all(data))
        data.skipped.update(image for image, ok in zip(data.pictures, table["ok"], strict=True) if not ok)
        self._values = table["value"]
        self._rows = data.picture_rows(list(data.pictures))

    def collate(self, split: str, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._values[self._rows[split][rows]])

    def live(self, picture: Picture, questions: ParsedSplit) -> Tensor:
        if self.name not in picture.computed:
            picture.computed[self.name] = np.asarray(self.compute(picture.image))
        return torch.from_numpy(np.stack([picture.computed[self.name]] * len(questions)))

    def _compute_all(self, data: InputData) -> np.ndarray:
        """A record for each picture: whether it could be read, and its array."""
        table = None
        paths = tqdm(data.pictures.values(), f"Computing {self.name}", delay=2, leave=False, disable=None)
        for row, path in enumerate(paths):
            try:
                picture = open_image(path)
            except VQAError as error:
                if data.skip_bad_images:
                    continue
                raise VQAError(f"{error} Mend it, or pass skip_bad_images=true.") from None
            value = np.asarray(self.compute(picture))
            if table is None:
                table = np.zeros(len(data.pictures), [("ok", bool), ("value", value.dtype, value.shape)])
            table[row] = (True, value)
        if table is None:
            raise VQAError("No picture can be read: check that this is the right place for them.")
        return table


class PictureIdInput(PictureInput):
    """[questions]: a number that tells pictures apart by their pixels, whatever their names.

    Where training opens no picture, as with imported features, it has only their names to go by.
    """

    name = "picture_ids"
    needs_pictures = False

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        has_pixels = networks.backbone is not None and networks.backbone.needs_images
        self.by = stored["by"] if stored else "pixels" if has_pixels else "name"

    def describe(self) -> dict[str, Any]:
        return {"by": self.by}

    def compute(self, picture: Image) -> np.ndarray:
        return np.array(Picture(picture).id)

    def prepare(self, data: InputData) -> None:
        if self.by == "pixels":
            super().prepare(data)
            return
        images = [image for split in data.splits.values() for image in split.images]
        self._values = np.array([hash_to_id(image) for image in images])
        self._rows = data.picture_rows(images)


@dataclass
class TailInput:
    """With `backbone.tune`, what stands in a batch until `Model.with_grids` has run the tuned blocks."""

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
        )
        data.skipped.update(self.grids.skipped)
        self.rows = data.picture_rows(self.grids.images)
        self._view_rows = None  # [training pictures, 1 + views]
        if augmented:
            row = {name: row for row, name in enumerate(self.grids.images)}
            numbers = range(1 + self._backbone.views)
            self._view_rows = np.array([[row.get(view_name(i, n), NONE) for n in numbers] for i in augmented])
            self._training_pictures = data.splits["train"].image

    def sample(self, split: str, images: int) -> Tensor:
        """[regions, channels]: the untuned ones of about so many of a split's pictures, spread over it."""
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
        """A picture goes through its views in turn, one an epoch, from a start that the seed gives it."""
        if self._view_rows is None:
            return self.collate(split, rows)
        count, views = self._view_rows.shape
        starts: np.ndarray = np.random.default_rng(seed).integers(0, views, size=(count,))
        pictures = self._training_pictures[rows]
        return self._read(self._view_rows[pictures, (starts[pictures] + epoch) % views])

    def _read(self, grid_rows: np.ndarray) -> tuple[StagedGrids, np.ndarray]:
        assert self._feeder is not None
        distinct, index = np.unique(grid_rows, return_inverse=True)
        return self._feeder.read(distinct), index

    def deliver(self, collated: tuple[StagedGrids, np.ndarray]) -> Regions | TailInput:
        assert self._feeder is not None
        staged, index = collated
        return self._for_batch(self._feeder.deliver(staged), index)

    def live(self, picture: Picture, questions: ParsedSplit) -> Regions | TailInput:
        if self.name not in picture.computed:
            picture.computed[self.name] = self._backbone.encode([picture.image], self.networks.device)
        return self._for_batch(picture.computed[self.name], np.zeros(len(questions), np.int64))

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
    seat = positions_in_groups(index)
    seating = torch.from_numpy(np.stack([index, seat]))
    if grids.values.is_cuda:
        seating = seating.pin_memory().to(grids.values.device, non_blocking=True)
    return Regions(grids.values, *seating, int(seat.max()) + 1, grids.mask, grids.shape, grids.boxes)  # type: ignore[call-arg]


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

    def live(self, picture: Picture, questions: ParsedSplit) -> Tensor:
        states = self.networks.text_model.word_states([tokenize(text) for text in questions.texts])
        places, _ = questions.tokens.positions(np.arange(len(questions)))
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
        self._splits = data.splits
        self._embeddings = {name: self._embed_candidates(split) for name, split in data.splits.items()}

    def collate(self, split: str, rows: np.ndarray) -> Tensor | None:
        return _gather(self._embeddings[split], self._splits[split].choices, rows)

    def live(self, picture: Picture, questions: ParsedSplit) -> Tensor | None:
        return _gather(self._embed_candidates(questions), questions.choices, np.arange(len(questions)))

    def _embed_candidates(self, split: ParsedSplit) -> np.ndarray | None:
        return self.networks.embed_texts(split.candidates) if split.candidates else None


class WordCaptionInput(AnswerEmbeddingInput):
    """[questions, words, channels]: the text tower's embedding of each word's caption; None without one."""

    name = "word_captions"

    def prepare(self, data: InputData) -> None:
        self._splits = data.splits
        self._embeddings = {name: self._embed_words(split) for name, split in data.splits.items()}

    def mean(self, split: str) -> Tensor:
        """Over a prepared split's distinct words."""
        return torch.tensor(self._embeddings[split]).float().mean(0)

    def collate(self, split: str, rows: np.ndarray) -> Tensor | None:
        return _gather(self._embeddings[split], self._splits[split].tokens, rows)

    def live(self, picture: Picture, questions: ParsedSplit) -> Tensor | None:
        return _gather(self._embed_words(questions), questions.tokens, np.arange(len(questions)))

    def _embed_words(self, split: ParsedSplit) -> np.ndarray | None:
        return self.networks.embed_captions(split.words) if self.captions else None


def _gather(embeddings: np.ndarray | None, items: Ragged, rows: np.ndarray) -> Tensor | None:
    if embeddings is None:
        return None
    places, _ = items.positions(rows)
    return torch.from_numpy(embeddings[items.values[places]])


def open_inputs(
    inputs: Sequence[Input], networks: FrozenNetworks, stored: Mapping[str, Mapping[str, Any]]
) -> dict[str, Input]:
    """The inputs by name, ready to prepare or to compute live. `stored` has a checkpoint's descriptions."""
    described = {"backbone": networks.backbone, "text_model": networks.text_description}
    for item in inputs:
        if item.network and described[item.network] is None:
            raise VQAError(f"The checkpoint is damaged: it does not describe its {item.network}.")
        item.open(networks, stored.get(item.name))
    return {item.name: item for item in inputs}
