import json
from types import SimpleNamespace

import numpy as np
import pytest

from vqa.confidence.assessor import Assessor
from vqa.data.example import Example
from vqa.datamodules.scoring import score_answers
from vqa.evaluation.outputs import read_rows
from vqa.result import Answer

DATASET = SimpleNamespace(scoring="exact", task="open_ended", metric=None, notes=lambda split: {})
EXAMPLES = [Example(row, f"{row}.png", "Is it?", truth) for row, truth in enumerate(["yes"] * 3 + ["no"])]


def scored(folder, **keys):
    return score_answers(
        DATASET,
        "test",
        EXAMPLES,
        {row: Answer([("yes", 0.9)]) for row in range(4)},
        is_answerable=np.ones(4, bool),
        seen={},
        wordings=None,
        classes=None,
        skipped_images=0,
        folder=folder,
        assessor=Assessor(),
        risk=None,
        shown_instead={},
        **keys,
    )


def test_the_score_on_new_images_stands_beside_the_total(tmp_path, capsys):
    keys = {"is_trained": np.array([True, True, False, False]), "left_out_trained": 7}
    for summary in (scored(None, **keys), scored(tmp_path, **keys)):
        assert (summary["accuracy"], summary["left_out_trained"]) == (75, 7)
        assert summary["new_images"] == {"accuracy": 50, "count": 2}
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == {"test": summary}
    assert [row["trained_image"] for row in read_rows(tmp_path)] == [True, True, False, False]
    endings = [line.split()[-2:] for line in capsys.readouterr().out.splitlines()]
    assert ["50.00", "2"] in endings
    assert any(ending[-1] == "7" for ending in endings)


@pytest.mark.parametrize(("is_trained", "expected"), [(False, None), (True, {"count": 0})])
def test_no_image_or_every_image_was_trained_on(tmp_path, is_trained, expected):
    assert scored(tmp_path, is_trained=[is_trained] * 4).get("new_images") == expected
    assert ("trained_image" in read_rows(tmp_path)[0]) == is_trained
