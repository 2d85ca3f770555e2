"""A run's settings as typed values. `vqa.building.validated` checks them against these annotations."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, with_config

from vqa.errors import VQAError

Positive = Annotated[int, Field(ge=1)]
Keys = dict[str, Any]


@dataclass
class DataSettings:
    """The top-level keys that training and evaluation share."""

    cache_dir: Path
    trainer: Keys
    batch_size: Positive
    workers: Annotated[int, Field(ge=0)] | None
    grids_on_device: bool | None
    download: bool
    skip_bad_images: bool

    def datamodule_keys(self) -> Keys:
        names = ("cache_dir", "batch_size", "workers", "grids_on_device", "download", "skip_bad_images")
        return {name: getattr(self, name) for name in names}


@dataclass
class TrainSettings(DataSettings):
    data_dir: Path
    data: Keys
    backbone: Keys
    text_model: str
    fusion_model: str | None
    model: Keys
    memory: Keys
    questions_per_image: Positive | None
    save_every: Positive
    init_from: Path | None
    training: Keys  # the keys of `TrainingConfig`, which is checked once torch is imported
    encoder: Keys = field(default_factory=dict)  # `guess` has none
    attention: Keys = field(default_factory=dict)  # nor has `vlm`

    @property
    def parts(self) -> dict[str, Keys]:
        return {
            "model": self.model,
            "encoder": self.encoder,
            "attention": self.attention,
            "memory": self.memory,
        }


@with_config(ConfigDict(coerce_numbers_to_str=True))
@dataclass
class EvaluateSettings(DataSettings):
    checkpoint: Path | None
    predictions: Path | None
    prediction_column: str | None
    split: str
    data_dir: Path | None
    backbone_weights: str | None
    text_model: str | None
    fusion_model: str | None
    gallery: Annotated[int, Field(ge=0)]
    trust: bool
    risk: float | None
    pictures: Literal["own", "shuffled"]
    calibrate: bool
    data: Keys = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.checkpoint is None) == (self.predictions is None):
            raise VQAError(
                "Give either checkpoint=RUN/checkpoints/best.ckpt, or predictions=FILE with data=NAME."
            )
        if self.predictions and "_target_" not in self.data:
            raise VQAError("Say which data set the predictions are for, such as data=cocoqa split=test.")
        if self.predictions and (self.risk is not None or self.pictures != "own" or self.calibrate):
            raise VQAError("risk, pictures and calibrate need a checkpoint=, not predictions=.")
        if self.calibrate and (self.split != "val" or self.pictures != "own"):
            raise VQAError("calibrate=true fits on split=val with its own pictures, and takes no others.")
