import pytest
import torch
from pytorch_lightning import Callback

from tests.support import evaluate, metrics, predictions, train
from vqa import Answerer
from vqa.training import fitting

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = ["trainer.accelerator=gpu", "batch_size=8"]
MODELS = ["model=san", "model=san encoder=lstm", "model=memvqa", "model=san attention=dot memory=exemplar"]


class NoWaiting(Callback):
    """Makes torch raise if the host waits for the device from step 2 to step 7, loading included."""

    def on_train_batch_start(self, trainer, model, batch, index):
        assert batch.regions.values.dtype == torch.float16 and batch.regions.values.is_cuda
        assert trainer.precision == "bf16-mixed" and trainer.optimizers[0].defaults["fused"]
        torch.cuda.set_sync_debug_mode("error" if 2 <= index < 8 else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("resident", ["true", "false"])
@pytest.mark.parametrize("choice", MODELS)
def test_a_step_never_waits_for_the_device(choice, resident, shapes, tmp_path, monkeypatch):
    fit = fitting.train
    monkeypatch.setattr(
        fitting, "train", lambda settings, folder, *_: fit(settings, folder, [], [NoWaiting()])
    )
    run = train(tmp_path, *shapes, *GPU, *choice.split(), f"grids_on_device={resident}")
    assert metrics(run)["val"]["questions"] == 21


@pytest.mark.parametrize("choice", [*MODELS, "model=memvqa memory=literal", "model=guess"])
def test_a_gpu_checkpoint_answers_the_same_on_the_cpu(choice, shapes, tmp_path):
    run = train(tmp_path / "run", *shapes, *GPU, *choice.split(), "trainer.max_epochs=3")
    on_cpu = evaluate(tmp_path / "cpu", f"checkpoint={run}/checkpoints/best.ckpt")
    confidences = [[row["confidence"] for row in predictions(folder)] for folder in (run, on_cpu)]
    assert confidences[0] == pytest.approx(confidences[1], abs=5e-3)


def test_resuming_and_teaching(shapes, tmp_path):
    options = [
        *shapes,
        *GPU,
        "memory=exemplar",
        "optim.schedule=constant",
        "optim.warmup=0",
        "trainer.max_epochs=2",
    ]
    whole = train(tmp_path / "whole", *options)
    train(tmp_path / "broken", *options, "trainer.max_steps=12")
    broken = train(tmp_path / "broken", *options, "resume=true")
    weights = [
        torch.load(run / "checkpoints" / "last.ckpt")["state_dict"]["head.1.weight"]
        for run in (whole, broken)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-3)  # atomic additions make a GPU's sums vary

    answerer, picture = (
        Answerer.load(whole / "checkpoints" / "best.ckpt", "cuda"),
        torch.zeros(8, 8, 3).byte().numpy(),
    )
    answerer.teach(picture, "What is this?", "night")
    assert answerer.ask(picture, "What is this?").answer == "night"
    assert answerer.forget("night") == 1
