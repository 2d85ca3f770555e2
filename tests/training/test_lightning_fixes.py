"""Each workaround, with the behaviour of Lightning's that it is for. When one of these fails, drop it."""

import os
import signal

import pytest
import torch
from lightning_fabric.plugins import TorchCheckpointIO
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.demos import BoringModel
from pytorch_lightning.loggers import CSVLogger

from tests.support import log_rows
from vqa.training.lightning_fixes import (
    Quiet,
    SafeCheckpointIO,
    keep_earlier_log,
    leave_signals_alone,
    place_between_batches,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def trainer_with(*callbacks, **options):
    bare = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    sizes = {"max_epochs": 2, "limit_train_batches": 3, "limit_val_batches": 0}
    return Trainer(accelerator="cpu", callbacks=list(callbacks), **bare | sizes | options)


def test_lightning_saves_through_another_file_system(tmp_path, monkeypatch):
    sources = []
    for name in ("rename", "replace"):
        move = getattr(os, name)
        monkeypatch.setattr(os, name, lambda a, b, move=move: sources.append(os.fspath(a)) or move(a, b))
    for io in (TorchCheckpointIO(), SafeCheckpointIO()):
        io.save_checkpoint({"step": 1}, tmp_path / "last.ckpt")
    assert [source.startswith(str(tmp_path)) for source in sources] == [False, True]


def test_lightning_takes_sigterm_and_exits_as_a_success():
    terminate = LambdaCallback(on_train_batch_start=lambda *_: signal.raise_signal(signal.SIGTERM))
    earlier = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(SystemExit) as ending:
            trainer_with(terminate).fit(BoringModel())
        assert not ending.value.code

        trainer = trainer_with(terminate)
        leave_signals_alone(trainer)
        trainer.fit(BoringModel())
        assert trainer.global_step == 6
    finally:
        signal.signal(signal.SIGTERM, earlier)


def test_lightning_miscounts_when_a_run_that_max_steps_stopped_is_resumed(tmp_path):
    def save(trainer, *_):
        trainer.save_checkpoint(tmp_path / "last.ckpt")

    def steps_when_resumed():
        trainer = trainer_with()
        trainer.fit(BoringModel(), ckpt_path=tmp_path / "last.ckpt")
        return trainer.global_step

    trainer_with(LambdaCallback(on_train_epoch_end=save), max_steps=2).fit(BoringModel())
    assert steps_when_resumed() != 6
    checkpoint = torch.load(tmp_path / "last.ckpt")
    place_between_batches(checkpoint, epoch=0, offset=2)
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert steps_when_resumed() == 6


def test_the_csv_logger_starts_its_file_afresh(tmp_path):
    def log(step):
        logger = CSVLogger(tmp_path, name="log", version="")
        logger.log_metrics({"loss": 1}, step)
        logger.save()
        return sorted(row["step"] for path in tmp_path.glob("log/*.csv") for row in log_rows(path))

    assert [log(1), log(2)] == [["1"], ["2"]]
    keep_earlier_log(tmp_path)
    assert log(3) == ["2", "3"]


def test_lightning_gives_advice_that_does_not_apply(tmp_path, recwarn):
    def is_advised(*callbacks):
        recwarn.clear()
        trainer_with(*callbacks, logger=CSVLogger(tmp_path)).fit(BoringModel())
        return any("smaller than the logging interval" in str(item.message) for item in recwarn)

    assert is_advised()
    assert not is_advised(Quiet())
