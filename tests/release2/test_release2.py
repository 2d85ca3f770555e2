"""What release ff6ed24 stored opens whole, and its seeds give its results. record.py wrote `stored/`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests import support
from tests.release2 import record
from tests.sweeps.runs import report
from vqa import Answerer
from vqa.checkpoint import read_checkpoint
from vqa.cli import train

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
ROUNDING = 1e-4  # between two kinds of CPU
HALF_ROUNDING = 2e-3  # of what passes through float16
EVALUATE_KEYS = {"backbone_weights": "backbone_weights", "encoder_weights": "text_model"}
UPGRADE_STEPS = {  # the changelog's, which give the earlier model
    "memvqa": "attention.init_gain=1 model.controller_gain=3",
    "best": "fusion_model=null model.members=3 model.word_grounding=true",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Works in a copy of what was stored, with its feature cache."""
    shutil.copytree(STORED, tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")
    monkeypatch.setenv("VQA_CACHE_DIR", "cache")


def shards():
    return set(Path("cache/features").rglob("*.h5"))


def up_to_a_rotation(projection, widths):
    """P P^T of each part of the balanced memory. CPUs pick different bases for axes of equal variance."""
    return torch.block_diag(*(axes @ axes.T for axes in projection.split(widths)))


def assert_same_answers(folder, expected):
    assert record.answers(folder) == [pytest.approx(row, abs=HALF_ROUNDING) for row in expected]


def assert_asks_the_same(found, expected):
    assert found["top"] == pytest.approx(expected["top"], abs=HALF_ROUNDING)
    assert found["confidence"] == pytest.approx(expected["confidence"], abs=HALF_ROUNDING)
    assert found["calibrated"] == expected["calibrated"]


@pytest.mark.slow
@pytest.mark.parametrize("name", record.MODELS)
def test_a_checkpoint_scores_as_it_did_from_the_cache(name, stored):
    cached = shards()
    networks = [f"{EVALUATE_KEYS[key]}={path}" for key, path in record.NETWORKS.get(name, {}).items()]
    scored = support.evaluate("scored", f"checkpoint=checkpoints/{name}.ckpt", *record.DATA[1:], *networks)
    assert_same_answers(scored, EXPECTED["answers"][name])
    assert shards() == cached


@pytest.mark.parametrize("name", EXPECTED["asked"])
def test_a_checkpoint_answers_as_it_did_and_again_once_saved(name, stored):
    networks = record.NETWORKS.get(name, {})
    answerer = Answerer.load(f"checkpoints/{name}.ckpt", **networks)
    assert_asks_the_same(record.asked(answerer), EXPECTED["asked"][name])
    answerer.save("saved.ckpt")
    assert_asks_the_same(record.asked(Answerer.load("saved.ckpt", **networks)), EXPECTED["asked"][name])


def test_a_saved_folder_answers_as_it_did_and_can_forget_its_lesson(stored):
    answerer = Answerer.load("saved")
    assert_asks_the_same(record.asked(answerer), EXPECTED["asked"]["taught"])
    assert answerer.forget(answer="mauve") == 1
    assert_asks_the_same(record.asked(answerer), EXPECTED["asked"]["best"])


def test_a_checkpoint_keeps_its_split_and_its_reading_of_images_and_text(stored, capsys):
    expected = EXPECTED["scans"]
    for split in ("val", "test"):
        scored = support.evaluate(
            split, "checkpoint=checkpoints/scans.ckpt", *record.SCANS[1:], f"split={split}"
        )
        assert_same_answers(scored, expected[split])
    assert "kept no record" not in capsys.readouterr().out  # the moved table gives its images
    answerer = Answerer.load("checkpoints/scans.ckpt")
    assert_asks_the_same(record.asked(answerer, record.ASKED_OF_SCANS), expected["asked"])


# The cropped model is left out: a new run shows it the whole image.
@pytest.mark.parametrize("name", [name for name in record.MODELS if name not in ("guess", "vlm-cropped")])
def test_the_same_seed_gives_the_same_losses(name, stored):
    upgrade_step = UPGRADE_STEPS.get(name.partition("-")[0], "").split()
    run = record.train("run", *record.DATA, *record.MODELS[name].split(), *upgrade_step)
    assert record.losses(run) == pytest.approx(EXPECTED["losses"][name], abs=ROUNDING)


@pytest.mark.parametrize("name", record.RESUMED)
def test_a_stopped_run_continues_to_the_same_weights(name, stored):
    support.run(train.main, f"resume=stopped/{name}", *record.GO_ON)
    losses = record.losses(Path(f"stopped/{name}"))
    assert losses == pytest.approx(EXPECTED["losses"][f"{name}-continued"], abs=ROUNDING)
    ours = read_checkpoint(Path(f"stopped/{name}/checkpoints/last.ckpt"))
    theirs = read_checkpoint(Path(f"checkpoints/{name}-continued.ckpt"))
    assert ours["global_step"] == theirs["global_step"] > 7
    assert ours["state_dict"].keys() == theirs["state_dict"].keys()
    for key, value in theirs["state_dict"].items():
        found = ours["state_dict"][key]
        if (name, key) == ("best", "network.memory.projection"):
            widths = theirs["state_dict"]["network.memory._extra_state"]["cue_widths"]
            found, value = up_to_a_rotation(found, widths), up_to_a_rotation(value, widths)
        if torch.is_tensor(value):
            torch.testing.assert_close(found, value, rtol=0, atol=HALF_ROUNDING, msg=key)


@pytest.mark.slow
def test_a_finished_sweep_is_skipped_and_reported(stored):
    def contents():
        return {path: path.read_bytes() for path in Path("sweep").glob("*/**/*") if path.is_file()}

    before = contents()
    support.run(train.main, *record.SWEEP)
    assert contents() == before
    (row,) = report(Path("report"), "sweep")
    assert row["seeds"] == "2"
