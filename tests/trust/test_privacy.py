"""Marker words in a user's questions, file names and paths reach neither a saved folder nor W&B."""

import csv
import json
import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests import support, tiny_networks
from tests.sweeps.conftest import hydra_workspace, wandb_client  # noqa: F401
from tests.sweeps.wandb_files import offline_runs
from vqa import Answerer
from vqa.cli import train
from vqa.reporting.wandb_privacy import Disclosure

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
OFFLINE = ["logger=wandb", "logger.offline=true"]
# A model needs the questions' single words, so their marker is two words in a row.
MARKERS = [
    "zebrafolder",
    "zebratable",
    "zebrapicture",
    "zebraclinic",
    "zebraward",
    "quagga okapi",
    "zebralesson",
]


@pytest.fixture
def marked(hydra_workspace):  # noqa: F811
    return marked_table()


def marked_table():
    """Writes a table that is full of markers into the current folder, and returns its overrides."""
    folder = Path("zebrafolder")
    support.shapes(folder, images=(8, 4, 0))
    with (folder / "questions.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for picture in list((folder / "pictures").iterdir()):
        picture.rename(picture.with_stem(f"zebrapicture-{picture.stem}"))
    rows = [
        [f"zebrapicture-{image}", f"quagga okapi {text}", answer, f"zebraward-{split}", "zebraclinic"]
        for image, text, answer, split in rows
    ]
    with (folder / "zebratable.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "site"], *rows])
    return [
        *[
            "data=custom",
            f"data.questions={folder}/zebratable.csv",
            f"data.images={folder.absolute()}/pictures",
        ],
        *["data.where.site=zebraclinic", "data.splits.val=zebraward-val", f"data_dir={folder}"],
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
def test_a_saved_folder_holds_no_marker(marked, model, capsys):
    run = support.train("zebrafolder/run", *marked, model, "data.columns.type=site")
    answerer = Answerer.load(run / "checkpoints" / "best.ckpt")
    if answerer.can_learn:
        lesson = Path("zebrafolder/pictures/zebrapicture-val0.png")
        answerer.teach(lesson, "Whose zebralesson is it?", "mine")
    answerer.save_pretrained("saved")
    assert not markers_in(Path("saved"))
    assert markers_in(run)

    table = [key for key in marked if key.startswith("data.")]
    for missing, advice in [(table, "values of data.where"), (table[:2], "add data.questions=FILE")]:
        with pytest.raises(SystemExit):
            support.evaluate("refused", "checkpoint=saved", *(key for key in table if key not in missing))
        assert advice in capsys.readouterr().err
    assert support.metrics(support.evaluate("scored", "checkpoint=saved", *table))["val"]["questions"] >= 9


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


def test_every_advised_upload_is_private():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    commands = [found for page in pages for found in re.findall("hf upload.*", page.read_text("utf-8"))]
    assert commands and all("--private" in command for command in commands)


def test_a_torch_whose_weights_only_can_be_defeated_is_not_allowed():
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    (torch,) = [Requirement(line) for line in lines if re.match(r"torch\b", line)]
    assert "2.9.1" not in torch.specifier
