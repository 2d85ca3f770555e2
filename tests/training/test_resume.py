import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from tests import support
from tests.support import TINY, contents, log_rows, merged, metrics, run, train
from tests.training.comparing import assert_same_model
from vqa.checkpoint import write_checkpoint
from vqa.cli.train import main
from vqa.runs.record import read_record
from vqa.training.saving import Saver

pytestmark = pytest.mark.slow

RUN = [
    "model=memvqa",
    "batch_size=16",
    "trainer.max_epochs=3",
    "save_every=2",
    "optim.noise=1e-6",
    "trainer.log_every_n_steps=1",
]  # 5 steps an epoch


@pytest.fixture
def unbroken(trained):
    return trained(*RUN)


def assert_same_run(run, unbroken):
    for name in ("last", "best"):
        assert_same_model(run, unbroken, name, tolerance=0)
    assert metrics(run) == metrics(unbroken)


def logged_losses(run):
    """By step, from every part of the log."""
    rows = [row for path in run.glob("log/metrics*.csv") for row in log_rows(path)]
    return dict(sorted((int(row["step"]), row["train/loss"]) for row in rows if row["train/loss"]))


def crash_at(monkeypatch, step):
    hook = Saver.on_train_batch_end

    def crashing(self, trainer, *arguments):
        if trainer.global_step == step:
            raise ZeroDivisionError
        hook(self, trainer, *arguments)

    monkeypatch.setattr(Saver, "on_train_batch_end", crashing)


@pytest.mark.parametrize("steps", [[3, 5, 6], [9, 11, 15]])
def test_a_crashed_run_resumes_exactly(steps, shapes, unbroken, tmp_path, monkeypatch):
    for step in steps:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            crash_at(patch, step)
            train(tmp_path, *shapes, *RUN, "resume=true")
    assert_same_run(train(tmp_path, *shapes, *RUN, "resume=true"), unbroken)
    assert logged_losses(tmp_path) == logged_losses(unbroken)
    assert list(logged_losses(tmp_path)) == list(range(1, 16))


def test_a_run_stopped_within_an_epoch_can_be_extended(shapes, tmp_path):
    options = [*shapes, *RUN, "optim.schedule=exponential"]  # a cosine depends on the run's planned length
    whole = train(tmp_path / "whole", *options)
    train(tmp_path / "cut", *options, "trainer.max_steps=7")
    for _ in range(2):  # the second time, nothing is left to do
        assert_same_run(train(tmp_path / "cut", *options, "resume=true"), whole)


def test_accumulated_gradients_and_an_exemplar_memory_resume_exactly(shapes, tmp_path, monkeypatch):
    options = [*shapes, *RUN, "memory=exemplar", "trainer.accumulate_grad_batches=2"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        crash_at(patch, 5)
        train(tmp_path / "broken", *options)
    assert_same_run(train(tmp_path / "broken", *options, "resume=true"), train(tmp_path / "whole", *options))


KILL_IN_STEP_8 = """
import os, signal
from vqa.cli.train import main
from vqa.models import Model

def deadly(self, *arguments, step=Model.training_step):
    return os.kill(os.getpid(), signal.SIGKILL) if self.global_step == 8 else step(self, *arguments)

Model.training_step = deadly
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGKILL")
def test_a_killed_slurm_job_goes_on_when_requeued_or_submitted_again(shapes, unbroken, tmp_path, monkeypatch):
    arguments = merged(*TINY, *shapes, *RUN)
    (tmp_path / "requeued").mkdir()
    monkeypatch.chdir(tmp_path / "requeued")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    script = f"import sys; sys.argv[0] = 'vqa'{KILL_IN_STEP_8}"  # the command line names the folder
    killed = subprocess.run([sys.executable, "-c", script, *arguments], check=False)
    assert killed.returncode == -signal.SIGKILL
    (folder,) = Path("outputs/slurm-7").iterdir()
    assert torch.load(folder / "checkpoints" / "last.ckpt")["global_step"] == 8
    support.copied(Path(), tmp_path / "submitted")

    for name, job, restarts in [("requeued", "7", "1"), ("submitted", "8", "0")]:
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        run(main, *arguments)
        assert list(Path("outputs").glob("*/*")) == [folder]
        assert (folder / "log" / "metrics-1.csv").exists()
        assert_same_run(folder, unbroken)


def test_a_run_resumes_by_its_stored_settings_when_the_files_of_conf_have_changed(shapes, tmp_path):
    preset = tmp_path / "conf" / "experiment" / "mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text("# @package _global_\nmodel: {dropout: 0.1}\noptim: {lr: 0.02}", encoding="utf-8")
    command = [*shapes, f"hydra.searchpath=[file://{preset.parents[1]}]", "experiment=mine", "resume=true"]
    folder = train(tmp_path / "run", *command)
    preset.write_text("# @package _global_\nmodel: {dropout: 0.2}", encoding="utf-8")
    train(folder, *command, "trainer.max_epochs=2")
    preset.unlink()
    run(main, f"resume={folder}", "trainer.max_epochs=3")
    record = read_record(folder)
    assert (record.config["optim"]["lr"], record.choices["experiment"]) == (0.02, "mine")
    assert torch.load(folder / "checkpoints" / "last.ckpt")["global_step"] == 3


def test_from_another_working_folder_a_run_goes_on_with_the_table_that_it_began_with(tmp_path, monkeypatch):
    for name, answers in [("first", ["a", "b"]), ("first/runs", ["b", "a"])]:
        (tmp_path / name).mkdir()
        rows = [(f"{word}.png", word, answer, "train") for word, answer in zip("xy", answers, strict=True)]
        support.table(tmp_path / name / "q.csv", rows)
    monkeypatch.chdir(tmp_path / "first")
    train("runs/one", "model=blind", "data=custom", "data.questions=q.csv", "data.val_fraction=0")
    monkeypatch.chdir("runs")
    run(main, "resume=one", "trainer.max_epochs=2")
    last = torch.load("one/checkpoints/last.ckpt")
    assert (last["global_step"], last["vqa"]["data"]["questions"]) == (2, str(tmp_path / "first" / "q.csv"))


def test_resuming_after_training_labels_or_images_were_corrected_is_refused(tmp_path, capsys):
    data = support.shapes(tmp_path, images=(4, 1, 1))
    folder = train(tmp_path / "run", *data, "resume=true")
    before = contents(folder)
    table = tmp_path / "questions.csv"
    text = table.read_text(encoding="utf-8")
    # Two labels change places, so that every answer is as frequent as before.
    swapped = text.replace("?,red,train", "?,x,train").replace("?,blue,train", "?,red,train")
    table.write_text(swapped.replace("?,x,train", "?,blue,train"), encoding="utf-8")
    with pytest.raises(SystemExit):
        train(folder, *data, "resume=true")
    assert "training questions have changed" in capsys.readouterr().err

    table.write_text(text, encoding="utf-8")
    Image.new("RGB", (48, 32)).save(tmp_path / "pictures" / "train0.png")
    with pytest.raises(SystemExit):
        train(folder, *data, "resume=true")
    assert "training images have changed" in capsys.readouterr().err
    assert contents(folder) == before


def test_resuming_after_the_choices_were_corrected_is_refused(tmp_path, capsys):
    def data(wrong):
        rows = f"image,question,answer,A,B\na.png,Which?,oak,oak,{wrong}\nb.png,Which?,tin,oak,tin\n"
        (tmp_path / "q.csv").write_text(rows, encoding="utf-8")
        return ["model=blind", "data=custom", f"data.train={tmp_path / 'q.csv'}", "data.val_fraction=0"]

    folder = train(tmp_path / "run", *data("wax"), "resume=true")
    with pytest.raises(SystemExit):
        train(folder, *data("tin"), "resume=true")
    assert "training questions have changed" in capsys.readouterr().err


@pytest.mark.parametrize(("typed", "examples"), [([], None), (["logger.examples=16"], 16)])
def test_a_released_runs_default_number_of_examples_is_not_taken_as_a_request(typed, examples, tmp_path):
    stored = json.loads((Path(__file__).parents[1] / "release2/stored/stopped/memvqa/run.json").read_bytes())
    stored["config"]["logger"] = {"name": "wandb", "examples": 16}
    stored["overrides"] += typed
    (tmp_path / "run.json").write_text(json.dumps(stored), encoding="utf-8")
    assert read_record(tmp_path).config["logger"]["examples"] == examples


def test_a_resumed_run_takes_another_logger_and_trainer(unbroken, capsys):
    run(main, f"resume={unbroken}", "logger=wandb", "trainer=ddp", "--cfg", "job")
    config = yaml.safe_load(capsys.readouterr().out)
    trainer = config["trainer"]
    assert (config["logger"]["project"], trainer["strategy"], trainer["max_epochs"]) == ("vqa", "ddp", 3)


def test_a_runs_folder_is_enough_to_resume(shapes, unbroken, tmp_path, monkeypatch):
    folder = tmp_path / "my run (1)"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        crash_at(patch, 8)
        train(folder, *shapes, *RUN)
    with pytest.raises(SystemExit):
        run(main, f"resume={folder}", "batch_size=5")  # refused, and not remembered
    run(main, f"resume={folder}")
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("change", ["batch_size=8", "seed=1", "memory=none", "answers=2", "sizes.hidden=32"])
def test_resuming_with_other_settings_is_refused(change, shapes, unbroken, tmp_path, capsys):
    with pytest.raises(SystemExit):
        train(tmp_path, *shapes, *RUN, change, f"resume={unbroken}")
    assert "was trained with other settings" in capsys.readouterr().err


def test_a_failed_save_keeps_the_earlier_checkpoint(tmp_path):
    write_checkpoint({"step": 1}, tmp_path / "last.ckpt")
    with pytest.raises(Exception, match=r"pickle|local"):
        write_checkpoint({"step": lambda: 2}, tmp_path / "last.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]
    assert torch.load(tmp_path / "last.ckpt") == {"step": 1}


def test_a_resumed_run_takes_a_new_learning_rate(shapes, trained, tmp_path):
    first = trained()
    halted = train(tmp_path / "halted", *shapes, f"resume={first}", "trainer.max_epochs=2", "optim.lr=0")
    assert torch.load(halted / "checkpoints" / "last.ckpt")["global_step"] == 10
    assert_same_model(halted, first, "last", tolerance=0)


def test_a_command_typed_twice_in_one_slurm_allocation_keeps_both_runs(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run(main, *merged(*TINY, *shapes, "model=guess"))
    assert len(list(tmp_path.rglob("best.ckpt"))) == 2
