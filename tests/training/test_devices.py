"""One choice of a device, on machines that are made up."""

import pytest
import pytorch_lightning as pl
import torch

from tests import support
from vqa import VQAError, devices
from vqa.datamodules import CustomDataModule
from vqa.models import SAN

pytestmark = pytest.mark.filterwarnings("ignore")


def test_apples_gpu_is_taken_only_when_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [devices.device_kind(name) for name in ("auto", "mps", "gpu")] == ["cpu", "mps", "mps"]
    with pytest.raises(VQAError, match="no cuda"):
        devices.device_kind("cuda")


def test_extraction_leaves_the_gpu_alone_when_the_cpu_is_chosen(shapes, trained, tmp_path, monkeypatch):
    def data(cache, **keys):
        files = dict(override.removeprefix("data.").split("=") for override in shapes[1:])
        return CustomDataModule(cache_dir=tmp_path / cache, **files, **keys)

    model = SAN.load_from_checkpoint(support.best(trained()))
    trainer = pl.Trainer(accelerator="cpu", barebones=True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # a card that fails if it is used
    trainer.test(model, data("first"), verbose=False)
    backbone = {"name": "resnet18", "weights": "random", "size": 32, "layer": 2}
    SAN.from_datamodule(data("second", backbone=backbone, accelerator="cpu"))
    assert [len(list((tmp_path / cache).rglob("*.h5"))) for cache in ("first", "second")] == [1, 1]
