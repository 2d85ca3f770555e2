"""What was stored in format 3 opens whole. record.py wrote `stored/`."""

import json
import shutil
from pathlib import Path

import pytest

from tests import support
from tests.release2 import record as release2
from tests.release2.test_release2 import ROUNDING, assert_asks_the_same, assert_same_answers
from tests.release3 import record
from vqa import Answerer
from vqa.cli import train

EXPECTED = json.loads((record.STORED / "expected.json").read_bytes())


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    record.copy_inputs(tmp_path)
    shutil.copytree(record.STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", record.MODELS)
def test_a_checkpoint_answers_as_it_did(name):
    answerer = Answerer.load(f"{name}.ckpt", **record.NETWORKS.get(name, {}))
    assert_asks_the_same(record.asked(name, answerer), EXPECTED["asked"][name])


def test_a_checkpoint_keeps_its_split_and_its_grey_levels():
    scored = support.evaluate("scored", "checkpoint=scans.ckpt", *release2.SCANS[1:])
    assert_same_answers(scored, EXPECTED["answers"]["scans"])


def test_a_saved_folder_answers_as_it_did_and_can_forget_its_lesson():
    answerer = Answerer.load("saved")
    assert_asks_the_same(record.asked("saved", answerer), EXPECTED["asked"]["saved"])
    assert answerer.forget(answer="mauve") == 1
    assert_asks_the_same(record.asked("best", answerer), EXPECTED["asked"]["best"])


def test_a_stopped_run_continues_with_the_same_losses():
    support.run(train.main, "resume=stopped", *release2.GO_ON)
    assert release2.losses(Path("stopped")) == pytest.approx(EXPECTED["continued"], abs=ROUNDING)
