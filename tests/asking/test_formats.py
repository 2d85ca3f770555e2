"""Checkpoints and saved folders of each format, for every later release to open. Never write them again."""

import json
from pathlib import Path

import pytest
from PIL import Image

from vqa import Answerer

HERE = Path(__file__).parent
FORMAT_1, FORMAT_2 = (json.loads((HERE / f"format{n}" / "answers.json").read_bytes()) for n in (1, 2))


def ask(path):
    picture = Image.new("RGB", (32, 32), "white")
    picture.paste((150, 0, 200), (4, 6, 16, 26))
    return Answerer.load(path).ask(picture, "What colour is the box?", top=20)


@pytest.mark.parametrize("name", FORMAT_1)
def test_format_1_answers_as_it_did_and_gives_its_softmax(name):
    result = ask(HERE / "format1" / f"{name}.ckpt")
    assert dict(result.top) == pytest.approx(FORMAT_1[name], abs=2e-3)
    assert (result.confidence, result.calibrated) == (result.top[0][1], False)


@pytest.mark.parametrize("name", FORMAT_2)
def test_format_2_answers_as_it_did_and_keeps_its_calibration(name):
    result = ask(HERE / "format2" / name)
    expected = FORMAT_2[name]
    assert dict(result.top) == pytest.approx(expected["top"], abs=2e-3)
    assert result.confidence == pytest.approx(expected["confidence"], abs=2e-3)
    assert (result.calibrated, result.warnings) == (expected["calibrated"], expected["warnings"])
