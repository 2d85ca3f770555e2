"""Marker words in a user's questions, file names and paths reach neither a saved folder nor W&B."""

import csv
import json
from pathlib import Path

import pytest

from tests import support, tiny_networks
from tests.sweeps.conftest import hydra_workspace, wandb_client  # noqa: F401
from tests.sweeps.wandb_files import offline_runs
from vqa import Answerer
from vqa.cli import train
from vqa.reporting.wandb_privacy import Disclosure

pytestmark = pytest.mark.slow

OFFLINE = ["logger=wandb", "logger.offline=true"]
# A model needs the questions' single words, so their marker is two words in a row.
MARKERS = ["zebrafolder", "zebratable", "zebrapicture", "zebraclinic", "quagga okapi", "zebralesson"]


@pytest.fixture
def marked(hydra_workspace):  # noqa: F811
    """The overrides of a table that is full of markers."""
    folder = Path("zebrafolder")
    support.shapes(folder, images=(8, 4, 0))
    with (folder / "questions.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for picture in list((folder / "pictures").iterdir()):
        picture.rename(picture.with_stem(f"zebrapicture-{picture.stem}"))
    rows = [
        [f"zebrapicture-{image}", f"quagga okapi {text}", *rest, "zebraclinic"] for image, text, *rest in rows
    ]
    with (folder / "zebratable.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "site"], *rows])
    return [
        *[
            "data=custom",
            f"data.questions={folder}/zebratable.csv",
            f"data.images={folder.absolute()}/pictures",
        ],
        *["data.where.site=zebraclinic", f"data_dir={folder}"],
        *tiny_networks.text_model(folder / "text"),
    ]


def markers_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return {
        (path.name, word)
        for path in files
        for word in MARKERS
        if word.encode() in path.read_bytes() + path.name.encode()
    }


@pytest.mark.parametrize("model", ["memory=exemplar", "model=guess"])
def test_a_saved_folder_holds_no_marker(marked, model):
    run = support.train(
        "zebrafolder/run", *marked, model, "data.columns.type=site" if "memory" in model else "seed=0"
    )
    answerer = Answerer.load(run / "checkpoints" / "best.ckpt")
    if answerer.can_learn:
        lesson = Path("zebrafolder/pictures/zebrapicture-val0.png")
        answerer.teach(lesson, "Whose zebralesson is it?", "mine")
    answerer.save_pretrained("saved")
    assert not markers_in(Path("saved"))
    assert markers_in(run)


def test_a_wandb_run_holds_no_marker_unless_examples_are_asked_for(marked, wandb_client):  # noqa: F811
    support.run(train.main, "-m", *support.merged(*support.TINY, *marked, *OFFLINE), "hydra.sweep.subdir=job")
    (job,) = Path("multirun").glob("*/job")
    (run,) = offline_runs(job)
    assert any("val/accuracy" in row for row in run.history)
    assert run.config["data"]["name"] == "custom"
    assert not markers_in(run.files.parent)
    assert not list(run.files.rglob("*.png"))

    asked = support.train("asked", *marked, *OFFLINE, "logger.examples=2")
    (table,) = asked.glob("wandb/offline-run-*/files/media/table/examples*")
    assert [row[1][:12] for row in json.loads(table.read_bytes())["data"]] == ["quagga okapi"] * 2


def test_a_public_benchmark_keeps_its_examples_and_its_settings():
    data = {"_target_": "vqa.data.easy_vqa.EasyVQA", "name": "easy_vqa"}
    config = {"data": data, "data_dir": "/data", "logger": {"examples": None, "group": None}}
    sent = Disclosure.of(config, {"data_dir": "/data"}, "sweep")
    assert sent == Disclosure(config, "data_dir=/data", "sweep", examples=16, private=False)
