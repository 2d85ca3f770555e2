"""examples/own_model: two files from outside the package."""

import sys
from pathlib import Path

import pytest

from tests import support
from vqa import Answerer, VQAError

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model"


@pytest.mark.slow
def test_a_model_with_its_own_input_learns_is_scored_and_answers(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # --config-dir adds to both
    monkeypatch.setenv("PYTHONPATH", "")
    options = [f"--config-dir={EXAMPLE}", "model=palette", "batch_size=12", "trainer.max_epochs=8"]
    run = support.train(tmp_path / "run", *shapes, *options, f"cache_dir={tmp_path}")
    assert not list(tmp_path.rglob("*.h5"))  # it asks for no grids

    checkpoint = run / "checkpoints" / "best.ckpt"
    scored = support.evaluate(
        tmp_path / "test", f"checkpoint={checkpoint}", "split=test", "trust=true", "gallery=3"
    )
    rows = support.predictions(scored)
    assert [row["score"] for row in rows if "colour" in row["question"]] == [1] * 7

    pictures = Path(shapes[-1].partition("=")[2])
    answerer = Answerer.load(checkpoint, trust=True)
    assert all(answerer.ask(pictures / row["image"], row["question"]).answer == row["answer"] for row in rows)

    monkeypatch.setattr("palette.ColourHistogram.describe", lambda self: {"levels": 8})
    with pytest.raises(VQAError, match="trained with the input colours"):
        Answerer.load(checkpoint, trust=True)
