"""A run's folder is its own, and what it holds outlives refusals, signals and divergence."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch

import vqa
from tests.support import (
    QUIET,
    TINY,
    best,
    contents,
    copied,
    evaluate,
    merged,
    metrics,
    predictions,
    run,
    table,
    train,
)
from tests.training.comparing import assert_same_model
from vqa.cli.train import main
from vqa.models import SAN, Model
from vqa.runs import folder
from vqa.runs.record import read_record

RUN = ["batch_size=16", "trainer.max_epochs=2"]  # 5 steps an epoch
DIVERGING = ["optim.lr=1e38", "optim.clip=null", "batch_size=8"]


@pytest.fixture
def finished(trained):
    return trained("trainer.max_epochs=2")


@pytest.fixture
def copy(finished, tmp_path):
    return copied(finished, tmp_path / "run")


def at_step(monkeypatch, step, action):
    """Calls `action(model)` within that training step."""

    def training_step(self, *arguments, original=Model.training_step):
        if self.global_step == step:
            action(self)
        return original(self, *arguments)

    monkeypatch.setattr(SAN, "training_step", training_step)


def test_two_commands_in_one_second_get_a_folder_each(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(folder, "_TIME", "day/second")
    for seed in (0, 1):
        run(main, *merged(*TINY, *shapes, "model=guess", f"seed={seed}"))
    seeds = {path.name: read_record(path).config["seed"] for path in Path("outputs/day").iterdir()}
    assert seeds == {"second": 0, "second-2": 1}


def test_a_folder_in_use_is_refused(shapes, tmp_path, capsys):
    with folder.locked(tmp_path, wait=False), pytest.raises(SystemExit):
        train(tmp_path, *shapes)
    assert "Another run is using" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "mistake", ["batch_size=0", "attention.layers=0", "data.questions=lost.csv", "resume=true seed=1"]
)
def test_a_refused_command_touches_nothing_of_a_finished_run(mistake, shapes, finished):
    before = contents(finished)
    with pytest.raises(SystemExit):
        train(finished, *shapes, *RUN, *mistake.split())
    assert contents(finished) == before


@pytest.mark.slow
def test_a_second_run_moves_the_first_aside_whole_and_can_start_from_it(shapes, copy):
    evaluate(copy / "test", f"checkpoint={best(copy)}", "split=test")
    first = contents(copy)
    (copy / "notes.txt").write_text("mine", encoding="utf-8")
    vqa.train(*TINY, *shapes, init_from=best(copy), output_dir=copy)
    assert contents(copy / "earlier-1") == first
    assert not (copy / "test").exists() and (copy / "notes.txt").exists()
    assert best(copy).read_bytes() != first["checkpoints/best.ckpt"]


def test_a_second_run_that_fails_loses_nothing(shapes, finished, copy, capsys):
    with pytest.raises(SystemExit):
        train(copy, *shapes, *DIVERGING)
    assert "Lower optim.lr" in capsys.readouterr().err
    assert contents(copy / "earlier-1") == contents(finished)
    assert not (copy / "metrics.json").exists()


def test_the_papers_backbone_is_said_to_be_the_less_accurate(shapes, tmp_path):
    folder = train(tmp_path, *shapes, "backbone=vgg16", "backbone.layer=null")
    assert "backbone=resnet50" in (folder / "train.log").read_text(encoding="utf-8").splitlines()[0]


def test_an_evaluation_never_mixes_with_a_run_or_an_earlier_evaluation(finished, copy):
    assert vqa.evaluate(best(copy), *QUIET, split="test", gallery=2, output_dir=copy)["questions"] == 21
    folder = copy / "evaluation"
    first = contents(folder)
    assert contents(finished).items() <= contents(copy).items() and "gallery.html" in first

    for mistake in ([f"checkpoint={best(copy)}", "split=nowhere"], ["predictions=lost.csv", "data=easy_vqa"]):
        with pytest.raises(SystemExit):
            evaluate(folder, *mistake)
    assert contents(folder) == first

    evaluate(folder, f"checkpoint={best(copy)}")
    assert contents(folder / "earlier-1") == first
    assert list(metrics(folder)) == ["val"] and not (folder / "gallery.html").exists()


def test_an_evaluation_leaves_a_trainers_checkpoints_and_takes_its_submissions_along(finished, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    checkpoint = Path(shutil.copy(best(finished), tmp_path / "checkpoints" / "epoch-1.ckpt"))
    evaluate(tmp_path, f"checkpoint={checkpoint}")
    assert checkpoint.exists()

    folder = tmp_path / "evaluation"
    for name in ("v2_OpenEnded_mscoco_test2015_lightningvqa_results.json", "visual7w_test_results.json"):
        (folder / name).write_text("[]", encoding="utf-8")
    first = contents(folder)
    evaluate(tmp_path, f"checkpoint={checkpoint}")
    assert contents(folder / "earlier-1") == first


def test_scoring_a_file_keeps_the_earlier_scores_and_the_file(shapes, finished, tmp_path):
    answers = Path(shutil.copy(finished / "predictions.jsonl", tmp_path))
    for _ in range(2):
        evaluate(tmp_path, *shapes, f"predictions={answers}")
    assert metrics(tmp_path) == metrics(tmp_path / "earlier-1")
    assert answers.read_bytes() == (finished / "predictions.jsonl").read_bytes()


def test_after_a_resume_that_fails_the_finished_run_stands(finished, copy):
    with pytest.raises(SystemExit):
        run(main, f"resume={copy}", "trainer.max_epochs=3", "optim.lr=1e38", "optim.clip=null")
    before, after = contents(finished), contents(copy)
    assert all(after[name] == before[name] for name in before if "log" not in name)


def test_a_resume_that_finds_a_better_model_keeps_the_finished_one(trained, tmp_path):
    finished = trained("trainer.limit_val_batches=0")  # so the last epoch's model is the best
    folder = copied(finished, tmp_path / "run")
    run(main, f"resume={folder}")
    assert not list(folder.glob("earlier-*"))  # nothing was left to train
    run(main, f"resume={folder}", "trainer.max_epochs=2")
    assert metrics(folder / "earlier-1") == metrics(finished)
    assert [torch.load(path)["vqa"]["epoch"] for path in (folder / "earlier-1/best.ckpt", best(folder))] == [
        1,
        2,
    ]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_prints_the_command_that_resumes(number, shapes, finished, tmp_path, capsys):
    handler = signal.getsignal(number)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
        at_step(patch, 6, lambda model: signal.raise_signal(number))
        train(tmp_path / "my run", *shapes, *RUN)
    assert ending.value.code == 128 + number
    assert signal.getsignal(number) == handler
    assert torch.load(tmp_path / "my run/checkpoints/last.ckpt")["global_step"] == 7

    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert program == "vqa-train"
    run(main, *arguments)
    assert_same_model(tmp_path / "my run", finished, "last", tolerance=0)


@pytest.mark.slow
def test_sigterm_ends_a_sweep_as_a_failure(shapes, tmp_path, monkeypatch):
    at_step(monkeypatch, 1, lambda model: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit) as ending:
        run(main, "-m", *merged(*TINY, *shapes, *RUN, "seed=0,1", f"hydra.sweep.dir={tmp_path}"))
    assert ending.value.code == 143
    assert [read_record(path.parent).status for path in tmp_path.glob("*/run.json")] == ["failed"]


@pytest.mark.skipif(os.name == "nt", reason="Slurm's signals")
def test_under_submitit_a_preempted_job_saves_and_lives_to_be_requeued(shapes, tmp_path, monkeypatch):
    """Slurm sends SIGTERM first, and later the signal at which submitit requeues the job and exits."""

    def requeue(number, frame):
        raise SystemExit(-1)

    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    signals = {1: signal.SIGTERM, 3: signal.SIGUSR2}

    def training_step(self, *arguments):
        if self.global_step in signals:
            signal.raise_signal(signals[self.global_step])
        return Model.training_step(self, *arguments)

    monkeypatch.setattr(SAN, "training_step", training_step)
    earlier = signal.signal(signal.SIGUSR2, requeue)
    with pytest.raises(SystemExit) as ending:
        train(tmp_path, *shapes, *RUN)
    signal.signal(signal.SIGUSR2, earlier)
    assert ending.value.code == -1
    assert torch.load(tmp_path / "checkpoints" / "last.ckpt")["global_step"] == 2


def test_weights_that_diverge_between_log_steps_are_never_saved(shapes, tmp_path, monkeypatch, capsys):
    at_step(monkeypatch, 6, lambda model: model.network.head[1].bias.data.fill_(torch.nan))
    with pytest.raises(SystemExit) as ending:
        train(tmp_path, *shapes, *RUN, "save_every=1")
    assert ending.value.code == 1 and "diverged" in capsys.readouterr().err
    last = torch.load(tmp_path / "checkpoints" / "last.ckpt")
    assert last["global_step"] == 6
    assert all(tensor.isfinite().all() for tensor in last["state_dict"].values())


@pytest.mark.slow
def test_the_score_to_beat_is_taken_again_when_validation_has_changed(tmp_path):
    def data(*val):
        rows = [("t.png", word, word, "train") for word in "abcdefg"]
        return table(tmp_path / "q.csv", rows + [("v.png", *row, "val") for row in val])

    options = ["model=blind", "model.dropout=0", "optim.schedule=constant", "optim.warmup=0"]
    (untrained,) = predictions(train(tmp_path / "run", *data(("a", "a")), *options, "optim.lr=0"))
    first = train(tmp_path / "run", *data(("a", untrained["answer"])), *options, "optim.lr=0")
    assert metrics(first)["val"]["accuracy"] == 100

    harder = data(*((word, word) for word in "abcdefg"), ("a", "never seen"))
    resumed = train(first, *harder, *options, "resume=true", "optim.lr=0.1", "trainer.max_epochs=15")
    assert metrics(resumed)["val"]["accuracy"] == 87.5


@pytest.mark.slow
def test_resuming_with_another_text_model_of_the_same_width_is_refused(shapes, tmp_path, capsys):
    from transformers import AutoModel

    stored = Path(__file__).parents[1] / "release1" / "stored" / "text"
    other = shutil.copytree(stored, tmp_path / "other")
    AutoModel.from_config(AutoModel.from_pretrained(stored).config).save_pretrained(other)
    first = train(tmp_path / "run", *shapes, "encoder=pretrained", f"text_model={stored}")
    with pytest.raises(SystemExit):
        run(main, f"resume={first}", f"text_model={other}", "trainer.max_epochs=2")
    assert "other settings (text_model)" in capsys.readouterr().err
