"""`model=vlm` through the commands, with a tiny random model."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch

from tests import support
from tests.support import best
from tests.sweeps.runs import report
from tests.training.comparing import assert_same_model
from vqa import Answerer, VQAError
from vqa.batching.vocabulary import Vocabulary
from vqa.checkpoint import ModelConfig
from vqa.cli.train import main
from vqa.datamodules import CustomDataModule
from vqa.features.cache import feeding
from vqa.models import VLM, Model
from vqa.reporting.sweep import formats

pytestmark = pytest.mark.slow

RUN = ["model=vlm", "model.max_new_tokens=3", *support.QUIET, *support.FLOAT32]
TUNING = ["batch_size=24", "optim.lr=7e-3", "trainer.max_epochs=10", "trainer.check_val_every_n_epoch=10"]


def train(folder, *overrides):
    support.run(main, *support.merged(*RUN, *overrides), f"hydra.run.dir={folder}")
    return folder


@pytest.fixture(scope="module")
def options(shapes, tiny):
    return [*shapes, f"model.pretrained={tiny()}"]


@pytest.fixture(scope="module")
def tuned(options, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tuned"), *options, *TUNING)


@pytest.fixture(scope="module")
def pictures(shapes):
    return Path(shapes[-1].partition("=")[2])


def test_it_learns_from_the_pictures_and_stores_only_the_adapter(tuned, tmp_path):
    state = torch.load(best(tuned))["state_dict"]
    assert len(state) == 2 * 14 and all(".lora_" in key for key in state)

    scored = support.evaluate(tmp_path, f"checkpoint={best(tuned)}", "pictures=shuffled", "batch_size=5")
    assert (
        support.metrics(scored / "own_pictures")["val"]["accuracy"]
        == support.metrics(tuned)["val"]["accuracy"]
    )
    own, shuffled = (
        sum(row["score"] for row in support.predictions(folder) if "colour" in row["question"])
        for folder in (tuned, scored)
    )
    assert own >= 5 and shuffled <= 3


def test_it_is_asked_as_it_was_scored_and_ranks_choices(tuned, pictures, tmp_path):
    scored = support.evaluate(tmp_path, f"checkpoint={best(tuned)}", "split=test", "gallery=3")
    assert (scored / "gallery.html").is_file()
    answerer = Answerer.load(best(tuned))
    for row in support.predictions(scored)[:6]:
        result = answerer.ask(pictures / row["image"], row["question"])
        assert (result.answer, result.confidence) == (
            row["answer"],
            pytest.approx(row["confidence"], abs=1e-3),
        )
        assert result.calibrated

    question = "What colour is the box?"
    choices = [["a shade of mauve", "Blue.", "green"], [], ["blue", "red"]]
    green, free, _ = answerer.ask(pictures / "train1.png", [question] * 3, choices)
    assert (green.answer, green.top[-1][0]) == ("green", "a shade of mauve")
    assert free.answer == answerer.ask(pictures / "train1.png", question).answer
    assert sum(probability for _, probability in green.top) == pytest.approx(1)
    assert not green.notes  # it writes free text, so no choice is unlearned

    rows = support.predictions(scored)
    batched = answerer.predict(pd.DataFrame(rows)[["image", "question"]], pictures)
    assert list(batched.predicted) == [row["answer"] for row in rows]


def test_a_crashed_run_resumes_exactly(options, tuned, tmp_path, monkeypatch):
    def crashing(self, *arguments, step=Model.training_step):
        return 1 / 0 if self.global_step == 5 else step(self, *arguments)

    arguments = [*options, *TUNING, "save_every=5", "resume=true"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Model, "training_step", crashing)
        train(tmp_path, *arguments)
    assert torch.load(tmp_path / "checkpoints" / "last.ckpt")["global_step"] == 5
    assert_same_model(train(tmp_path, *arguments), tuned, "last", tolerance=0)


def test_zero_shot_needs_no_peft_and_is_a_row_of_a_sweep(options, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("vqa.models.vlm.find_spec", lambda name: None)
    monkeypatch.setattr(formats, "build_plots", lambda report: [])
    sweep = tmp_path / "sweep"
    support.run(
        main, "-m", *RUN, *options, "trainer.max_epochs=0", "backbone.size=32,64", f"hydra.sweep.dir={sweep}"
    )
    rows = report(tmp_path / "report", str(sweep))
    assert [row["backbone.size"] for row in rows] == ["32", "64"]
    for checkpoint in sweep.glob("*/checkpoints/best.ckpt"):
        assert torch.load(checkpoint)["state_dict"] == {}
    assert Answerer.load(checkpoint).possible_answers is None

    with pytest.raises(SystemExit):
        train(tmp_path / "tuned", *options)
    assert 'pip install ".[vlm]"' in capsys.readouterr().err


def test_the_pretrained_model_is_pinned_and_a_saved_folder_holds_it(tuned, tiny, pictures, tmp_path):
    asked = (pictures / "val0.png", "What colour is the box?")
    moved = shutil.copytree(tiny(), tmp_path / "moved")
    answerer = Answerer.load(best(tuned), backbone_weights=moved)
    expected = answerer.ask(*asked).top
    answerer.save_pretrained(tmp_path / "saved")
    assert all(str(tiny().parent).encode() not in path.read_bytes() for path in tmp_path.glob("saved/**/*.*"))

    (moved / "chat_template.jinja").write_text("{{ messages }}")
    assert Answerer.load(tmp_path / "saved").ask(*asked).top == expected
    with pytest.raises(VQAError, match="that this model was made from"):
        Answerer.load(best(tuned), backbone_weights=moved).ask(*asked)


def test_a_stock_trainer_validates_and_then_trains_the_adapter_in_bf16(shapes, tiny, pictures, monkeypatch):
    data = CustomDataModule(questions=shapes[1].partition("=")[2], images=pictures, batch_size=36)
    model = VLM.from_datamodule(data, pretrained=tiny(), lora_rank=2, max_new_tokens=1)
    model = pickle.loads(pickle.dumps(model))  # as a spawned rank gets it
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}

    # Grids take a share of the device's free memory, so the language model must arrive before them.
    arrivals = []
    decoder = model.network.model
    monkeypatch.setattr(decoder, "_apply", lambda change: arrivals.append("language model"))
    monkeypatch.setattr(feeding, "spare_memory", lambda device: arrivals.append("grids") or 0)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", precision="bf16-mixed", max_epochs=1, **quiet)
    trainer.validate(model, data, verbose=False)
    assert arrivals[:2] == ["language model", "grids"]
    trainer.fit(model, data)
    changed = {name for name, new in model.named_parameters() if not torch.equal(before[name], new)}
    assert changed == {name for name in before if ".lora_" in name} == model.state_dict().keys()


@pytest.mark.parametrize(
    ("answers", "written", "expected"),
    [
        (["yes", "U.S."], "Yes.", "yes"),
        (["yes", "U.S."], "u.s.", "U.S."),
        (["yes", "U.S.", "no"], "A cat.", "A cat"),
        (["Two.", "A dog."], "two", "Two."),
        (["Two.", "A dog."], "A cat", "A cat."),
        (["yes"], "", ""),
    ],
)
@pytest.mark.parametrize("rule", ["exact", "text"])
def test_a_written_answer_is_spelled_as_in_training(answers, written, expected, rule):
    vocabulary = Vocabulary(["word"], answers, [1] * len(answers), len(answers), [""], rule)
    assert VLM(ModelConfig({}, vocabulary, channels=0)).respelled(written) == expected


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("backbone=resnet18", "its own vision tower"),
        ("backbone.tune=1", "takes no backbone.layer or tune"),
        ("model.prompt=Answer", "must have {question}"),
        ("model.lora_rank=-1", "lora_rank must be 0 or more"),
    ],
)
def test_settings_that_cannot_work_are_refused(override, reason, options, tmp_path, capsys):
    with pytest.raises(SystemExit):
        train(tmp_path, *options, override)
    assert reason in capsys.readouterr().err
