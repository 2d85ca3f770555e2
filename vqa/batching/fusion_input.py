"""The fusion network's states as an input, cached for each pair of image and question."""

import contextlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqa.batching.inputs import Input, InputData
from vqa.batching.parsed import ParsedSplit
from vqa.batching.picture import Picture
from vqa.digests import digest_value
from vqa.features.frozen import FrozenNetworks
from vqa.features.fusion import STATES
from vqa.features.pieces import fusion_prompt
from vqa.features.survey import image_keys
from vqa.features.text_model import cache_path, cached_file
from vqa.files import in_units, replacing
from vqa.progress import progress, say
from vqa.text import tokenize

CACHE_VERSION = 1  # raise it when `Blip.forward` gives other values


@dataclass
class _Asked:
    """An image, and what the prepared splits ask about it."""

    path: Path
    file: Path  # of its states
    rows: dict[str, int] = field(default_factory=dict)  # of the table, by prompt


class FusionInput(Input):
    """[questions, STATES, width] from the network that `fusion_model` names; None if there is none.

    Each image has a file with the states of every question that was ever asked about it. So a stopped job,
    another fold and a longer table compute only the pairs that are new. Batches read a table made of those.
    """

    name = "fusion_states"
    network = "fusion_model"

    def open(self, networks: FrozenNetworks, stored: Mapping[str, Any] | None) -> None:
        self.networks = networks
        self.needs_pictures = self.is_used = networks.fusion_description is not None

    def prepare(self, data: InputData) -> None:
        if not self.is_used:
            return
        found = image_keys(list(data.pictures.values()), data.digests, data.reading, data.cache_dir)
        keys = dict(zip(data.pictures, map(str, found), strict=True))
        rows: dict[tuple[str, str], int] = {}  # of the table, by an image's key and a prompt
        self._rows = {}
        for name, split in data.splits.items():
            pairs = zip(split.image.tolist(), _prompts(split), strict=True)
            places = [rows.setdefault((keys[split.images[i]], prompt), len(rows)) for i, prompt in pairs]
            self._rows[name] = np.array(places)
        # The grids are prepared first, and have found the files that cannot be read.
        paths = {key: data.pictures[image] for image, key in keys.items() if image not in data.skipped}
        table_key = [self._identity, list(rows), sorted(paths)]
        self._file = cache_path(table_key, data.cache_dir)
        if self._file.exists():
            return
        folder = data.cache_dir / "features" / "fusion" / digest_value(self._identity)
        asked = {key: _Asked(path, folder / f"{key}.npy") for key, path in paths.items()}
        for (key, prompt), row in rows.items():
            if key in asked:
                asked[key].rows[prompt] = row
        images = list(asked.values())
        self._fuse(images, data)  # outside the table's lock, so that jobs share the work
        cached_file(table_key, data.cache_dir, partial(self._write_table, images, len(rows), data))

    def collate(self, split: str, rows: np.ndarray) -> Tensor | None:
        if not self.is_used:
            return None
        return torch.from_numpy(np.load(self._file, mmap_mode="r")[self._rows[split][rows]])

    def read(self, picture: Picture) -> None:
        if self.is_used and "fusion_pixels" not in picture.computed:
            picture.computed["fusion_pixels"] = self.networks.fusion_model.pixels(picture.image)

    def live_many(self, pictures: Sequence[Picture], questions: ParsedSplit) -> Tensor | None:
        if not self.is_used:
            return None
        model, precision = self.networks.fusion_model, self.networks.precision
        prompts = np.array(_prompts(questions), object)
        states = np.zeros((len(questions), *self._shape), np.float16)
        for image, picture in enumerate(pictures):
            if "fusion_patches" not in picture.computed:
                pixels = picture.computed["fusion_pixels"]
                picture.computed["fusion_patches"] = model.patches(pixels, precision)
            rows = questions.image == image
            states[rows] = model.states(picture.computed["fusion_patches"], list(prompts[rows]), precision)
        return torch.from_numpy(states)

    def embed(self, answers: Sequence[str]) -> Tensor:
        """[answers, width + 1]: the weights and bias with which the fusion network scores each."""
        return torch.from_numpy(self.networks.embed_first_pieces(answers))

    def cached(self) -> str:
        return "the fusion network's states" if self.is_used else ""

    @property
    def _identity(self) -> list[Any]:
        return [self.networks.fusion_model.description["digest"], self.networks.precision, CACHE_VERSION]

    @property
    def _shape(self) -> tuple[int, int]:
        return STATES, self.networks.fusion_model.description["width"]

    def _fuse(self, images: list[_Asked], data: InputData) -> None:
        looked_up = progress(images, "Looking for the fusion network's states", "images")
        lacking = [image for image in looked_up if image.rows.keys() - _read(image.file).keys()]
        if lacking:
            name, precision = self.networks.fusion_model.description["name"], self.networks.precision
            pair_bytes = 2 * np.empty(self._shape, np.float16).nbytes  # in its image's file, and in the table
            size = in_units(pair_bytes * sum(len(image.rows) for image in lacking))
            say(f"Running {name} ({precision}) on {len(lacking):,} images and their questions, for {size}.")
        # Each job takes an order of its own, whatever its seed, so two seldom run the same image at once.
        random.SystemRandom().shuffle(lacking)
        for image in progress(lacking, "Fusing images and questions", "images"):
            self._completed(image, data)

    def _write_table(self, images: list[_Asked], pairs: int, data: InputData, path: Path) -> None:
        table = np.lib.format.open_memmap(path, "w+", np.float16, (pairs, *self._shape))
        for image in progress(images, "Reading the fusion network's states", "images"):
            states = self._completed(image, data)
            table[list(image.rows.values())] = [states[prompt] for prompt in image.rows]
        table.flush()

    def _completed(self, image: _Asked, data: InputData) -> dict[str, np.ndarray]:
        """An image's states, with those of its prompts among them. Another job may have added some."""
        states = _read(image.file)
        if new := sorted((prompt for prompt in image.rows if prompt not in states), key=len):
            model, precision = self.networks.fusion_model, self.networks.precision
            patches = model.patches(model.pixels(data.open_image(image.path)), precision)
            states.update(zip(new, model.states(patches, new, precision), strict=True))
            record = [("prompt", f"U{max(map(len, states))}"), ("states", np.float16, self._shape)]
            with replacing(image.file) as temporary, temporary.open("wb") as stream:
                np.save(stream, np.array(list(states.items()), record))
        return states


def _read(file: Path) -> dict[str, np.ndarray]:
    """An image's states by prompt. A file that is absent or cut short has none."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        return {str(record["prompt"]): record["states"] for record in np.load(file)}
    return {}


def _prompts(split: ParsedSplit) -> list[str]:
    prompts = {text: fusion_prompt(tokenize(text, split.reading)) for text in set(split.texts)}
    return [prompts[text] for text in split.texts]
