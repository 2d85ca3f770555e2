"""examples/fusion, on a tiny BLIP with random weights."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from tests import support
from tests.training.comparing import assert_same_model
from vqa import Answerer, VQAError
from vqa.models import Model, Pretrained

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "fusion"
IMAGES = (8, 2, 2)  # docs/vlm.md measures the real model on ten times these
TUNING = ["batch_size=24", "optim.lr=2e-2", "optim.backbone_lr=5e-3"]
EPOCHS = ["trainer.max_epochs=30", "trainer.check_val_every_n_epoch=30"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fusion")


@pytest.fixture(scope="module")
def train(folder):
    from tests.vlm import families
    from vqa.cli.train import main

    blip = f"backbone.weights={families.write_blip(folder / 'blip')}"
    options = [*support.shapes(folder, IMAGES), "model=fusion", blip, *support.QUIET, *TUNING, *EPOCHS]

    def train(run, *overrides):
        support.run(
            main, f"--config-dir={EXAMPLE}", *support.merged(*options, *overrides, f"hydra.run.dir={run}")
        )
        return run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))  # --config-dir adds to both
        patch.setenv("PYTHONPATH", "")
        yield train


@pytest.fixture(scope="module")
def tuned(train, folder):
    return train(folder / "run")


def test_the_checkpoint_holds_only_what_was_trained(tuned, folder):
    from safetensors.torch import load_file

    original = load_file(folder / "blip" / "model.safetensors")
    stored = torch.load(support.best(tuned))["state_dict"]
    last_layers = {
        key
        for key in original
        if key.startswith(("text_encoder.encoder.layer.1.", "text_encoder.encoder.layer.2."))
    }
    assert stored.keys() == {f"blip.model.{key}" for key in last_layers} | {"head.weight", "head.bias"}

    loaded = Model.load_from_checkpoint(support.best(tuned), trust=True).blip.model.state_dict()
    changed = {key for key, tensor in loaded.items() if not torch.equal(tensor, original[key])}
    assert {key for key in last_layers if key.endswith("weight")} <= changed <= last_layers


def test_it_learns_from_the_pixels_and_is_asked_as_it_was_scored(tuned, folder, tmp_path):
    scored = support.evaluate(tmp_path, f"checkpoint={support.best(tuned)}", "split=train", "trust=true")
    rows = support.predictions(scored)
    assert [row["score"] for row in rows if "colour" in row["question"]] == [1] * 8

    answerer = Answerer.load(support.best(tuned), trust=True)
    for row in rows[:6]:
        result = answerer.ask(folder / "pictures" / row["image"], row["question"])
        assert result.answer == row["answer"]
        assert result.confidence == pytest.approx(row["confidence"], abs=1e-3)
    batched = answerer.predict(pd.DataFrame(rows)[["image", "question"]], folder / "pictures")
    assert list(batched.confidence) == pytest.approx([row["confidence"] for row in rows], abs=1e-3)


def test_a_crashed_run_resumes_exactly(train, tuned, tmp_path, monkeypatch):
    def crashing(self, *arguments, step=Model.training_step):
        return 1 / 0 if self.global_step == 5 else step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Model, "training_step", crashing)
        train(tmp_path, "resume=true")
    assert torch.load(tmp_path / "checkpoints" / "last.ckpt")["global_step"] == 5
    assert_same_model(train(tmp_path, "resume=true"), tuned, "last", tolerance=0)


def test_the_pretrained_files_are_pinned_and_a_saved_folder_holds_them(tuned, folder, tmp_path):
    asked = (folder / "pictures" / "val0.png", "What colour is the box?")
    moved = shutil.copytree(folder / "blip", tmp_path / "moved")
    answerer = Answerer.load(support.best(tuned), backbone_weights=moved, trust=True)
    answerer.save_pretrained(tmp_path / "saved")

    (moved / "vocab.txt").write_text("another")
    assert Answerer.load(tmp_path / "saved", trust=True).ask(*asked).top == answerer.ask(*asked).top
    with pytest.raises(VQAError, match="that this model was made from"):
        Answerer.load(support.best(tuned), backbone_weights=moved, trust=True)


def test_a_backbone_of_the_wrong_kind_is_refused(train, tmp_path, capsys):
    for overrides, reason in [
        (["backbone=resnet18", "backbone.weights=random"], "needs backbone=pretrained"),
        (["model=san", "backbone=pretrained"], "gives no grids"),
    ]:
        with pytest.raises(SystemExit):
            train(tmp_path, *overrides)
        assert reason in capsys.readouterr().err


def test_a_part_that_is_frozen_again_stays_in_the_state_and_batch_statistics_never_move():
    def build():
        return Pretrained(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).requires_grad_(False), None)

    first, second = build(), build()
    first.model[0].requires_grad_()
    first.train()(torch.randn(4, 2))
    first.requires_grad_(False)
    assert not first.model[1].running_mean.any()

    second.load_state_dict(first.state_dict())
    assert list(second.state_dict()) == ["model.0.weight", "model.0.bias"]
    assert torch.equal(second.model[0].weight, first.model[0].weight)
    with pytest.raises(RuntimeError, match="Missing key"):
        first.load_state_dict({})
