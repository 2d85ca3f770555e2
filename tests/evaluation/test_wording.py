import json

import pytest
import torch

from tests.support import evaluate, metrics, predictions, table, train
from vqa import Answerer, VQAError
from vqa.checkpoint import ModelConfig
from vqa.evaluation.wording import Wordings

ROWS = [
    ("a.png", "What colour is the box?", "red", "train"),
    ("b.png", "Is it big?", "yes", "train"),
    ("c.png", "what  COLOUR is the box", "red", "val"),
    ("c.png", "Is it big?", "no", "val"),
    ("c.png", "It is big?", "never", "val"),
]
EXPECTED = {"seen": {"accuracy": 50.0, "count": 2}, "unseen": {"accuracy": 0.0, "count": 1}}


def by_wording(folder):
    groups = metrics(folder)["val"]["by_wording"]
    return {name: {key: group[key] for key in ("accuracy", "count")} for name, group in groups.items()}


def test_wordings_are_told_apart_by_their_tokens_in_a_few_bytes_each():
    questions = [f"How many are in box {number}?" for number in range(3000)]
    text = Wordings.of(questions * 2).encode()
    assert len(text) < 3000 * 6
    asked = ["how many are in BOX 7", "How many are in box 3000?", "word " * 600, "?"]
    assert Wordings.decode(text).labels(asked) == ["seen", "unseen", "unseen", "unseen"]


@pytest.mark.slow
def test_every_evaluation_scores_seen_and_unseen_wording_apart(tmp_path, capsys):
    data = [*table(tmp_path / "questions.csv", ROWS), f"data.images={tmp_path}"]
    run = train(tmp_path / "run", *data, "model=guess")
    assert by_wording(run) == EXPECTED
    assert [row["wording"] for row in predictions(run)] == ["seen", "seen", "unseen"]
    assert "word for word" in capsys.readouterr().out
    assert by_wording(evaluate(tmp_path / "file", *data, f"predictions={run}/predictions.jsonl")) == EXPECTED

    # The checkpoint remembers, whatever has become of the training rows.
    best = run / "checkpoints" / "best.ckpt"
    Answerer.load(best).save_pretrained(tmp_path / "saved")
    table(tmp_path / "questions.csv", [("a.png", "It is big?", "no", "train"), *ROWS[2:]])
    assert by_wording(evaluate(tmp_path / "again", f"checkpoint={tmp_path / 'saved'}", *data)) == EXPECTED

    contents = torch.load(best)
    identity = ModelConfig.from_header(contents["vqa"]).identity()
    assert "big?" not in json.dumps(contents["vqa"])
    del contents["vqa"]["wordings"]
    assert ModelConfig.from_header(contents["vqa"]).identity() == identity
    torch.save(contents, best)
    assert "by_wording" not in metrics(evaluate(tmp_path / "older", f"checkpoint={best}"))["val"]

    contents["vqa"]["wordings"] = "AAAA"
    torch.save(contents, best)
    with pytest.raises(VQAError, match="damaged"):
        Answerer.load(best)
