"""The models as plain LightningModules, and the commands as functions."""

import logging
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

import vqa
from tests import support
from vqa import Answerer, VQAError, datamodules
from vqa.building import settings_of
from vqa.cli.entry import CONFIG_DIR, plain_values
from vqa.datamodules import CustomDataModule
from vqa.models import SAN, Answer, Blind, Guess, MemVQA, Model, Recall

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # Lightning's advice

TEXT_MODEL = Path(__file__).parents[1] / "release1" / "stored" / "text"
BACKBONE = {"name": "resnet18", "weights": "random", "size": 32, "layer": 2, "precision": "float32"}
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def data(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = dict(override.removeprefix("data.").split("=") for override in shapes[1:])
    return CustomDataModule(backbone=BACKBONE, text_model=TEXT_MODEL, batch_size=16, **files)


def composed(*overrides):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return compose("config", list(overrides))


@pytest.mark.parametrize("cls", [SAN, MemVQA, Blind, Guess, pytest.param(Recall, marks=pytest.mark.slow)])
def test_a_stock_trainer_fits_a_model_whose_checkpoint_answers(cls, data):
    model = cls.from_datamodule(data)
    trainer = pl.Trainer(max_epochs=1, **QUIET)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt")

    results = [result for batch in trainer.predict(model, data) for result in batch]
    examples = data.examples("test")
    answerer = Answerer.load("model.ckpt")
    asked = [answerer.ask(data.dataset.image_path(item.image), item.question) for item in examples]
    assert [result.answer for result in asked] == [result["answer"] for result in results]

    right = [result.answer == item.answer for result, item in zip(asked, examples, strict=True)]
    (scores,) = pl.Trainer(**QUIET).test(cls.load_from_checkpoint("model.ckpt"), data, verbose=False)
    assert scores["test/accuracy"] == pytest.approx(100 * sum(right) / 21, abs=0.01)


@pytest.mark.slow
def test_lightnings_own_callbacks_and_resuming_work(data):
    def fit(epochs, resumed=None):
        model = Blind.from_datamodule(data, optim={"schedule": "constant", "warmup": 0})
        callbacks = [ModelCheckpoint(monitor="val/accuracy", mode="max"), EarlyStopping("train/loss")]
        trainer = pl.Trainer(max_epochs=epochs, callbacks=callbacks, **QUIET)
        trainer.fit(model, data, ckpt_path=resumed)
        return trainer

    first = fit(1)
    resumed = fit(2, first.checkpoint_callback.best_model_path)
    torch.testing.assert_close(resumed.model.state_dict(), fit(2).model.state_dict(), rtol=0, atol=0)


class Echo(Model):
    """Writes free text: the question's last word. Its one weight is its confidence."""

    def __init__(self, config):
        super().__init__(config)
        self.logit = torch.nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return -self.logit.sigmoid().log().expand(len(batch.texts))

    def answer(self, batch, explain=False, top=1):
        return [Answer([(text.split()[-1], float(self.logit.sigmoid()))]) for text in batch.texts]


def test_a_model_with_no_answer_table_trains_and_is_scored(tmp_path):
    rows = [("a.png", "say one", "one", "train"), ("b.png", "say new", "new", "val")]
    support.table(tmp_path / "q.csv", [*rows, ("c.png", "say this", "that", "val")])
    data = CustomDataModule(questions=tmp_path / "q.csv")
    model = Echo.from_datamodule(data)
    trainer = pl.Trainer(max_epochs=2, default_root_dir=tmp_path, **QUIET)
    trainer.fit(model, data)
    assert model.logit > 0
    assert trainer.callback_metrics["val/accuracy"] == 50


@pytest.mark.slow
def test_each_data_set_has_a_data_module_with_the_same_keys():
    classes = {cls.name: cls for cls in datamodules.BaseDataModule.__subclasses__()}
    assert classes.keys() == {path.stem for path in CONFIG_DIR.glob("data/*.yaml")}
    for name in classes.keys() - {"custom"}:
        expected = plain_values(composed(f"data={name}"))["data"]
        assert expected.items() <= settings_of(classes[name].dataset_class, name=name, metric=None).items()


@pytest.mark.slow
def test_train_and_evaluate_work_twice_in_one_process(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handlers = logging.root.handlers[:]
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):  # a caller's own Hydra
        first = vqa.train(*support.TINY, *shapes, output_dir="runs/first (1)")
        second = vqa.train(*support.TINY, *shapes, seed=1)
        assert GlobalHydra.instance().is_initialized()
    assert first.checkpoint == tmp_path / "runs" / "first (1)" / "checkpoints" / "best.ckpt"
    assert first.checkpoint.read_bytes() != second.checkpoint.read_bytes()
    for run in (first, second):
        assert vqa.evaluate(run.checkpoint, gallery=0)["accuracy"] == run.metrics["val"]["accuracy"]
    assert vqa.evaluate(str(first.checkpoint), split="test", gallery=0)["questions"] == 21
    assert logging.root.handlers == handlers
    with pytest.raises(VQAError, match="Unknown key 'answres'"):
        vqa.train("answres=3")
