"""The frozen image network: named in the config, described in checkpoints, loaded only when needed."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vqa.digests import digest_files, digest_value, read_note, write_note
from vqa.errors import VQAError
from vqa.features import hub, specs
from vqa.features.cache.grids import GridBatch
from vqa.features.cache.quantisation import dequantise, quantise
from vqa.features.cache.shards import FLOAT16, INT8
from vqa.features.networks import GridNetwork, build_network
from vqa.features.precision import AUTO, BFLOAT16, FLOAT32, arithmetic
from vqa.features.specs import RANDOM, NetworkSpec
from vqa.features.tuning import Front, Tail

IMPORTED = "imported"
FORMAT = 1
WINDOWS_FORMAT = 2  # for Swin V2 alone: format 1 builds it without its `pretrained_window_sizes`
MIN_SIZE, MAX_SIZE = 16, 2048
MOST_VIEWS = 100
_SPEC_KEYS = [field.name for field in fields(NetworkSpec)]
_WINDOWS = "pretrained_window_sizes"
_NOT_NOTED = ("precision", "storage", "views", "flip")  # a note serves every value of these


class Backbone:
    """Takes the keys of `conf/backbone/*.yaml`. Building one loads nothing.

    `prepare_grids` settles `precision=auto`, by the cache and the device. Until then it means float32.
    With `tune`, what is run and cached is the network's `Front`, and the model trains its `tail`.
    """

    def __init__(
        self,
        name: str,
        size: int | None = None,
        weights: str | None = None,
        layer: int | None = None,
        file: str | Sequence[str] | None = None,
        precision: str = AUTO,
        storage: str = FLOAT16,
        tune: int = 0,
        views: int = 0,
        flip: bool = False,
    ) -> None:
        if precision not in (AUTO, FLOAT32, BFLOAT16):
            raise VQAError(f"backbone.precision is {precision!r}. Give auto, float32 or bfloat16.")
        if storage not in (FLOAT16, INT8):
            raise VQAError(f"backbone.storage is {storage!r}. Give float16 or int8.")
        if size is not None and (type(size) is not int or not MIN_SIZE <= size <= MAX_SIZE):
            raise VQAError(
                f"backbone.size is {size!r}. Give a number of pixels from {MIN_SIZE} to {MAX_SIZE}."
            )
        if layer is not None and (type(layer) is not int or layer < 0):
            raise VQAError(
                f"backbone.layer is {layer!r}. Give a stage's number from 0, or null for the last."
            )
        if (name == IMPORTED) != bool(file):
            raise VQAError(
                "Features that you already hold need both backbone=imported and backbone.file=FILE."
            )
        if name == IMPORTED and (size, weights, layer, precision) != (None, None, None, AUTO):
            raise VQAError(
                "backbone=imported runs no network, so it takes no size, weights, layer or precision."
            )
        _check_training_keys(name, tune, views, flip)
        self.name = str(name)
        self.size = size
        self.weights = None if weights is None else str(weights)
        self.layer = layer
        self.precision = precision
        self.storage = storage
        self.tune = tune
        self.views = views
        self.flip = flip
        paths = [file] if isinstance(file, str | Path) else file or []
        self.files = [Path(path).expanduser().absolute() for path in paths]
        self._description: dict[str, Any] | None = None  # the network's, whatever its precision and storage
        self._is_pinned = False  # whether the weights must be a checkpoint's
        self._network: GridNetwork | Front | None = None

    @classmethod
    def from_description(cls, description: Mapping[str, Any], weights: str | None = None) -> "Backbone":
        """The backbone that a checkpoint was trained on. `weights` says where its weights are now or,
        for imported features, which file to read instead."""
        try:
            if description["format"] > WINDOWS_FORMAT:
                raise VQAError(
                    "This checkpoint's backbone is described in a newer format. Upgrade to load it."
                )
            source = description["source"] if weights is None else str(weights)
            storage = description.get("storage", FLOAT16)
            if description["name"] == IMPORTED:
                backbone = cls(IMPORTED, file=source, storage=storage)
                if weights is not None and not backbone.files[0].exists():
                    raise VQAError(f"There are no features at {weights}.")
            else:
                spec = NetworkSpec(**{key: description[key] for key in _SPEC_KEYS})
                precision = description.get("precision", FLOAT32)
                keys = {key: description[key] for key in ("tune", "views", "flip") if key in description}
                backbone = cls(
                    description["name"], spec.size, source, spec.layer, None, precision, storage, **keys
                )
            backbone._description = copy.deepcopy({**description, "source": source})
            if weights is not None:
                backbone._description.pop("commit", None)  # of the old source
        except (KeyError, TypeError) as error:
            raise VQAError(f"This checkpoint's description of its backbone is damaged ({error}).") from error
        backbone._is_pinned = True
        return backbone

    @property
    def needs_images(self) -> bool:
        return self.name != IMPORTED

    def describe(self) -> dict[str, Any]:
        """Plain values for a checkpoint. Loads the network, unless `prepare_grids` has been called."""
        if self._description is None:
            if not self.needs_images:
                raise RuntimeError("Imported features are described only once `prepare_grids` has read them.")
            self.load()
        assert self._description is not None
        description = copy.deepcopy(self._description) | {"storage": self.storage}
        if self.needs_images:
            description["precision"] = FLOAT32 if self.precision == AUTO else self.precision
        if self.views:
            description |= {"views": self.views, "flip": self.flip}
        return description

    def identity(self, precision: str | None = None, storage: str | None = None) -> dict[str, Any]:
        """What decides the grids' values: not what the network is called or where its weights lie.
        With arguments, that of the same network in another precision or storage."""
        description = self.describe()
        identity = {key: description[key] for key in ("format", *_SPEC_KEYS)}
        if self.tune:
            identity["tune"] = self.tune
        return identity | variant(precision or self.precision, storage or self.storage)

    def load(self, device: str | torch.device = "cpu") -> GridNetwork | Front:
        if not self.needs_images:
            raise VQAError(
                "This model was trained on imported features, so it has no network to read a picture with. "
                "Score it with vqa-evaluate, on images whose features are in the imported file."
            )
        if self._network is None:
            self._network = self._load_pinned() if self._is_pinned else self._load_named()
        return self._network.to(device)

    def tail(self, pretrained: bool = True) -> Tail:
        """A new copy of the blocks to tune. Unless `pretrained`, they await a checkpoint's weights."""
        with torch.inference_mode(False):  # making a tail takes a gradient
            if not pretrained:
                return Tail(Front(build_network(self._spec(), None), self.tune, self.name))
            self._network = self._network or self._load_pinned()  # the weights that the cache was made with
            assert isinstance(self._network, Front)
            return Tail(self._network.cpu())

    def pixels(self, image: Image.Image) -> np.ndarray:
        """The whole image, resized to uint8 [size, size, 3]."""
        assert self._description is not None
        size = self._description["size"]
        is_bilinear = self._description["interpolation"] == "bilinear"
        resampling = Image.Resampling.BILINEAR if is_bilinear else Image.Resampling.BICUBIC
        return np.asarray(image.resize((size, size), resampling))

    def encode(self, images: Sequence[Image.Image], device: str | torch.device = "cpu") -> GridBatch:
        """The grids of RGB images, computed on `device` and returned on the CPU, like the cache's."""
        network = self.load(device)
        pixels = torch.from_numpy(np.stack([self.pixels(image) for image in images])).to(device)
        with torch.no_grad(), arithmetic(pixels.device, self.precision):
            grids = network(pixels).cpu()
        if self.storage == INT8:
            grids = dequantise(*quantise(grids))
        return GridBatch(grids.flatten(1, 2), shape=(grids.shape[1], grids.shape[2]))

    def resumed(self, stored: Mapping[str, Any], cache_dir: Path) -> "Backbone":
        """The backbone that a run stored, if these keys still ask for it, though its name may now give
        another commit. Otherwise this one, which the run will refuse for its differences."""
        asked = {key: getattr(self, key) for key in ("layer", "tune", "views", "flip", "storage")}
        asked["size"] = self.size or stored["size"]
        asked["precision"] = stored["precision"] if self.precision == AUTO else self.precision
        if any(value != stored.get(key, 0) for key, value in asked.items()):
            return self
        repository = specs.repository_of(stored["source"])
        is_named = self.name in (stored["name"], stored["library"])
        if repository and is_named and self.weights in (None, repository, stored["source"]):
            return self.from_description(stored)
        self.load_cached_description(cache_dir)
        found = self.describe()
        if any(found[key] != stored[key] for key in ("library", "architecture", "digest")):
            return self
        return self.from_description(
            {**stored, **{key: found.get(key) for key in ("name", "source", "commit")}}
        )

    def load_cached_description(self, cache_dir: Path) -> None:
        """Takes the description that an earlier run noted for these settings, and so loads nothing."""
        if self._description is None:
            note = read_note(self._note_path(cache_dir))
            is_known = note.get("format") in (FORMAT, WINDOWS_FORMAT)
            if is_known and note.keys() >= {*_SPEC_KEYS, "source", "shape", "channels"}:
                self._description = note

    def cache_description(self, cache_dir: Path) -> None:
        if self._is_pinned:
            return
        note = {key: value for key, value in self.describe().items() if key not in _NOT_NOTED}
        if read_note(path := self._note_path(cache_dir)) != note:
            write_note(path, note)

    def digest_of_lost_files(self) -> str | None:
        """For a checkpoint whose imported files are gone: their digest, by which the cache still has them."""
        is_lost = self._is_pinned and not all(path.exists() for path in self.files)
        return self.describe()["digest"] if is_lost else None

    def describe_imported(self, digest: str, channels: int) -> None:
        """Record what importing found."""
        if self._is_pinned and channels != (expected := self.describe()["channels"]):
            raise VQAError(
                f"{self.files[0]} has {channels} channels, and the model was trained on {expected}."
            )
        self._description = {
            "format": FORMAT,
            "name": IMPORTED,
            "source": [str(path) for path in self.files],
            "digest": digest,
            "channels": channels,
        }

    def _note_path(self, cache_dir: Path) -> Path:
        paths = specs.local_files(self.name, self.weights)
        digests = digest_files(paths, cache_dir) if paths else []
        request = [self.name, self.size, self.layer, self.weights, [str(item) for item in paths + digests]]
        request += [self.tune] if self.tune else []
        if self.name.startswith(specs.HUB) or any(path.name == "config.json" for path in paths):
            request += ["config 2"]  # earlier notes may have a wrong default size, or Swin V2 in format 1
        return cache_dir / "features" / "backbones" / f"{digest_value(request)}.json"

    def _load_named(self) -> GridNetwork | Front:
        spec, source = specs.resolve(self.name, self.size, self.layer, self.weights)
        if self.tune and self.layer is not None and spec.library != "timm":
            raise VQAError(f"{self.name} takes backbone.tune or backbone.layer, not both.")
        weights = None if source == RANDOM else specs.weights_file(source)
        network = build_network(spec, weights)
        description = {
            "format": WINDOWS_FORMAT if any(spec.config.get(_WINDOWS) or ()) else FORMAT,
            "name": self.name,
            "source": source,
            **asdict(spec),
            "shape": list(network.shape),
            "channels": network.channels,
        }
        if weights is not None and specs.repository_of(source):
            description["commit"] = hub.commit_of(weights)
        frozen = self._frozen_part(network)
        if isinstance(frozen, Front):
            frozen.check(self.name)
            description["tune"] = self.tune
            description["cached"] = {"shape": list(frozen.shape), "channels": frozen.channels}
        self._description = description
        return frozen

    def _load_pinned(self) -> GridNetwork | Front:
        spec = self._spec()
        weights = None if spec.digest == RANDOM else specs.described_weights(self.describe())
        return self._frozen_part(build_network(spec, weights))

    def _frozen_part(self, network: GridNetwork) -> GridNetwork | Front:
        return Front(network, self.tune, self.name) if self.tune else network

    def _spec(self) -> NetworkSpec:
        description = self.describe()
        if description["format"] == FORMAT:
            description["config"].pop(_WINDOWS, None)
        return NetworkSpec(**{key: description[key] for key in _SPEC_KEYS})

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process loads the network for itself, and must get the same weights."""
        return self.__dict__ | {"_network": None, "_is_pinned": self._description is not None}


def _check_training_keys(name: str, tune: int, views: int, flip: bool) -> None:
    if type(tune) is not int or tune < 0:
        raise VQAError(f"backbone.tune is {tune!r}. Give a number of blocks to train, or 0 for none.")
    if type(views) is not int or not 0 <= views <= MOST_VIEWS:
        raise VQAError(f"backbone.views is {views!r}. Give a number of crops from 0 to {MOST_VIEWS}.")
    if type(flip) is not bool:
        raise VQAError(f"backbone.flip is {flip!r}. Give true or false.")
    if flip and not views:
        raise VQAError("backbone.flip mirrors every other view, so it needs some: add backbone.views=4.")
    if name == IMPORTED and (tune or views):
        raise VQAError("backbone=imported has no network and no images, so it takes no tune or views.")


def variant(precision: str, storage: str) -> dict[str, str]:
    """What these add to an identity. Float32 and float16 add nothing, so older stores keep their names."""
    added = {"precision": precision, "storage": storage}
    return {key: value for key, value in added.items() if value not in (AUTO, FLOAT32, FLOAT16)}
