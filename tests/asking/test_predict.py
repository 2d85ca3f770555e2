"""`vqa-predict` and `Answerer.predict`."""

import re
import shutil
from pathlib import Path

import datasets
import pandas as pd
import pytest
from PIL import Image

import vqa
from tests import support
from tests.asking.commands import output, refusal
from tests.custom.test_layouts import LAYOUTS, ROWS, saved
from vqa import Answerer
from vqa.batching.inputs import GridInput
from vqa.cli import predict
from vqa.datamodules import CustomDataModule
from vqa.features.backbone import Backbone

COLOUR, SIDE = "What colour is the box?", "On which side of the picture is the box?"
ADDED = ["predicted", "confidence", "abstained", "warnings", "error"]
READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"SKU": str}),
    "xlsx": lambda path: pd.read_excel(path, dtype={"SKU": str}),
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype={"SKU": str}),
}


@pytest.fixture(autouse=True)
def table(pictures, tmp_path, monkeypatch):
    """Seven pictures, whose two questions lie far apart."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pictures, "pictures", ignore=shutil.ignore_patterns("train*", "val*"))
    rows = [(f"00{n}", f"test{n}.png", question) for question in (COLOUR, SIDE) for n in range(7)]
    frame = pd.DataFrame(rows, columns=["SKU", "image", "question"])
    frame.to_csv("questions.csv", index=False)
    return frame


@pytest.fixture
def run(learner, capsys):
    def run(*arguments, out="answers.csv", model=learner):
        output(capsys, predict, model, *arguments, "--images", "pictures", "--out", out)
        return READERS[Path(out).suffix[1:]](out).fillna({"warnings": "", "error": ""})

    return run


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are decoded."""
    names, read_image = [], Answerer.read_image
    monkeypatch.setattr(
        Answerer, "read_image", lambda *given: names.append(Path(given[1]).name) or read_image(*given)
    )
    return names


def assert_asks_alike(checkpoint, answers, **options):
    answerer = Answerer.load(checkpoint)
    results = [answerer.ask(f"pictures/{row.image}", row.question, **options) for row in answers.itertuples()]
    assert list(answers.predicted) == [result.answer for result in results]
    assert list(answers.confidence) == pytest.approx([result.confidence for result in results], abs=1e-3)
    assert list(answers.abstained) == [result.abstained for result in results]
    assert list(answers.warnings) == [" ".join(result.cautions) for result in results]


@pytest.mark.parametrize("kind", READERS)
def test_each_format_has_the_rows_and_columns_in_order(run, table, learner, kind):
    answers = run("questions.csv", "--risk", 0.5, "--batch-size", 3, out=f"answers.{kind}")
    assert list(answers) == [*table, *ADDED]
    assert answers[list(table)].to_numpy().tolist() == table.to_numpy().tolist()
    assert_asks_alike(learner, answers, risk=0.5)


def test_pictures_are_read_once_and_leave_nothing_behind(run, opened, monkeypatch):
    monkeypatch.setenv("VQA_CACHE_DIR", "cache")
    run("questions.csv", "--batch-size", 2)
    assert sorted(opened) == [f"test{n}.png" for n in range(7)]
    held = pd.DataFrame({"image": [Path("pictures/test0.png").read_bytes()], "question": COLOUR})
    held.to_parquet("held.parquet")
    assert run("held.parquet", out="answers.parquet").image[0] == held.image[0]
    left = {path.name for path in Path().iterdir()}
    assert left == {"pictures", "questions.csv", "answers.csv", "held.parquet", "answers.parquet"}


def test_a_bad_row_gets_its_error_and_the_rest_go_on(run, table, learner):
    Path("pictures/test1.png").unlink()
    Path("pictures/test2.png").write_bytes(Path("pictures/test0.png").read_bytes()[:90])
    table.loc[[3, 4], "question"] = ["???", "word " * 600]
    table.to_csv("questions.csv", index=False)
    answers = run("questions.csv", "--batch-size", 2)
    causes = {1: "does not exist", 2: "corrupt", 3: "is empty", 4: "limit", 8: "does not exist", 9: "corrupt"}
    assert list(answers.index[answers.predicted.isna()]) == list(causes)
    assert all(cause in answers.error[row] for row, cause in causes.items())
    assert_asks_alike(learner, answers[answers.error == ""])


def test_a_folder_is_asked_each_question_within_the_choices(run, learner):
    Path("pictures/more").mkdir()
    Path("pictures/test0.png").rename("pictures/more/=a.PNG")
    Path("pictures/notes.txt").touch()
    Path("pictures/z.svg").write_text("<svg/>")
    choices = ["A red", "Blue.", "plaid"]
    answers = run("--question", COLOUR, "--question", SIDE, "--choices", *choices)
    names = [*(f"test{n}.png" for n in range(1, 7)), "z.svg", "more/=a.PNG"]
    assert answers[["image", "question"]].to_numpy().tolist() == [
        [n, q] for n in names for q in (COLOUR, SIDE)
    ]
    assert "SVG" in answers.error[12] and "never learned “plaid” as" in answers.warnings[0]
    assert_asks_alike(learner, answers[answers.error == ""], choices=choices)


def test_a_rows_own_choices_come_before_the_flags(run, table):
    table.assign(choices=["Green|Yellow", ""] * 7, confidence="high").to_csv("questions.csv", index=False)
    assert "with --separator" in run("questions.csv", out="unparted.csv").error[0]
    answers = run("questions.csv", "--separator", "|", "--choices", "true", "false")
    assert set(answers.predicted[::2]) <= {"Green", "Yellow"} and set(answers.predicted[1::2]) <= {
        "true",
        "false",
    }
    assert set(answers.input_confidence) == {"high"} and answers.confidence.between(0, 1).all()


def test_a_table_is_read_as_trainings_was(learner, table):
    answerer = Answerer.load(learner)
    answerer.config.data |= {"task": "multiple_choice", "columns": {"image": "Photo", "answer": "Label"}}
    for frame in (table, table.rename(columns={"image": "Photo"})):
        assert set(answerer.predict(frame.assign(A="Red", B="Blue"), "pictures").predicted) <= {"Red", "Blue"}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_question_of_any_layout_has_a_row_that_names_it(learner, name):
    document, columns = LAYOUTS[name]
    for image, *_ in ROWS:
        shutil.copy("pictures/test0.png", image)
    answers = Answerer.load(learner).predict(saved(Path("a.json"), document), columns=columns)
    assert list(answers.error) == [""] * len(ROWS)
    for (_, question, *_), (_, row) in zip(ROWS, answers.iterrows(), strict=True):
        texts = row.get("asked") or str(row.to_dict())
        assert [other[1] for other in ROWS if other[1] in texts] == [question]


def test_a_stopped_run_leaves_no_file_and_goes_on(run, plain, opened, monkeypatch):
    expected = run("questions.csv", out="whole.csv")

    def stopped(*arguments, **options):
        batches, encode = iter(range(2)), Backbone.encode

        def twice(*given):
            if next(batches, None) is None:
                raise KeyboardInterrupt
            return encode(*given)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Backbone, "encode", twice)
            run("questions.csv", "--batch-size", 2, *arguments, **options)
        assert not list(Path().glob("*answers*.csv"))
        opened.clear()

    stopped(model=plain)  # another model's answers, and another risk's, must not be taken over
    stopped("--risk", 0.01)
    stopped()
    for journal in Path(".answers.csv.partial").iterdir():
        journal.write_bytes(journal.read_bytes()[:-9])  # test3.png's line, as if cut by a kill
    shutil.copy("pictures/test6.png", "pictures/test0.png")
    answers = run("questions.csv")
    assert sorted(opened) == [f"test{n}.png" for n in (0, 3, 4, 5, 6)]
    assert list(answers.confidence[:7]) == pytest.approx(
        list(expected.confidence[[6, 1, 2, 3, 4, 5, 6]]), abs=1e-3
    )
    assert not Path(".answers.csv.partial").exists()


def test_an_outside_input_gets_each_picture_whole(learner, table):
    class Outside(GridInput):
        def live(self, picture, questions):
            sizes.append(picture.image.size)
            return super().live(picture, questions)

    sizes, answerer = [], Answerer.load(learner)
    answerer._inputs["grids"].__class__ = Outside
    assert_asks_alike(learner, answerer.predict(table, "pictures"))
    assert sizes == [(48, 32)] * 7


def test_an_earlier_output_is_set_aside(run):
    Path("answers.csv").write_text("checked by hand")
    run("questions.csv")
    assert Path("earlier-1/answers.csv").read_text() == "checked by hand"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("questions.csv --out questions.csv", "would overwrite"),
        ("questions.csv --out a.xls", ".xlsx"),
        ("questions.csv --question Why --out a.csv", "either"),
        ("--images pictures --out a.csv", "either"),
        ("--images pictures --question ? --out a.csv", "is empty"),
        ("questions.csv --images photos --out a.csv", "photos is not a folder"),
        ("questions.csv --column image=Photo --out a.csv", "--column image=NAME"),
        ("questions.csv --where SKU=9 --out a.csv", "no rows"),
        ("questions.csv --device abacus --out a.csv", "abacus"),
        ("questions.csv --out errors.csv", "No row could be answered. The first: test0.png does not exist"),
    ],
)
def test_a_mistake_gets_a_message(plain, capsys, arguments, message):
    assert message in refusal(capsys, predict, plain, *arguments.split())
    assert {path.name for path in Path().iterdir()} <= {"pictures", "questions.csv", "errors.csv"}


def test_a_frame_keeps_its_index_and_cells_and_pictures_may_be_in_it(learner, table):
    answerer = Answerer.load(learner)
    frame = table.assign(price=1.0, error="mine").set_axis([5, 5, *range(12)])
    expected = answerer.predict(frame, images="pictures")
    pd.testing.assert_frame_equal(expected.iloc[:, :5], frame.rename(columns={"error": "input_error"}))
    assert_asks_alike(learner, expected)

    paths = table.assign(image="pictures/" + table.image)
    images = paths.assign(image=[Image.open(path).copy() for path in paths.image])
    dataset = datasets.Dataset.from_pandas(paths).cast_column("image", datasets.Image())
    for other in (paths, images, dataset):
        answers = answerer.predict(other)
        assert list(answers) == [*table, *ADDED] and list(answers.confidence) == list(expected.confidence)
    assert answerer.predict(images).image[0] is images.image[0]


def test_the_manuals_python_trains_on_a_frame_and_gives_the_evaluations_answers(
    shapes, pictures, text_model, monkeypatch
):
    shutil.copytree(pictures, "pictures", dirs_exist_ok=True)
    shutil.copy(shapes[1].removeprefix("data.questions="), "questions.csv")
    tiny = [*support.TINY_BACKBONE, *support.QUIET, *support.FLOAT32, *text_model, "trainer.max_epochs=2"]
    train = vqa.train
    monkeypatch.setattr(vqa, "train", lambda *given, **keys: train(*given, *tiny, **keys), raising=False)
    page = (Path(__file__).parents[2] / "docs" / "predict.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})

    vqa.evaluate(names["run"].checkpoint, *support.QUIET, "gallery=0", split="test", output_dir="test")
    rows, answers = support.predictions("test"), names["answers"].query("split == 'test'")
    assert len(set(answers.predicted)) > 1
    assert list(answers.predicted) == [row["answer"] for row in rows]
    assert list(answers.confidence) == pytest.approx([row["confidence"] for row in rows], abs=2e-3)


def test_train_takes_every_setting_of_a_data_module(shapes, pictures):
    frame = pd.read_csv(shapes[1].removeprefix("data.questions=")).rename(columns={"image": "Photo, 1"})
    data = CustomDataModule(
        questions=frame.assign(**{"Checked by": ["a, b", "c", "d"] * (len(frame) // 3)}),
        images=pictures,
        columns={"image": "Photo, 1"},
        where={"Checked by": ["a, b", "c"]},
        backbone={"name": "resnet18", "weights": "random", "size": 32, "layer": 2},
        batch_size=7,
        accelerator="cpu",
    )
    run = vqa.train("model=blind", *support.TINY_MODEL, "trainer.max_epochs=1", data=data, output_dir="run")
    assert run.metrics["val"]["questions"] == len(data.dataset.read("val")) == 14
    settings = Path("run/.hydra/config.yaml").read_text(encoding="utf-8")
    assert all(line in settings for line in ("batch_size: 7", "name: resnet18", "size: 32"))
