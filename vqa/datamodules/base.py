"""The LightningDataModule behind every data set: it prepares a model's inputs, batches them and scores."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
import torch
from pydantic import Field
from pytorch_lightning import LightningDataModule

from vqa.batching.batch import Batch
from vqa.batching.collation import Collator
from vqa.batching.inputs import Input, InputData, open_inputs
from vqa.batching.parsed import ParsedSplit, SplitCache
from vqa.batching.sampler import GroupedBatchSampler, RankSlice
from vqa.batching.vocabulary import Vocabulary
from vqa.building import settings_of, validated
from vqa.checkpoint import ModelConfig, Parts
from vqa.confidence.assessor import Assessor
from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.data.image_lookup import ImageLookup
from vqa.data.opening import open_dataset, with_absolute_paths
from vqa.data.tables.frames import with_frames_stored
from vqa.datamodules.held_out import HeldOut
from vqa.datamodules.loading import BatchLoader, Position, deliver
from vqa.datamodules.scoring import score_answers
from vqa.devices import choose_device
from vqa.errors import VQAError
from vqa.evaluation.wording import Wordings
from vqa.features.frozen import FrozenNetworks
from vqa.files import cache_folder
from vqa.recipes import default_settings
from vqa.result import Answer
from vqa.text import READING

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass
class LoaderConfig:
    batch_size: Annotated[int, Field(ge=1)]
    questions_per_image: Annotated[int, Field(ge=1)] | None
    workers: Annotated[int, Field(ge=0)] | None
    grids_on_device: bool | None


class ServedModel(Protocol):
    """What a data module needs to know of a model."""

    config: ModelConfig
    retrieval: Any

    def inputs(self, parts: Parts) -> list[Input]: ...

    def trainable(self, train: Collator) -> np.ndarray: ...

    @property
    def training_config(self) -> Any: ...

    @property
    def groups_by_image(self) -> bool: ...


class BaseDataModule(LightningDataModule):
    """Building one reads nothing. The arguments are the commands' keys of the same names.

    Args:
        data_dir: The data sets' folder; by default $VQA_DATA_DIR, or else `data`.
        backbone: A name, or the keys of `backbone.*`, as in {"name": "resnet18", "size": 128}.
            None takes that of the model and the profile.
        profile: `small_data` or `paper`; None takes the data set's.
        batch_size: None takes that of the model's recipe.
        accelerator: Where the frozen networks run: `cpu`, `cuda` or `mps`. `auto` follows the Trainer, and
            before there is one, as in `from_datamodule`, takes a CUDA GPU if there is one.
        dataset: A `Dataset` subclass of your own, or settings with a `_target_`. Subclasses set theirs.
        trust: Whether those settings may name a class from outside this project.
        **keys: The data set's own, as in `train_on="train+val"`.
    """

    dataset_class: type[Dataset]
    name: str

    def __init__(
        self,
        data_dir: str | PathLike[str] | None = None,
        backbone: str | Mapping[str, Any] | None = None,
        *,
        profile: str | None = None,
        batch_size: int | None = None,
        questions_per_image: int | None = None,
        text_model: str | PathLike[str] = TEXT_MODEL,
        fusion_model: str | PathLike[str] | None = None,
        cache_dir: str | PathLike[str] | None = None,
        download: bool = False,
        skip_bad_images: bool = False,
        workers: int | None = None,
        grids_on_device: bool | None = None,
        accelerator: str = "auto",
        dataset: type[Dataset] | Mapping[str, Any] | None = None,
        trust: bool = True,
        **keys: Any,
    ) -> None:
        super().__init__()
        loader_keys = {
            "batch_size": 100 if batch_size is None else batch_size,
            "questions_per_image": questions_per_image,
            "workers": workers,
            "grids_on_device": grids_on_device,
        }
        self.loader_config = validated(LoaderConfig, loader_keys)
        self.profile = profile
        self._has_batch_size = batch_size is not None
        self.data_dir = Path(data_dir or os.environ.get("VQA_DATA_DIR", "data")).expanduser().absolute()
        self.cache_dir = cache_folder(cache_dir)
        self.backbone = {"name": backbone} if isinstance(backbone, str | PathLike) else backbone or {}
        self.text_model = str(text_model)
        self.fusion_model = str(fusion_model) if fusion_model else None
        self.download = download
        self.skip_bad_images = skip_bad_images

        keys = with_frames_stored(keys, self.cache_dir)
        # What `vqa.train` needs to run on this data: the commands' keys that were given.
        self.given_keys = loader_keys | {
            "data": None if dataset else getattr(self, "name", None),
            **{f"data.{key}": value for key, value in keys.items()},
            **{f"backbone.{key}".removesuffix(".name"): value for key, value in self.backbone.items()},
            "profile": profile,
            "batch_size": batch_size,
            "data_dir": self.data_dir,
            "cache_dir": self.cache_dir,
            "text_model": None if text_model == TEXT_MODEL else self.text_model,
            "fusion_model": self.fusion_model,
            "download": download or None,
            "skip_bad_images": skip_bad_images or None,
            "trainer.accelerator": None if accelerator == "auto" else accelerator,
        }
        if dataset is None:
            dataset = settings_of(self.dataset_class, name=self.name, **keys)
        elif isinstance(dataset, type):
            dataset = settings_of(dataset, name=dataset.__name__, **keys)
        self.settings = with_absolute_paths(dataset, trust)
        self.dataset = open_dataset(self.settings, self.data_dir, trust, self.cache_dir, skip_bad_images)

        self.accelerator = accelerator
        self.devices: int | Sequence[int] = 1  # how many devices the frozen networks run on, or which
        self.validation_split = "val"  # what Lightning's validation loop runs on
        self.output_dir: Path | None = None  # if set, scoring also writes its files there
        self.risk: float | None = None  # if set, scoring also says where the model abstains
        self.shown_instead: dict[str, str] = {}  # pictures to swap, from the next `prepare_splits` on
        self.position = Position()
        self._is_for_training = False  # only then do the inputs prepare their augmentation
        self.config: ModelConfig | None = None  # of the model that is being served
        self.inputs: dict[str, Input] = {}
        self.splits: dict[str, ParsedSplit] = {}
        self.collators: dict[str, Collator] = {}
        self._examples: dict[str, list[Example]] = {}

    @property
    def batch_size(self) -> int:
        """Lightning's `Tuner.scale_batch_size` sets it."""
        return self.loader_config.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.loader_config.batch_size = size
        self._has_batch_size = True
        self.position.offset = 0

    def take_batch_size_of(self, model: str | None) -> None:
        """Takes that of this choice of `model=`, unless the module was given one."""
        if not self._has_batch_size:
            recipe = default_settings(self.settings.get("name"), model, self.profile)
            self.loader_config.batch_size = recipe["batch_size"]

    # Preparing

    @property
    def fit_splits(self) -> list[str]:
        return ["train", "val"] if "val" in self.dataset.splits else ["train"]

    def open_new(
        self, inputs: Sequence[Input], backbone: Mapping[str, Any], stored: ModelConfig | None
    ) -> None:
        """Opens a new model's inputs, on networks of these keys. `stored` is the run that it resumes."""
        needed = {item.network for item in inputs}
        networks = FrozenNetworks.named(
            backbone if "backbone" in needed else None,
            self.text_model if "text_model" in needed else None,
            self.cache_dir,
            stored,
            self.fusion_model if "fusion_model" in needed else None,
        )
        self._open(inputs, networks, stored)
        self._is_for_training = True

    def open_trained(self, model: ServedModel, **moved: Any) -> None:
        """Opens a model's inputs on the networks that it was trained with. `moved` has their new paths."""
        config = model.config
        networks = FrozenNetworks.described(config, cache_dir=self.cache_dir, **moved)
        self._open(model.inputs(config.parts), networks, config)
        self._is_for_training = False
        self._taught_ids = [lesson.image_id for lesson in model.retrieval.lessons] if model.retrieval else []

    def _open(self, inputs: Sequence[Input], networks: FrozenNetworks, stored: ModelConfig | None) -> None:
        self.close()
        self.networks = networks
        self.inputs = open_inputs(inputs, networks, stored.inputs if stored else {})
        self.answer_rule = stored.vocabulary.scoring if stored else scoring_of(self.dataset).key
        networks.text_reading = stored.vocabulary.reading if stored else READING
        self.config = None
        self.splits = {}
        self._taught_ids = []
        paths = {key: self.settings.get(key) for key in getattr(self.dataset, "path_keys", ())}
        self.held_out = HeldOut(self.cache_dir, self.needs_pictures, paths)
        if stored:
            self.held_out.inherit(stored)

    @property
    def needs_pictures(self) -> bool:
        return any(item.needs_pictures for item in self.inputs.values())

    def prepare_splits(self, names: Sequence[str]) -> None:
        """Fetches and parses the splits, and has the open inputs fill the cache for them."""
        if self.download:
            self.dataset.check_room(names, self.needs_pictures, self.cache_dir, self.cache_bytes)
        self.dataset.require(names, images=self.needs_pictures, download=self.download)
        self.caches = {
            name: SplitCache(
                self.dataset,
                self.settings,
                name,
                self.cache_dir,
                self.answer_rule,
                self.networks.text_reading,
            )
            for name in names
        }
        self.lookup = ImageLookup(self.dataset, self.cache_dir)
        splits = self.held_out.splits(self.caches, self.lookup, self._is_for_training)
        self.splits = {name: self._with_swapped_pictures(split) for name, split in splits.items()}
        self._examples = {}
        accelerator, devices = self.accelerator, self.devices
        if accelerator == "auto" and self.trainer:
            accelerator, devices = ("cuda", [self.device.index]) if self.device.type == "cuda" else ("cpu", 1)
        self.networks.device = choose_device(accelerator, devices)
        if self.needs_pictures:
            images = self.splits.get("train", next(iter(self.splits.values()))).images
            self.networks.fit_reading(
                list(map(self.lookup.path, images)), self.lookup.digests(images), self.cache_dir
            )
        data = InputData(
            self.dataset,
            self.lookup,
            self.splits,
            self.cache_dir,
            self.skip_bad_images,
            accelerator,
            devices,
            self._is_for_training,
            self.networks.reading,
        )
        for item in self.inputs.values():
            item.prepare(data)
        self.skipped = data.skipped
        if self._taught_ids and self.held_out.add(self.lookup, self._taught_images()):
            self.prepare_splits(names)

    def _taught_images(self) -> list[str]:
        """A lesson knows its image by its pixels, so it is found only once the inputs have read them."""
        taught = []
        for name, split in self.splits.items():
            ids = self.inputs["picture_ids"].collate(name, np.arange(len(split)))
            taught += [
                split.images[image] for image in np.unique(split.image[np.isin(ids, self._taught_ids)])
            ]
        return taught

    def _with_swapped_pictures(self, split: ParsedSplit) -> ParsedSplit:
        return replace(split, images=[self.shown_instead.get(image, image) for image in split.images])

    def cache_bytes(self, pictures: int) -> int:
        return sum(item.cache_bytes(pictures, self.cache_dir) for item in self.inputs.values())

    def model_config(self, parts: Parts, vocabulary: Vocabulary) -> ModelConfig:
        """For a model of the open inputs."""
        backbone = self.networks.backbone.describe() if self.networks.backbone else None
        return ModelConfig(
            parts=parts,
            vocabulary=vocabulary,
            channels=backbone["channels"] if backbone else 0,
            backbone=backbone,
            text_model=self.networks.text_description,
            fusion_model=self.networks.fusion_description,
            reading=asdict(self.networks.reading),
            inputs={name: found for name, item in self.inputs.items() if (found := item.describe())},
            data=self.settings,
            data_dir=str(self.data_dir),
        )

    def serve(self, model: ServedModel) -> None:
        """Batches the prepared splits for this model from now on."""
        self.config = model.config
        if self._is_for_training:
            self.held_out.record_in(model.config)
        self.collators = {}
        for name, split in self.splits.items():
            soft_targets = name == "train" and model.training_config.targets == "soft"
            self.collators[name] = Collator(
                name, split, model.config.vocabulary, self.inputs, self.skipped, soft_targets
            )
        self._seed = model.training_config.seed
        self._per_image = self.loader_config.questions_per_image if model.groups_by_image else 1
        if train := self.collators.get("train"):
            self.training_rows = np.flatnonzero(train.is_answerable & model.trainable(train))

    def close(self) -> None:
        """Frees what the inputs keep on the device."""
        for item in self.inputs.values():
            item.close()

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        """Prepares the stage's splits, and rebuilds the inputs if the model has changed."""
        if self.trainer is None:
            return
        model: Any = self.trainer.lightning_module
        needed = {"fit": self.fit_splits, "validate": [self.validation_split]}.get(stage, ["test"])
        is_same = self.config is not None and self.config.identity() == model.config.identity()
        if not (is_same and self.held_out.covers(model.config)):
            self.open_trained(model)
        starts_training = stage == "fit" and not self._is_for_training
        self._is_for_training |= starts_training
        if starts_training or not (self.splits and self.caches.keys() >= set(needed)):
            self.prepare_splits(list(dict.fromkeys([*self.splits, *needed])))
            self.networks.unload()
            self.config = None
        if self.config is not model.config:
            self.serve(model)
        if stage == "fit" and self.trainer.global_step == 0:
            self.position = Position()  # a checkpoint's position is loaded after this
        if stage == "fit":
            self.position.epoch_length = partial(getattr, self.trainer, "num_training_batches")

    def train_dataloader(self) -> BatchLoader:
        if "train" not in self.collators:
            raise VQAError("The batches depend on the model: make it first, as in SAN.from_datamodule(data).")
        sampler = self._sampler("train", self.training_rows, self._per_image, self._seed)
        return self._loader("train", sampler, position=self.position)

    def val_dataloader(self) -> BatchLoader | list[BatchLoader]:
        return self.in_order(self.validation_split) if self.validation_split in self.collators else []

    def test_dataloader(self) -> BatchLoader:
        return self.in_order("test")

    def predict_dataloader(self) -> BatchLoader:
        return self.in_order("test")

    def state_dict(self) -> dict[str, Any]:
        return {"position": (self.position.epoch, self.position.offset)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position.epoch, self.position.offset = state_dict["position"]

    # Batches and scores

    @property
    def device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def in_order(self, split: str, finish: Callable[[Batch], Batch] | None = None) -> BatchLoader:
        """This rank's share of every answerable question. Each batch goes through `finish`."""
        rows = np.flatnonzero(self.collators[split].is_answerable)
        return self._loader(split, self._sampler(split, rows), finish=finish)

    def batch(self, split: str, rows: np.ndarray, device: torch.device) -> Batch:
        """These questions of a prepared split."""
        self.place(device)
        return deliver(self.collators[split][RankSlice.whole(rows)], self.inputs, device)

    def place(self, device: torch.device) -> None:
        for item in self.inputs.values():
            item.place(device, self.loader_config.grids_on_device)

    def examples(self, split: str) -> list[Example]:
        if split not in self._examples:
            self._examples[split] = self.held_out.examples(self.caches[split])
        return self._examples[split]

    def score(
        self, split: str, answers: Mapping[int, Answer], classes: Collection[str] | None, assessor: Assessor
    ) -> dict[str, Any]:
        """The split's scores for a model's answers by row. `classes` are all that it can answer."""
        assert self.config is not None
        overlap = self.held_out.overlaps.get(split)
        return score_answers(
            self.dataset,
            split,
            self.examples(split),
            answers,
            is_answerable=self.collators[split].is_answerable,
            seen=self.config.vocabulary.seen,
            wordings=Wordings.decode(self.config.wordings) if self.config.wordings else None,
            classes=classes,
            skipped_images=len(self.skipped),
            folder=self.output_dir,
            assessor=assessor,
            risk=self.risk,
            shown_instead=self.shown_instead,
            is_trained=overlap.is_trained if overlap else None,
            left_out_trained=overlap.left_out if overlap else 0,
        )

    def _loader(self, split: str, sampler: GroupedBatchSampler, **keys: Any) -> BatchLoader:
        self.place(self.device)
        return BatchLoader(self.collators[split], sampler, self.device, self.loader_config.workers, **keys)

    def _sampler(
        self, split: str, rows: np.ndarray, per_image: int | None = None, seed: int | None = None
    ) -> GroupedBatchSampler:
        return GroupedBatchSampler(
            rows,
            self.splits[split].image,
            self.loader_config.batch_size,
            per_image,
            seed,
            rank=self.trainer.global_rank if self.trainer else 0,
            ranks=self.trainer.world_size if self.trainer else 1,
        )
