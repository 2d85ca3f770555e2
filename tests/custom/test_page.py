"""Every command of docs/own-data.md, with a tiny model on made-up files."""

import contextlib
import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from pytorch_lightning import Trainer

from tests import support
from tests.custom.tables import write_table
from vqa.cli import evaluate, train
from vqa.data.custom import read_examples
from vqa.models import SAN

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs" / "own-data.md").read_text(encoding="utf-8")
COMMANDS = [
    shlex.split(line)
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    for line in block.replace("\\\n", " ").splitlines()
]
# A word that only that command has, in the page's order.
MARKS = ["=runs/mine", "split=test", "Röntgen", "choices.tsv", "train.jsonl", "data.fold", "new.csv"]
MARKS += ["init_from", "imported", "incomplete.csv"]


def run(mark, *more):
    """Returns the folder that the command wrote to."""
    _, script, *arguments = COMMANDS[MARKS.index(mark)]
    folder = f"hydra.{'sweep' if '-m' in arguments else 'run'}.dir"
    small = support.QUIET if script == "evaluate.py" else support.TINY
    if "backbone=imported" in arguments:
        small = [override for override in small if not override.startswith("backbone")]
    arguments = support.merged(*small, f"{folder}=out/{MARKS.index(mark)}", *arguments, *more)
    support.run({"train.py": train.main, "evaluate.py": evaluate.main}[script], *arguments)
    return Path(dict(argument.partition("=")[::2] for argument in arguments)[folder]).absolute()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "my project (é), v=2"
    support.shapes(folder, images=(12, 4, 4))
    with (folder / "questions.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for split in ("train", "val", "test"):
        write_table(folder / f"{split}.jsonl", [row for row in rows if row["split"] == split])
    rows = [{key: row[key] for key in ("image", "question", "answer")} for row in rows]
    write_table(folder / "questions.csv", rows)
    return folder, rows


@pytest.fixture
def rows(project, monkeypatch):
    monkeypatch.chdir(project[0])
    return project[1]


@pytest.fixture(scope="module")
def mine(project):
    with contextlib.chdir(project[0]):
        return run("=runs/mine")


def test_every_command_has_a_test():
    for mark, command in zip(MARKS, COMMANDS, strict=True):
        assert mark in " ".join(command)


def test_the_example_table(tmp_path):
    (tmp_path / "a.csv").write_text(re.search(r"```csv\n(.*?)```", PAGE, re.DOTALL)[1], encoding="utf-8")
    assert [example.answer for example in read_examples(tmp_path / "a.csv")] == ["a bowl", "2", "no"]


def test_train_then_test(rows, mine):
    folder = run("split=test")
    scores, answers = support.metrics(folder)["test"], support.predictions(folder)
    right = [row["answer"] == rows[row["question_id"]]["answer"] for row in answers]
    assert scores["questions"] == len(answers) > 0
    assert scores["accuracy"] == scores["token_f1"] == pytest.approx(100 * np.mean(right))
    assert not {row["image"] for row in answers} & {row["image"] for row in support.predictions(mine)}


def test_a_frame_gives_its_files_result(rows, mine):
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    model = SAN.load_from_checkpoint(mine / "checkpoints" / "best.ckpt")
    (scores,) = Trainer(logger=False, enable_progress_bar=False).validate(model, names["data"], verbose=False)
    validated = [example.question_id for example in names["data"].dataset.read("val")]
    assert validated == [row["question_id"] for row in support.predictions(mine)]
    assert scores["val/accuracy"] == pytest.approx(support.metrics(mine)["val"]["accuracy"])


def test_odd_paths_and_headers_give_the_plain_files_result(rows, mine):
    headers = ["Datei (Bild)", "Frage, wörtlich", "Befund"]
    write_table(Path("QA (1), Röntgen.xlsx"), [dict(zip(headers, r.values(), strict=True)) for r in rows])
    shutil.copytree("pictures", "Bilder [2024]")
    assert support.predictions(run("Röntgen")) == support.predictions(mine)


def test_multiple_choice(rows):
    write_table(
        Path("choices.tsv"), [row | {"choices": f"Never seen|{row['answer'].upper()}"} for row in rows]
    )
    folder = run("choices.tsv")
    scores = support.metrics(folder)["val"]
    assert scores["accuracy"] == scores["multiple_choice_accuracy"] == 100
    assert "open_ended_accuracy" in scores
    assert all(row["answer"].isupper() for row in support.predictions(folder))


def test_a_model_answers_rows_without_choices_freely(rows):
    offered = [f"Never seen|{row['answer'].upper()}" * (i % 2) for i, row in enumerate(rows)]
    write_table(Path("mixed.tsv"), [row | {"choices": cell} for row, cell in zip(rows, offered, strict=True)])
    answers = support.predictions(run("choices.tsv", "data.questions=mixed.tsv", "hydra.run.dir=out/mixed"))
    assert {(row["question_id"] % 2, row["answer"].isupper()) for row in answers} == {(0, False), (1, True)}


def test_a_file_per_split(rows):
    assert {row["image"] for row in support.predictions(run("train.jsonl"))} == {
        f"val{i}.png" for i in range(4)
    }


def test_cross_validation(rows):
    folds = [path.parent for path in run("data.fold").rglob("predictions.jsonl")]
    assert len(folds) == 3
    validated = [row["question_id"] for fold in folds for row in support.predictions(fold)]
    assert sorted(validated) == list(range(len(rows)))


def test_new_questions_without_answers_or_the_training_table(rows, mine):
    known = support.predictions(mine)
    Path("new-pictures").mkdir()
    for row in known:
        shutil.copy(f"pictures/{row['image']}", f"new-pictures/new {row['image']}")
    write_table(Path("new.csv"), [{"image": f"new {r['image']}", "question": r["question"]} for r in known])
    Path("questions.csv").rename("elsewhere")
    try:
        folder = run("new.csv")
    finally:
        Path("elsewhere").rename("questions.csv")
    answers = support.predictions(folder)
    assert [row["answer"] for row in answers] == [row["answer"] for row in known]
    assert [row["confidence"] for row in answers] == pytest.approx([r["confidence"] for r in known], abs=1e-3)
    assert "accuracy" not in support.metrics(folder)["test"]


def test_init_from(rows, mine, capsys):
    write_table(Path("more.json"), [*rows, *(row | {"question": "Shape?", "answer": "box"} for row in rows)])
    assert {row["truth"] for row in support.predictions(run("init_from"))} > {"box"}
    assert "did not load" in capsys.readouterr().out


def test_imported_features(rows):
    chance = np.random.default_rng(0)
    images = sorted({row["image"] for row in rows})
    np.savez("features.npz", **{name: chance.random((3 + i % 2, 8)) for i, name in enumerate(images)})
    folder = run("imported")
    assert support.metrics(folder)["val"]["questions"] == len(support.predictions(folder)) > 0


def test_bad_pictures_are_listed_together_and_skipped_on_request(rows, capsys):
    Path("pictures/scan.dcm").write_bytes(bytes(128) + b"DICM")
    bad = [{"image": name, "question": "What?", "answer": "red"} for name in ("gone.png", "scan.dcm")]
    splits = ["train"] * 50 + ["val"] * 12  # puts one picture in both
    write_table(Path("incomplete.csv"), [r | {"split": s} for r, s in zip(rows + bad, splits, strict=True)])
    with pytest.raises(SystemExit):
        run("incomplete.csv", "skip_bad_images=false")
    shown = capsys.readouterr()
    assert "test0.png (train, val)" in shown.out + shown.err
    assert all(text in shown.err for text in ("2 of 22", "gone.png", "scan.dcm cannot be read as DICOM"))
    scores = support.metrics(run("incomplete.csv"))["val"]
    assert (scores["questions"], scores["skipped_images"]) == (12, 2)
