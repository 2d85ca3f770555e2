"""A run's settings as plain values, and the refusal of those that cannot work."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqa.errors import VQAError


@dataclass
class Common:
    """The top-level keys that training and evaluation share."""

    cache_dir: Path
    trainer: dict[str, Any]
    batch_size: int
    workers: int | None
    grids_on_device: bool | None
    download: bool
    skip_bad_images: bool

    def __post_init__(self) -> None:
        self.cache_dir = self.cache_dir.expanduser()
        _at_least(self, batch_size=1, workers=0)


@dataclass
class TrainSettings(Common):
    data_dir: Path
    data: dict[str, Any]
    backbone: dict[str, Any]
    text_model: str
    model: dict[str, Any]
    attention: dict[str, Any]
    memory: dict[str, Any]
    optim: dict[str, Any]
    answers: int | None
    targets: str
    seed: int
    questions_per_image: int | None
    compile: bool
    save_every: int
    resume: Any
    init_from: Path | None
    encoder: dict[str, Any] = field(default_factory=dict)  # `guess` has none

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_least(self, answers=1, seed=0, questions_per_image=1, save_every=1)
        if self.targets not in ("soft", "consensus"):
            raise VQAError(f"targets must be soft or consensus, not {self.targets!r}.")

    @property
    def parts(self) -> dict[str, dict[str, Any]]:
        return {
            "model": self.model,
            "encoder": self.encoder,
            "attention": self.attention,
            "memory": self.memory,
        }


@dataclass
class EvaluateSettings(Common):
    checkpoint: Path | None
    predictions: Path | None
    split: str
    data_dir: Path | None
    backbone_weights: str | None
    text_model: str | None
    gallery: int
    trust: bool
    data: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        _at_least(self, gallery=0)
        if (self.checkpoint is None) == (self.predictions is None):
            raise VQAError(
                "Give either checkpoint=RUN/checkpoints/best.ckpt, or predictions=FILE with data=NAME."
            )
        if self.predictions and "_target_" not in self.data:
            raise VQAError("Say which data set the predictions are for, such as data=cocoqa split=test.")


def _at_least(settings: Common, **minima: int) -> None:
    for key, minimum in minima.items():
        value = getattr(settings, key)
        if value is not None and value < minimum:
            raise VQAError(f"{key} must be {minimum} or more, not {value}.")
