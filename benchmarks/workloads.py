"""The data, settings and machine that the sections of the benchmark share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import cast

import torch
from hydra import compose, initialize_config_dir

from benchmarks import synthetic
from benchmarks.synthetic import Shape, Synthetic, plant_grids
from vqa.batching.inputs import GridInput
from vqa.cli.entry import CONFIG_DIR
from vqa.cli.overrides import quote
from vqa.cli.train import train_settings
from vqa.data.daquar import Daquar
from vqa.errors import VQAError
from vqa.features.backbone import Backbone
from vqa.training.fitting import TrainingSetup
from vqa.training.settings import TrainSettings

SYNTHETIC = "data._target_=benchmarks.synthetic.Synthetic"
FLOAT32 = "trainer.precision=32"  # `auto` is bf16 wherever that is native
BF16 = "trainer.precision=bf16-mixed"
_TINY = ["sizes.embedding=8", "sizes.hidden=16", "sizes.filters=[4,6,6]", "sizes.attention=8"]


@dataclass(frozen=True)
class Workload:
    title: str
    overrides: list[str]
    encoder: str = "cnn"  # SAN's

    def model(self, name: str) -> list[str]:
        return [f"model={name}", *([f"encoder={self.encoder}"] if name == "san" else [])]


def grid_input(run: TrainingSetup) -> GridInput:
    return cast(GridInput, run.data.inputs[GridInput.name])


@dataclass
class Bench:
    folder: Path  # scratch
    data_dir: Path
    quick: bool = False
    overrides: Sequence[str] = ()  # the user's, for every training run
    device: torch.device = field(
        default_factory=lambda: torch.device("cuda" if torch.cuda.is_available() else "cpu")
    )

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def clock(self) -> float:
        """Seconds, once the device has done all that it was given."""
        if self.on_gpu:
            torch.cuda.synchronize()
        return perf_counter()

    def arguments(self, workload: Workload, *overrides: str) -> list[str]:
        fixed = [
            "profile=paper",
            f"cache_dir={quote(str(self.folder / 'cache'))}",
            f"trainer.accelerator={self.device.type}",
            "trainer.enable_progress_bar=false",
        ]
        every = [*fixed, *workload.overrides, *(_TINY if self.quick else []), *overrides, *self.overrides]
        return list({override.partition("=")[0]: override for override in every}.values())

    def settings(self, workload: Workload, *overrides: str) -> TrainSettings:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            return train_settings(compose("config", self.arguments(workload, *overrides)))

    @cached_property
    def daquar_images(self) -> list[Path]:
        """Empty if DAQUAR is not in `data_dir`."""
        dataset = Daquar(self.data_dir)
        try:
            dataset.require(["train", "val"], images=True, download=False)
        except VQAError:
            return []
        images = {example.image for split in ("train", "val") for example in dataset.read(split)}
        return sorted(map(dataset.image_path, images))

    @cached_property
    def daquar(self) -> Workload:
        if not self.daquar_images:
            return self.made_up("DAQUAR's shape", "daquar", synthetic.DAQUAR, "dinov2_small", 196)
        grids = self._grids(self.daquar_images, "dinov2_small", 196)
        return Workload("DAQUAR", ["data=daquar", f"data_dir={quote(str(self.data_dir))}", *grids])

    @cached_property
    def vqa(self) -> Workload:
        """VQA's shape, and as much of it as the timed steps need."""
        shape = replace(
            synthetic.VQA, train=6_000 if self.on_gpu else 3_000, val=1_200 if self.on_gpu else 400
        )
        return replace(self.made_up("VQA's shape", "vqa", shape, "resnet50", 448), encoder="lstm")

    def made_up(self, title: str, data: str, shape: Shape, backbone: str, size: int) -> Workload:
        folder = self.folder / f"{data}-{shape.train}"
        dataset = Synthetic.write(folder, shape)
        grids = self._grids([dataset.image_path(image) for image in dataset.images()], backbone, size)
        return Workload(title, [f"data={data}", SYNTHETIC, f"data_dir={quote(str(folder))}", *grids])

    def backbone(self, name: str, size: int) -> Backbone:
        """Random weights take as long as trained ones, and need no network."""
        return Backbone("resnet18", min(size, 64), "random") if self.quick else Backbone(name, size, "random")

    def _grids(self, images: Sequence[Path], name: str, size: int) -> list[str]:
        backbone = self.backbone(name, size)
        plant_grids(backbone, images, self.folder / "cache")
        return [f"backbone={backbone.name}", f"backbone.size={backbone.size}", "backbone.weights=random"]
