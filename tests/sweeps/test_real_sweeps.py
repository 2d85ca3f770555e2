"""Sweeps of the real train.py, on made-up pictures."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests import support
from tests.sweeps.runs import report
from tests.sweeps.wandb_files import offline_runs
from vqa.cli.entry import CONFIG_DIR
from vqa.cli.train import main
from vqa.reporting.sweep import formats
from vqa.reporting.wandb_dashboard import CURVES
from vqa.runs.record import read_record

pytestmark = pytest.mark.slow

OFFLINE = ["logger=wandb", "logger.offline=true"]


def sweep(*overrides):
    support.run(main, "-m", *support.merged(*support.TINY, "hydra.sweep.dir=sweep", *overrides))


def sweep_in_a_new_process(*overrides):
    arguments = support.merged(*support.TINY, "hydra.sweep.dir=sweep", *overrides)
    done = subprocess.run(
        [sys.executable, CONFIG_DIR.parent / "train.py", "-m", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_from_a_sweep_with_a_failed_job_to_its_test_scores(hydra_workspace, monkeypatch):
    monkeypatch.setattr(formats, "build_plots", lambda report: [])
    command = [*support.shapes(Path("my (data)")), "attention.layers=0,1,2"]
    with pytest.raises(SystemExit):
        sweep(*command)
    rows = report(Path("out"), "sweep", "--baseline", "attention.layers=1")
    assert [(row["attention.layers"], row["failed"]) for row in rows] == [("0", "1"), ("1", "0"), ("2", "0")]
    run = next(
        path
        for path in hydra_workspace.glob("sweep/*/")
        if "attention.layers=2" in read_record(path).overrides
    )
    assert float(rows[2]["accuracy"]) == pytest.approx(support.metrics(run)["val"]["accuracy"], abs=1e-4)

    trained = (run / "checkpoints" / "best.ckpt").stat().st_mtime_ns
    sweep(*command, "attention.layers=1,2")
    assert (run / "checkpoints" / "best.ckpt").stat().st_mtime_ns == trained

    # The runs named their data by a relative path; a report works from any folder.
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(hydra_workspace / "out")
        rows = report(Path(), "../sweep", "--split", "test")
        expected = support.evaluate(
            hydra_workspace / "direct", f"checkpoint={run}/checkpoints/best.ckpt", "split=test"
        )
        assert support.predictions(run / "test") == support.predictions(expected)
        elsewhere.setattr("vqa.training.evaluating.evaluate", lambda *_: pytest.fail("evaluated again"))
        again = report(
            Path(), "../sweep", "--split", "test", "--predictions", f"Same={expected}/predictions.jsonl"
        )
        assert rows[2]["accuracy"] == again[2]["accuracy"] == again[3]["accuracy"]

        os.utime(run / "test" / "metrics.json", (0, 0))  # as if the run had been trained further
        with pytest.raises(pytest.fail.Exception, match="evaluated again"):
            report(Path(), "../sweep", "--split", "test")


def test_a_finished_job_is_trained_again_once_its_data_has_changed(hydra_workspace, capsys):
    data = support.shapes(Path("data"), images=(4, 2, 1))
    sweep(*data)
    (run,) = Path("sweep").glob("*/")
    first = (run / "checkpoints" / "best.ckpt").read_bytes()

    with Path("data/questions.csv").open("a", encoding="utf-8") as file:
        file.write("train0.png,Is it new?,yes,train\n")
    sweep(*data)
    assert "The questions have changed" in capsys.readouterr().out
    Image.new("RGB", (48, 32)).save("data/pictures/val0.png")
    sweep(*data)
    assert "The pictures have changed" in capsys.readouterr().out
    sweep(*data)
    assert "Finished earlier" in capsys.readouterr().out

    assert len(list(run.glob("earlier-*"))) == 2
    assert (run / "earlier-1" / "checkpoints" / "best.ckpt").read_bytes() == first
    assert (run / "checkpoints" / "best.ckpt").read_bytes() != first


def test_wandb_gets_what_the_dashboard_shows(shapes, wandb_client):
    sweep(*shapes, *OFFLINE, "model=memvqa", "logger.examples=3")
    (run,) = offline_runs(".")
    logged = {key for row in run.history for key in row}
    panels = {title: pattern for plots in CURVES.values() for title, pattern in plots.items()}
    empty = {title for title, pattern in panels.items() if not any(re.search(pattern, key) for key in logged)}
    assert empty == {"WUPS", "By answer type", "By question type"}  # this data set has none of these
    assert run.summary["best/accuracy"] == support.metrics(next(Path("sweep").glob("*/")))["val"]["accuracy"]

    (path,) = run.files.glob("media/table/examples*.json")
    table = json.loads(path.read_bytes())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [row["question"].endswith("?") and len(row["attention"]) for row in rows] == [1, 1, 1]


def test_a_two_job_multirun_with_ddp_makes_exactly_two_runs(shapes, wandb_client):
    # With no validation split, each job starts its ranks once, which halves this test's time.
    with Path("train.csv").open("w", encoding="utf-8") as file:
        file.writelines(
            ["image,question,answer\n", *(f"train{n}.png,Is it odd?,{n % 2}\n" for n in range(8))]
        )
    data = [*shapes, "data.questions=train.csv", "data.val_fraction=0", "data.test_fraction=0"]
    sweep(*data, *OFFLINE, "seed=0,1", "trainer=ddp", "trainer.devices=2")
    folders = list(Path("sweep").glob("*/"))
    assert [read_record(folder).status for folder in folders] == ["finished"] * 2
    runs = offline_runs(".")
    assert sorted(run.id for run in runs) == sorted(read_record(folder).wandb_id for folder in folders)
    for run in runs:
        assert sum("train/loss" in row for row in run.history) == 1
        assert run.exit_code == 0


def test_joblib_jobs_extract_their_features_once(shapes, hydra_workspace):
    joblib = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    sweep_in_a_new_process(*shapes, *joblib, "seed=0,1", "cache_dir=cache")
    assert [read_record(folder).status for folder in Path("sweep").glob("*/")] == ["finished"] * 2
    assert len(list(Path("cache").rglob("*.h5"))) == 1
