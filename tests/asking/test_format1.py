"""Checkpoints of format 1, which every later release must open. Never write these files again."""

import json
from pathlib import Path

import pytest
from PIL import Image

from vqa import Answerer

FOLDER = Path(__file__).parent / "format1"
ANSWERS = json.loads((FOLDER / "answers.json").read_bytes())


@pytest.mark.parametrize("name", ANSWERS)
def test_an_old_checkpoint_answers_as_it_did(name):
    picture = Image.new("RGB", (32, 32), "white")
    picture.paste((150, 0, 200), (4, 6, 16, 26))
    result = Answerer.load(FOLDER / f"{name}.ckpt").ask(picture, "What colour is the box?", top=20)
    assert dict(result.top) == pytest.approx(ANSWERS[name], abs=2e-3)
