import pytest
import torch

from tests.support import evaluate, metrics, predictions
from vqa.migrations.checkpoints import CHECKPOINT_FORMAT

COMBINATIONS = [
    "model=san encoder=lstm attention.layers=3 memory=lrua",
    "model=san attention=coattention memory=literal",
    "model=san encoder=bilstm attention=dot memory=exemplar",
    "model=memvqa attention=stacked encoder=pretrained memory=none",
    "model=memvqa encoder.hidden=grid attention.project=false memory=exemplar",
    "model=memvqa attention=none targets=soft optim.name=sgd optim.clip_each_tensor=true",
    "model=blind memory=exemplar",
    "model=guess",
    "model=ensemble regularization.region_dropout=0.5",
    "model=recall encoder=lstm attention=stacked memory=lrua",
]


@pytest.mark.slow
@pytest.mark.parametrize("choice", COMBINATIONS)
def test_trains_and_its_checkpoint_scores_the_same(choice, trained, tmp_path):
    run = trained(*choice.split())
    assert metrics(run)["val"]["questions"] == 21
    assert "val/accuracy" in (run / "log" / "metrics.csv").read_text(encoding="utf-8")
    assert (
        torch.load(run / "checkpoints" / "last.ckpt", weights_only=True)["vqa"]["format"] == CHECKPOINT_FORMAT
    )

    # Another batch size gives every question other batch mates and other padding.
    again = evaluate(tmp_path / "again", f"checkpoint={run}/checkpoints/best.ckpt", "batch_size=1")
    assert metrics(again) == metrics(run)
    for alone, batched in zip(predictions(again), predictions(run), strict=True):
        assert alone["answer"] == batched["answer"]
        assert alone["confidence"] == pytest.approx(batched["confidence"], abs=1e-4)
