import os
import signal
import subprocess
import sys

import pytest
import torch

from tests.support import TINY, log_rows, merged, metrics, run, train
from tests.training.comparing import assert_same_model
from vqa.checkpoint import write_checkpoint
from vqa.cli.train import main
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


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), *shapes, *RUN)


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


@pytest.mark.parametrize("steps", [[3], [5], [6], [9, 11, 15]])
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
def test_a_killed_slurm_job_resumes_by_itself_when_requeued(shapes, unbroken, tmp_path):
    def launch(*program, **environment):
        command = [sys.executable, *program, *merged(*TINY, *shapes, *RUN)]
        environment = os.environ | {"SLURM_JOB_ID": "7", **environment}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode

    script = ["-c", KILL_IN_STEP_8]
    assert launch(*script) == -signal.SIGKILL
    (run,) = (tmp_path / "outputs" / "slurm-7").iterdir()
    assert torch.load(run / "checkpoints" / "last.ckpt")["global_step"] == 8
    assert launch("-c", "from vqa.cli.train import main; main()", SLURM_RESTART_COUNT="1") == 0
    assert (run / "log" / "metrics-1.csv").exists()
    assert_same_run(run, unbroken)


def test_a_runs_folder_is_enough_to_resume(shapes, unbroken, tmp_path, monkeypatch):
    folder = tmp_path / "my run (1)"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        crash_at(patch, 8)
        train(folder, *shapes, *RUN)
    with pytest.raises(SystemExit):
        run(main, f"resume={folder}", "batch_size=5")  # refused, and not remembered
    run(main, f"resume={folder}")
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("change", ["batch_size=8", "seed=1", "memory=none", "answers=2"])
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


def test_a_resumed_run_takes_a_new_learning_rate(shapes, tmp_path):
    first = train(tmp_path / "first", *shapes)
    halted = train(tmp_path / "halted", *shapes, f"resume={first}", "trainer.max_epochs=2", "optim.lr=0")
    assert torch.load(halted / "checkpoints" / "last.ckpt")["global_step"] == 2
    assert_same_model(halted, first, "last", tolerance=0)


def test_a_command_typed_twice_in_one_slurm_allocation_keeps_both_runs(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run(main, *merged(*TINY, *shapes, "model=guess"))
    assert len(list(tmp_path.rglob("best.ckpt"))) == 2
