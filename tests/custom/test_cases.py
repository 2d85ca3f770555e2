"""`cases/` holds small tables with invented rows, in the layouts of other projects and data sets."""

import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from PIL import Image

import vqa
from tests import support
from vqa.cli.entry import CONFIG_DIR
from vqa.cli.overrides import as_hydra_overrides
from vqa.data.opening import open_dataset
from vqa.errors import VQAError
from vqa.evaluation.outputs import score_file
from vqa.features.images import open_image

CASES = Path(__file__).parent / "cases"
ABCD = [f"pictures/{name}.png" for name in "abcd"]
PER_SPLIT = [f"pictures/{name}.png" for name in ("Fit/Fit_photos/a", "Fit/Fit_photos/b", "Tune/c", "Final/d")]
NUMBERED = [f"pictures/YARD_set2020_{number:012}.png" for number in (7, 42)]
SAME_NAMES = ["train/a.png", "train/b.png", "test/a.png", "test/b.png"]


def opened(folder, keys, skip_bad_images=False):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        settings = OmegaConf.to_container(compose("data/custom", as_hydra_overrides(keys, [])).data)
    return open_dataset(settings, folder, cache_dir=folder / "cache", skip_bad_images=skip_bad_images)


@pytest.fixture
def case(tmp_path, monkeypatch, caplog):
    """Opens a case's data set with the keys as they are typed."""
    caplog.set_level(logging.INFO)

    def case(name, keys, pictures=ABCD, skip_bad_images=False):
        shutil.copytree(CASES / name, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        for shade, path in enumerate(map(Path, pictures)):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), shade).save(path)
        dataset = opened(
            tmp_path, [f"data.{key}" for key in ["val_fraction=0", *keys.split()]], skip_bad_images
        )
        dataset.require(dataset.splits, images=bool(pictures) or "columns" not in keys, download=False)
        return dataset

    return case


def answers(dataset, split="train"):
    return [example.answer for example in dataset.read(split)]


def files(dataset, *splits):
    return [dataset.image_path(e.image).resolve() for split in splits for e in dataset.read(split)]


def resolved(names):
    return [Path(name).resolve() for name in names]


TRAINING = {
    "answers-by-id": (
        "train=[questions.json,answers.json] columns.image=img_id columns.question_id=id where.active=true",
        ["yes", "6"],
        "ab",
    ),
    "address-images": ("train=questions.xlsx columns.image=PHOTO", ["yes", "3", "moss", "left"], "abcd"),
    "choice-index": (
        "train=questions.json columns.answer=right_index task=multiple_choice answer_kind=index",
        ["wood", "autumn"],
        "ab",
    ),
    "conversations": ("train=chats.json columns.question=conversations", ["yes", "black", "moss"], "aab"),
    "empty-answer": ("train=questions.json", ["yes", "3", "left"], "abd"),
    "keyed-json": ("train=questions.json columns.image=photo", ["yes", "3", "moss"], "abc"),
    "leading-quote": ("train=pairs.txt", ["porosity", '"fisheye" pit near the edge', "undercut"], "abc"),
    "letter-choices": ("train=questions.tsv", ["wood", "winter", "wood"], "abc"),
    "lists-per-picture": (
        "train=questions.json columns.question=asked columns.answer=said",
        ["no", "4", "water"],
        "aab",
    ),
    "nested-fields": (
        "train=export.json columns.image=data.image columns.question=data.question",
        ["yes", "3"],
        "ab",
    ),
    "no-header": (
        "train=pairs.txt columns.image=0 columns.question=1 columns.answer=2",
        ["yes", "grey", "moss"],
        "abc",
    ),
    "upload-paths": ("train=export.csv", ["yes", "moss"], "ab"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
def test_training_questions(case, name, caplog):
    keys, expected, pictures = TRAINING[name]
    dataset = case(name, f"{keys} images=pictures")
    examples = dataset.read("train")
    assert answers(dataset) == expected
    assert files(dataset, "train") == resolved(f"pictures/{letter}.png" for letter in pictures)
    assert all(e.question.endswith("?") and "<" not in e.question for e in examples)
    assert f"train {len(expected)} on {len(set(pictures))} pictures" in caplog.text
    if name == "keyed-json":
        assert [example.question_id for example in examples] == ["071", "072", "073"]
    if name == "letter-choices":
        assert [len(example.choices) for example in examples] == [4, 2, 3]
        assert "is a letter" in caplog.text
    if name == "empty-answer":
        assert dataset.notes("train") == {"rows_without_answer": 1}
        assert "1 with no answer in train (row 3)" in caplog.text


PANEL = "test=questions.json columns.answer=typed task=multiple_choice"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys", "accuracy"),
    [
        (
            "bracket-answer",
            "test=questions.json columns.image=chart columns.question=ask columns.answer=label",
            100,
        ),
        ("other-predictions", "test=questions.json columns.question_id=image", 50),
        ("panel-choices", PANEL, 100),
        ("panel-choices", f"{PANEL} columns.choice=right_index", 100),
        ("panel-choices", f"{PANEL} columns.choice=right_index answer_kind=index", 100),
        ("panel-choices", "test=questions.json columns.answer=typed columns.choice=right_index", 45),
        ("set-answer", "test=questions.csv answer_kind=set columns.answer=answer", 100),
    ],
)
def test_scores(case, tmp_path, name, keys, accuracy):
    dataset = case(name, keys, pictures=())
    file = "results.json" if name == "other-predictions" else "predictions.jsonl"
    assert score_file(tmp_path / "out", dataset, "test", file).summary["accuracy"] == pytest.approx(accuracy)


def scores(dataset):
    return score_file(Path("out"), dataset, "test", "predictions.jsonl").summary


def test_an_answer_off_its_choices_is_refused_by_its_row(case):
    keys = "test=questions.csv task=multiple_choice"
    with pytest.raises(VQAError, match=r"row 4: the answer 'On the post'.*data.columns.choice="):
        case("answer-off-choices", keys)
    assert scores(case("answer-off-choices", f"{keys} columns.choice=Label"))["accuracy"] == 100


def test_a_blank_picture_is_left_out_on_request(case):
    with pytest.raises(VQAError, match=r"row 3: 'image' is empty.*skip_bad_images=true"):
        case("blank-picture", "test=questions.csv")
    summary = scores(case("blank-picture", "test=questions.csv", skip_bad_images=True))
    assert (summary["accuracy"], summary["rows_without_picture"]) == (50, 1)


def test_further_pictures_are_named_with_their_rows(case, caplog):
    case("further-pictures", "test=questions.jsonl columns.image=image_1")
    (warning,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "'image_2', which 1 rows fill (row 2)" in warning


def test_rows_without_choices_are_scored_open_ended(case, caplog):
    assert scores(case("mixed-choices", "test=questions.jsonl task=multiple_choice"))["accuracy"] == 50
    assert "open-ended for the 1 questions without choices" in caplog.text


def test_a_folder_whose_tables_have_a_splits_word_in_their_names(case):
    dataset = case("split-words-folder", "questions=Questions images=pictures")
    assert (answers(dataset), scores(dataset)["accuracy"]) == (["Yes", "2"], 100)


def test_a_constant_word_is_not_proposed_as_the_question(case):
    with pytest.raises(VQAError, match=r"data.columns.question=sentence data.columns.answer=label"):
        case("wrong-suggestion", "train=claims.jsonl")


def test_data_metric_replaces_the_headline(case, caplog):
    dataset = case("split-words-folder", "questions=Questions images=pictures metric=relaxed")
    Path("predictions.jsonl").write_text('{"question_id": 0, "answer": "3.1"}')
    assert scores(dataset)["accuracy"] == 100
    assert "Metric: relaxed accuracy" in caplog.text
    with pytest.raises(VQAError, match="normalised, anls, relaxed"):
        case("split-words-folder", "questions=Questions metric=bleu")


@pytest.mark.parametrize(
    ("name", "table", "colours"),
    [
        ("inline-images", "questions.tsv", ["red", "blue"]),
        ("parquet", "train.parquet", ["red", "blue", "green"]),
    ],
)
def test_pictures_in_cells(case, name, table, colours):
    dataset = case(name, f"train={table}", pictures=())
    pixels = [open_image(file).getpixel((0, 0)) for file in files(dataset, "train")]
    assert answers(dataset) == colours
    assert [("red", "green", "blue")[pixel.index(max(pixel))] for pixel in pixels] == colours


def test_a_folder_per_split(case):
    dataset = case("folder-per-split", "train=train.csv val=val.csv test=test.csv images=pictures", PER_SPLIT)
    assert files(dataset, "train", "val", "test") == resolved(PER_SPLIT)


def test_a_number_for_the_image(case):
    dataset = case("number-for-image", "train=questions.csv columns.image=img_id images=pictures", NUMBERED)
    assert files(dataset, "train") == resolved(NUMBERED)


@pytest.mark.parametrize(
    "keys",
    [
        "train=train/metadata.jsonl test=test/metadata.jsonl columns.image=file_name images=train",
        "train=train/metadata.jsonl test=test/metadata.jsonl",
        "train=train test=test images=.",
        "questions=.",
        "images=.",
    ],
)
def test_the_same_names_in_each_splits_folder(case, keys, caplog):
    dataset = case("same-names", keys, SAME_NAMES)
    assert files(dataset, "train", "test") == resolved(SAME_NAMES)
    assert "more than one split" not in caplog.text


def test_split_names(case):
    keys = "questions=questions.json columns.split=wording images=pictures"
    dataset = case("split-names", f"{keys} splits.test=[test_original,test_reworded]")
    assert [answers(dataset), answers(dataset, "test")] == [["yes", "3"], ["moss", "left"]]


@pytest.mark.slow
def test_a_checkpoint_scores_the_test_folders_pictures_and_takes_a_filter(case, tmp_path):
    case("same-names", "images=.", SAME_NAMES)
    run = support.train(tmp_path / "run", "data=custom", "data.questions=.", "data.val_fraction=0")
    keys = [f"checkpoint={run}/checkpoints/best.ckpt", "split=test"]
    rows = support.predictions(support.evaluate(tmp_path / "all", *keys))
    assert [row["image"] for row in rows] == SAME_NAMES[2:]
    rows = support.predictions(support.evaluate(tmp_path / "some", *keys, "data.where.answer=left"))
    assert [row["image"] for row in rows] == SAME_NAMES[3:]


@pytest.mark.slow
def test_the_commands_take_a_metric_a_frame_and_blank_pictures(case, tmp_path, trained):
    case("blank-picture", "test=questions.csv", skip_bad_images=True)
    keys = ["data=custom", "split=test", "data.test=questions.csv", "predictions=predictions.jsonl"]
    with pytest.raises(VQAError, match="row 3: 'image' is empty"):
        vqa.evaluate(None, *keys, output_dir="refused")
    assert vqa.evaluate(None, *keys, skip_bad_images=True, output_dir="skipped")["accuracy"] == 50

    frame = pd.DataFrame([{"image": Image.new("RGB", (8, 8)), "question": "What colour?", "answer": "x"}])
    checkpoint = support.best(trained())
    vqa.evaluate(checkpoint, *support.QUIET, output_dir="frame", **{"data.test": frame})
    (row,) = support.predictions(tmp_path / "frame")
    keys = {"data.test": frame.assign(answer=f"the {row['answer']}"), "data.metric": "normalised"}
    summary = vqa.evaluate(checkpoint, *support.QUIET, output_dir="metric", **keys)
    assert (summary["accuracy"], summary["exact_match"]) == (100, 0)
