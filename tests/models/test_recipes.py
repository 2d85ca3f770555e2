"""`from_datamodule` on a stock Trainer is `train.py`, with nothing but the data named."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from PIL import Image

from tests import support
from tests.data.official_files import write_cocoqa
from tests.models.building import BACKBONE, table_of, trainer
from vqa import VQAError
from vqa.cli import train
from vqa.datamodules import BaseDataModule, COCOQADataModule, CustomDataModule
from vqa.models import SAN, VLM, Blind, Ensemble, Guess, MemVQA, Recall
from vqa.models.construction import read_keys
from vqa.models.san import LSTMEncoder
from vqa.nn.parts import Encoder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # Lightning's advice


@pytest.fixture(scope="module")
def cocoqa(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_cocoqa(folder)
    (folder / "coco" / "train2014").mkdir(parents=True)
    for number in range(1, 21):
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / "coco" / "train2014" / f"COCO_train2014_{number:012}.jpg")
    return folder


@pytest.fixture(scope="module")
def tiny_vlm(tmp_path_factory):
    from tests.vlm import families

    return str(families.write("idefics3", tmp_path_factory.mktemp("vlm")))


@pytest.fixture
def networks_asked_for(text_model, request, monkeypatch):
    """Notes the frozen networks that each new model asks for, and gives it tiny ones instead."""
    asked = []
    open_new = BaseDataModule.open_new

    def with_tiny_networks(data, inputs, backbone, stored):
        asked.append((dict(backbone), data.text_model))
        data.text_model = text_model[0].partition("=")[2]
        tiny = BACKBONE
        if backbone["name"] == "vlm":
            tiny = backbone | {"weights": request.getfixturevalue("tiny_vlm"), "precision": "float32"}
        open_new(data, inputs, tiny, stored)

    monkeypatch.setattr(BaseDataModule, "open_new", with_tiny_networks)
    return asked


@pytest.mark.slow
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("cls", [SAN, MemVQA, Recall, Ensemble, Blind, Guess, VLM])
def test_python_gives_the_commands_weights(
    cls, size, shapes, cocoqa, networks_asked_for, tmp_path, monkeypatch
):
    if size == "small":
        data, named = CustomDataModule(**table_of(shapes)), shapes
    else:
        data, named = COCOQADataModule(cocoqa), ["data=cocoqa", f"data_dir={cocoqa}"]
    model = cls.from_datamodule(data)
    if model.has_weights:
        trainer(max_epochs=model.max_epochs, max_steps=2).fit(model, data)

    fitted = []
    fit = pl.Trainer.fit

    def noted_fit(trainer, model, *arguments, **keys):
        fit(trainer, model, *arguments, **keys)
        fitted.append((trainer.max_epochs, model.training_config))

    monkeypatch.setattr(pl.Trainer, "fit", noted_fit)
    stock = [*support.QUIET, "trainer.precision=32", "trainer.max_steps=2", f"hydra.run.dir={tmp_path}"]
    support.run(train.main, f"model={cls.recipe}", *named, *stock)

    assert networks_asked_for[0] == networks_asked_for[1]
    assert fitted == [(model.max_epochs, model.training_config)] * model.has_weights
    stored = torch.load(tmp_path / "checkpoints" / "last.ckpt")["state_dict"]
    assert stored.keys() == model.state_dict().keys()
    for key, value in model.state_dict().items():
        assert torch.equal(value, stored[key]) if torch.is_tensor(value) else value == stored[key], key


def test_a_data_module_takes_the_commands_profile(shapes, networks_asked_for):
    model = SAN.from_datamodule(CustomDataModule(profile="paper", backbone={"size": 64}, **table_of(shapes)))
    ((backbone, _),) = networks_asked_for
    assert (backbone["name"], backbone["size"], model.network.encoder.width) == ("vgg16", 64, 640)
    with pytest.raises(VQAError, match="small_data"):
        SAN.from_datamodule(CustomDataModule(profile="tiny", **table_of(shapes)))


class OwnEncoder(Encoder):
    def __init__(self, vocabulary_size, text_width, width=7): ...


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [
        ("lstm", {"embedding": 128, "hidden": 256}),
        (LSTMEncoder, {"embedding": 128, "hidden": 256}),
        ({"_target_": LSTMEncoder, "hidden": 9}, {"embedding": 128, "hidden": 9}),
        ({"embedding": 9}, {"embedding": 9, "filters": [64, 96, 96]}),
        (OwnEncoder, {"width": 7}),
    ],
)
def test_a_swapped_part_keeps_the_recipes_sizes(encoder, expected):
    parts, training, _ = read_keys(SAN, {"encoder": encoder, "optim": {"clip": None}})
    assert expected.items() <= parts["encoder"].items()
    assert (training.optim.lr, training.optim.clip) == (3e-3, None)


def test_a_subclass_keeps_its_own_defaults():
    class Calm(MemVQA):
        def __init__(self, config, dropout=0.01, **keys): ...

    keys = read_keys(Calm, {})[0]["model"]
    assert (keys["dropout"], keys["hidden"]) == (0.01, 192)


@pytest.mark.parametrize("cls", [SAN, Ensemble, Guess, VLM])
def test_a_model_can_be_made_without_data(cls):
    assert cls().has_weights == (cls in (SAN, Ensemble))
