"""What release dd505d0 stored opens whole, and its seeds give its results. record.py wrote `stored/`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests import support
from tests.data.official_files import write_all
from tests.release1 import record
from tests.sweeps.runs import report
from vqa import Answerer
from vqa.checkpoint import read_checkpoint
from vqa.cli import train

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
# What that release gave MemVQA on small data sets.
MEMVQA_RECIPE = (
    "optim.name=adamw optim.lr=1e-3 optim.weight_decay=0.05 optim.schedule=cosine optim.warmup=0.05 "
    "attention.init_gain=1"
)
ROUNDING = 1e-4  # between two kinds of CPU


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Works in a copy of what was stored, where extracting a picture fails."""
    shutil.copytree(STORED, tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")
    monkeypatch.setenv("VQA_CACHE_DIR", "cache")
    monkeypatch.delattr("vqa.features.extractor.Extractor.run")


def assert_same_answers(folder, name):
    found = record.answers(folder)
    assert found == [pytest.approx(row, abs=ROUNDING) for row in EXPECTED["answers"][name]]


def test_the_checkpoints_name_all_24_classes():
    headers = [torch.load(path)["vqa"] for path in (STORED / "checkpoints").iterdir()]
    settings = [keys for header in headers for keys in [header["data"], *header["parts"].values()]]
    assert {header["format"] for header in headers} == {1}
    assert len({keys["_target_"] for keys in settings if keys}) == 24


@pytest.mark.slow
@pytest.mark.parametrize("name", record.MODELS)
def test_a_checkpoint_scores_as_it_did_from_the_cache(name, stored):
    moved = [*record.DATA[1:], "text_model=text"]
    assert_same_answers(support.evaluate("scored", f"checkpoint=checkpoints/{name}.ckpt", *moved), name)


@pytest.mark.slow
def test_each_data_sets_checkpoint_scores_as_it_did(stored, with_wordnet):
    write_all(Path("official"))
    for name in record.DATA_SETS:
        scored = support.evaluate(name, f"checkpoint=checkpoints/{name}.ckpt", "data_dir=official")
        assert_same_answers(scored, name)


@pytest.mark.parametrize("name", EXPECTED["asked"])
def test_a_checkpoint_answers_as_it_did_and_again_once_saved(name, stored):
    for path in (f"checkpoints/{name}.ckpt", "saved.ckpt"):
        answerer = Answerer.load(path, encoder_weights="text")
        result = answerer.ask(*record.ASKED, top=20)
        assert dict(result.top) == pytest.approx(EXPECTED["asked"][name], abs=2e-3)
        answerer.save("saved.ckpt")


@pytest.mark.parametrize("name", [name for name in record.MODELS if name != "guess"])
def test_the_same_seed_gives_the_same_losses(name, stored):
    recipe = ["profile=paper", *(MEMVQA_RECIPE.split() if "memvqa" in name else [])]
    run = support.train("run", *record.SMALL, *recipe, *record.MODELS[name].split(), "trainer.max_epochs=2")
    assert record.losses(run) == pytest.approx(EXPECTED["losses"][name], abs=ROUNDING)


@pytest.mark.parametrize("name", record.RESUMED)
def test_a_stopped_run_continues_to_the_same_weights(name, stored):
    support.run(train.main, f"resume=stopped/{name}", *record.GO_ON)
    ours = read_checkpoint(Path(f"stopped/{name}/checkpoints/last.ckpt"))
    theirs = read_checkpoint(Path(f"checkpoints/{name}-continued.ckpt"))
    assert ours["global_step"] == theirs["global_step"] == 15
    assert ours["state_dict"].keys() == theirs["state_dict"].keys()
    for key, value in theirs["state_dict"].items():
        if torch.is_tensor(value):
            tolerance = 2e-3 if value.dtype == torch.float16 else ROUNDING
            torch.testing.assert_close(ours["state_dict"][key], value, rtol=0, atol=tolerance, msg=key)
        else:
            assert ours["state_dict"][key] == value


@pytest.mark.slow
def test_a_finished_sweep_is_skipped_and_reported(stored, capsys, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in Path("sweep").glob("*/**/*") if path.is_file()}

    before = contents()
    sweep = [*record.SWEEP, "profile=paper"]  # that release's defaults
    support.run(train.main, *sweep)
    assert contents() == before
    assert capsys.readouterr().out.count("Finished earlier, at commit dd505d0") == 2

    support.run(train.main, *support.merged(*sweep, "seed=2", "data.reader_version=1"))
    monkeypatch.setattr("vqa.reporting.sweep.formats.build_plots", lambda report: [])
    (row,) = report(Path("report"), "sweep")
    assert row["seeds"] == "3"  # the new seed joins the two old ones
