"""Runs with `backbone.tune` and `backbone.views`. test_ddp.py has one on two ranks."""

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

from tests import tiny_networks
from tests.features.helpers import stored_keys
from tests.support import evaluate, log_rows, metrics, predictions, train
from tests.training.comparing import assert_same_model
from tests.training.test_resume import crash_at
from vqa import Answerer
from vqa.datamodules import CustomDataModule
from vqa.features.backbone import Backbone
from vqa.models import SAN, Model

pytestmark = pytest.mark.slow

RUN = ["backbone.tune=1", "backbone.views=2", "memory=exemplar", "batch_size=36", "trainer.max_epochs=2"]
BACKBONE = {"name": "test_resnet", "weights": "random", "size": 32, "precision": "float32"}
NETWORK = ["backbone=test_resnet", "backbone.layer=null"]


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tuned"), *shapes, *NETWORK, *RUN, "save_every=1")


def datamodule(shapes, cache_dir=None, **backbone):
    keys = dict(override.removeprefix("data.").split("=") for override in shapes[1:])
    return CustomDataModule(backbone=BACKBONE | backbone, batch_size=36, cache_dir=cache_dir, **keys)


def assert_asks_as_it_scored(answerer, run, shapes):
    pictures = shapes[-1].partition("=")[2]
    for row in predictions(run)[:6]:
        result = answerer.ask(f"{pictures}/{row['image']}", row["question"])
        assert (result.answer, result.warnings) == (row["answer"], row["warnings"])
        assert result.confidence == pytest.approx(row["confidence"], abs=5e-3)
    return f"{pictures}/{row['image']}"


def test_the_last_block_is_trained_at_its_own_rate_and_saved_alone(run):
    model = Model.load_from_checkpoint(run / "checkpoints" / "last.ckpt")
    before = Backbone.from_description(model.config.backbone).tail().state_dict()
    saved = torch.load(run / "checkpoints" / "best.ckpt")["state_dict"]
    assert {key.split(".")[3] for key in saved if key.startswith("backbone_tail.")} == {"layer4"}
    parameters = dict(model.backbone_tail.named_parameters())
    for name, tensor in model.backbone_tail.state_dict().items():
        assert torch.equal(tensor, before[name]) == (name not in parameters), name  # BatchNorm's statistics
    row = next(row for row in log_rows(run / "log" / "metrics.csv") if row["train/loss"])
    assert float(row["lr/backbone"]) / float(row["lr/answering"]) == pytest.approx(5e-5 / model.lr)


def test_it_is_scored_shared_asked_and_taught_on_whole_pictures(run, shapes, tmp_path):
    Answerer.load(run / "checkpoints" / "best.ckpt").save_pretrained(tmp_path / "saved")
    options = [f"checkpoint={tmp_path / 'saved'}", *shapes, f"cache_dir={tmp_path / 'cache'}"]
    scored = evaluate(tmp_path / "scored", *options, "calibrate=true")
    assert metrics(scored)["val"]["accuracy"] == metrics(run)["val"]["accuracy"]
    assert len(stored_keys(tmp_path / "cache")) == 24 + 7

    answerer = Answerer.load(tmp_path / "saved")
    picture = assert_asks_as_it_scored(answerer, run, shapes)
    answerer.teach(picture, "What colour is the box?", "mauve")
    assert answerer.ask(picture, "What colour is the box?").answer == "mauve"


def test_it_resumes_exactly_and_only_with_the_same_keys(run, shapes, tmp_path, monkeypatch, capsys):
    options = [*shapes, *NETWORK, *RUN, "save_every=1", "resume=true"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        crash_at(patch, 4)  # so it goes on from the middle of the second epoch
        train(tmp_path, *options)
    for change in ("backbone.tune=2", "backbone.views=0"):
        with pytest.raises(SystemExit) as refusal:
            train(tmp_path, *options, change)
        assert "other settings (backbone)" in f"{refusal.value} {capsys.readouterr().err}"
    assert_same_model(train(tmp_path, *options), run, "last", tolerance=0)


def test_recall_is_grounded_through_a_tuned_pooling_head(shapes, tmp_path):
    networks = [
        *tiny_networks.text_model(tmp_path / "text"),
        *tiny_networks.two_tower_backbone(tmp_path / "two"),
    ]
    options = [*shapes, *networks, "model=recall"]
    frozen = train(tmp_path / "frozen", *options)
    tuned = train(tmp_path / "tuned", *options, "backbone.tune=1", "trainer.precision=bf16-mixed")
    one, other = (Model.load_from_checkpoint(run / "checkpoints" / "best.ckpt") for run in (frozen, tuned))
    assert other.network.is_grounded
    torch.testing.assert_close(other.network.grid_centre, one.network.grid_centre, rtol=0, atol=2e-3)
    assert_asks_as_it_scored(Answerer.load(tuned / "checkpoints" / "best.ckpt"), tuned, shapes)


def test_before_any_step_a_tuned_model_is_the_frozen_one(shapes):
    logits = []
    for tune in (0, 2):
        data = datamodule(shapes, tune=tune)
        model = SAN.from_datamodule(data).eval()
        batch = model.with_grids(data.batch("val", np.arange(9), model.device))
        assert len(batch.inputs["grids"].values) == 3
        logits.append(model(batch).logits)
    torch.testing.assert_close(*logits, rtol=0, atol=2e-3)


@pytest.mark.filterwarnings("ignore:You called `self.log")
def test_training_alone_goes_through_each_pictures_views(shapes):
    def grids(loader):
        seen = {}
        for batch in loader:
            regions = batch.inputs["grids"]
            assert len(regions.values) == len(set(batch.images))
            seen |= dict(zip(batch.images, regions.values[regions.index], strict=True))
        return torch.stack([seen[image] for image in sorted(seen)])

    plain = datamodule(shapes)
    SAN.from_datamodule(plain)
    whole = grids(plain.in_order("train"))
    model = SAN.from_datamodule(datamodule(shapes, views=2))
    data = datamodule(shapes)  # it learns of the views from the model, once that is to be trained
    trainer = Trainer(max_steps=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.validate(model, data, verbose=False)
    trainer.fit(model, data)
    assert torch.equal(grids(data.in_order("train")), whole)

    data.load_state_dict({"position": (0, 0)})
    epochs = torch.stack([grids(data.train_dataloader()) for _ in range(4)])
    is_whole = (epochs == whole).flatten(2).all(2)  # [epochs, pictures]
    assert is_whole[:3].sum(0).tolist() == [1] * 24
    assert 0 < is_whole[0].sum() < 24
    assert len(epochs.flatten(0, 1).unique(dim=0)) == 3 * 24
    assert torch.equal(epochs[3], epochs[0])
