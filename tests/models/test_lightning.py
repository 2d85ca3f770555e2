"""The models do what Lightning's documentation says of a LightningModule."""

import threading
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from pytorch_lightning.tuner import Tuner
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests import support
from tests.models.building import trainer
from vqa import Answerer, VQAError
from vqa.datamodules import CustomDataModule
from vqa.models import SAN, Answer, Blind, Guess, MemVQA, Model, Recall

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # Lightning's advice

RELEASE = Path(__file__).parents[1] / "release2" / "stored"
NARROW = {"encoder": {"embedding": 8, "hidden": 8}}
GENTLE = ["model=memvqa", "optim.lr=1e-5", "optim.question_lr=2e-5", "optim.schedule=constant", "seed=3"]
GENTLE += ["optim.warmup=0", "targets=soft", "regularization.region_dropout=0.25"]


@pytest.fixture
def rates():
    """The rates that each optimiser step has used, whatever a scheduler or a log says."""
    used = []

    def note(optimizer, *_):
        used.append({group["lr"] for group in optimizer.param_groups})

    with register_optimizer_step_post_hook(note):
        yield used


@pytest.mark.parametrize("cls", [SAN, Guess, pytest.param(Recall, marks=pytest.mark.slow)])
def test_a_stock_trainer_fits_a_model_whose_checkpoint_answers(cls, data):
    model = cls.from_datamodule(data)
    stock = trainer(max_epochs=1)
    stock.fit(model, data)
    stock.save_checkpoint("model.ckpt")

    results = {result["question_id"]: result for batch in stock.predict(model, data) for result in batch}
    answerer = Answerer.load("model.ckpt")
    right = 0
    for item in data.examples("test"):
        asked = answerer.ask(data.dataset.image_path(item.image), item.question).answer
        result = results[item.question_id]
        assert (result["image"], result["question"], result["answer"]) == (item.image, item.question, asked)
        right += asked == item.answer
    (scores,) = trainer().test(cls.load_from_checkpoint("model.ckpt"), data, verbose=False)
    assert scores["test/accuracy"] == pytest.approx(100 * right / 21, abs=0.01)


def test_lightnings_own_callbacks_and_resuming_work(data):
    def fit(epochs, resumed=None):
        model = Blind.from_datamodule(data, optim={"schedule": "constant", "warmup": 0}, **NARROW)
        callbacks = [ModelCheckpoint(monitor="val/accuracy", mode="max"), EarlyStopping("train/loss")]
        stock = trainer(max_epochs=epochs, callbacks=callbacks, enable_checkpointing=True)
        stock.fit(model, data, ckpt_path=resumed)
        return stock

    resumed = fit(2, fit(1).checkpoint_callback.best_model_path)
    torch.testing.assert_close(resumed.model.state_dict(), fit(2).model.state_dict(), rtol=0, atol=0)


def test_loader_threads_change_nothing_and_end_with_a_fit_that_stops_within_an_epoch(data):
    def fit(workers):
        data.loader_config.workers = workers
        model = Blind.from_datamodule(data, **NARROW)
        trainer(max_steps=7).fit(model, data)
        return model.state_dict()

    torch.testing.assert_close(fit(2), fit(0), rtol=0, atol=0)
    assert not any(thread.name.startswith("loader") for thread in threading.enumerate())


def test_a_loaded_model_trains_as_it_was_trained_and_loses_its_calibration(trained, data, rates):
    model = MemVQA.load_from_checkpoint(support.best(trained(*GENTLE)))
    rates.clear()
    usage = model.network.memory.usage.clone()
    modes = []
    assert model.assessor.calibrations

    def note_modes(*_):
        modes.extend(module.training for module in model.modules())

    trainer(max_epochs=1, callbacks=[LambdaCallback(on_train_batch_start=note_modes)]).fit(model, data)
    assert set(modes) == {True} and not torch.equal(model.network.memory.usage, usage)
    assert rates == [{1e-5, 2e-5}] * 5 and model.network.region_dropout == 0.25
    assert not model.assessor.calibrations


def test_a_stock_trainer_continues_the_commands_run_exactly(trained, data):
    last = trained(*GENTLE) / "checkpoints" / "last.ckpt"
    model = MemVQA.load_from_checkpoint(last)
    trainer(max_epochs=2).fit(model, data, ckpt_path=last)
    whole = torch.load(trained(*GENTLE, "trainer.max_epochs=2") / "checkpoints" / "last.ckpt")
    torch.testing.assert_close(dict(model.state_dict()), dict(whole["state_dict"]), rtol=0, atol=0)


def test_a_runs_best_checkpoint_is_a_ckpt_path(trained, data):
    run = trained(*GENTLE)
    model = MemVQA.load_from_checkpoint(support.best(run))
    (expected,) = trainer().test(model, data, verbose=False)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    assert trainer().test(model, data, ckpt_path=support.best(run), verbose=False) == [expected]

    model.vocabulary.answers.reverse()
    with pytest.raises(VQAError, match="other words or answers"):
        trainer().test(model, data, ckpt_path=support.best(run))


def test_an_earlier_releases_checkpoints_are_ckpt_paths(rates):
    data = CustomDataModule(questions=RELEASE / "questions.csv", images=RELEASE / "pictures", batch_size=8)
    best = RELEASE / "checkpoints" / "memvqa.ckpt"
    model = MemVQA.load_from_checkpoint(best)
    (scores,) = trainer().validate(model, data, ckpt_path=best, verbose=False)
    assert scores["val/accuracy"] == pytest.approx(model.assessor.validation["accuracy"], abs=0.01)

    last = RELEASE / "stopped" / "memvqa" / "checkpoints" / "last.ckpt"
    stored = torch.load(last)
    stock = trainer(max_steps=stored["global_step"] + 1)
    stock.fit(MemVQA.load_from_checkpoint(last), data, ckpt_path=last)
    for ours, theirs in zip(
        stock.optimizers[0].param_groups, stored["optimizer_states"][0]["param_groups"], strict=True
    ):
        assert (ours["peak_lr"], ours["weight_decay"]) == (theirs["peak_lr"], theirs["weight_decay"])
    assert len(rates) == 1


def test_the_rate_finder_tries_the_rates_that_it_reports_and_sets_its_suggestion(data, rates):
    model = Blind.from_datamodule(data, optim={"schedule": "constant", "warmup": 0}, **NARROW)
    before = deepcopy(model.state_dict())
    stock = trainer(max_epochs=4)
    finder = Tuner(stock).lr_find(model, datamodule=data, num_training=20)
    assert len(rates) > 15 and rates == [{rate} for rate in finder.results["lr"]]
    torch.testing.assert_close(model.state_dict(), before)

    rates.clear()
    stock.fit(model, data)
    assert rates == [{finder.suggestion()}] * 20


def test_the_rate_finder_may_diverge(data):
    model = Blind.from_datamodule(data, optim={"name": "sgd", "clip": None}, **NARROW)
    keys = {"num_training": 10, "max_lr": 1e38, "early_stop_threshold": None, "update_attr": False}
    finder = Tuner(trainer(max_epochs=2)).lr_find(model, datamodule=data, **keys)
    assert not torch.tensor(finder.results["loss"]).isfinite().all()


def test_the_batch_size_finder_sets_the_data_modules(data):
    model = Blind.from_datamodule(data, **NARROW)
    stock = trainer(max_epochs=1, limit_val_batches=0)
    size = Tuner(stock).scale_batch_size(model, datamodule=data, init_val=9, max_trials=2)
    stock.fit(model, data)
    assert size == data.batch_size != 16 and stock.global_step == -(-72 // size)


class OwnOptimizer(Blind):
    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters(), lr=0.01)


class OwnScheduler(Blind):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)]


@pytest.mark.parametrize(("cls", "expected"), [(OwnOptimizer, [0.01, 0.01]), (OwnScheduler, [1e-3, 5e-4])])
def test_a_subclass_configures_its_own_optimiser(cls, expected, data, rates):
    trainer(max_epochs=2).fit(cls.from_datamodule(data, **NARROW), data)
    assert rates == [{rate} for rate in expected for _ in range(5)]


def test_weight_averaging_sets_the_rate_and_the_memory_follows_its_weights(data, rates):
    model = Blind.from_datamodule(data, memory="exemplar", **NARROW)
    averaging = StochasticWeightAveraging(0.05, swa_epoch_start=2, annealing_epochs=1)
    trainer(max_epochs=3, callbacks=[averaging]).fit(model, data)
    assert max(rates[0]) < 0.05 == max(rates[-1])
    keys = model.network.memory.keys
    with model.evaluating():
        model.before_scoring(data.in_order("train"))
    assert torch.equal(model.network.memory.keys, keys)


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
    stock = trainer(max_epochs=2)
    stock.fit(model, data)
    assert model.logit > 0
    assert stock.callback_metrics["val/accuracy"] == 50
