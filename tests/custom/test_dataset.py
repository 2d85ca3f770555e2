import pytest
import yaml

from tests.custom.tables import write_table
from vqa.data.custom import SPLITS, CustomDataset
from vqa.errors import VQAError


def records(count=100, **columns):
    """Two questions an image. A further column is a function of the row's index."""
    return [
        {"image": f"{i // 2}.png", "question": f"q{i}", "answer": "yes"}
        | {k: f(i) for k, f in columns.items()}
        for i in range(count)
    ]


@pytest.fixture
def make(tmp_path):
    def make(**keys):
        for key, value in keys.items():
            if isinstance(value, list):
                keys[key] = str(write_table(tmp_path / f"{key}.csv", value))
        return CustomDataset(tmp_path, **keys)

    return make


def images(dataset, split):
    return {example.image for example in dataset.read(split)}


def sizes(dataset):
    return {split: len(dataset.read(split)) for split in dataset.splits}


def test_the_config_file_builds_it(make, request):
    keys = yaml.safe_load((request.config.rootpath / "conf/data/custom.yaml").read_text(encoding="utf-8"))
    del keys["_target_"], keys["name"], keys["metric"]
    assert set(CustomDataset.path_keys) <= set(keys)
    shares = sizes(make(**keys | {"questions": records(4000)}))
    assert shares == pytest.approx({"train": 3200, "val": 400, "test": 400}, abs=80)  # 3 sd of a tenth


def test_groups_are_split_whole(make):
    dataset = make(questions=records(group=lambda i: f"{'pP'[i % 2]}{i // 10}"))
    groups = [{example.question_id // 10 for example in dataset.read(split)} for split in SPLITS]
    assert sum(map(len, groups)) == 10


def test_three_images_are_enough(make):
    assert sizes(make(questions=records(6))) == {"train": 2, "val": 2, "test": 2}


def test_the_split_column_decides(make):
    names = ["Train ", "training", "VALIDATION", "dev", "test"]
    dataset = make(questions=records(split=lambda i: names[i // 20]), val_fraction=0)
    assert sizes(dataset) == {"train": 40, "val": 40, "test": 20}


def test_validation_is_held_out_of_train_if_no_row_is_marked(make):
    table = records(split=lambda i: "train" if i < 80 else "test")
    drawn = sizes(make(questions=table))
    assert (drawn["train"] + drawn["val"], drawn["test"]) == (80, 20)
    assert 0 < drawn["val"] < 20
    assert sizes(make(questions=table, val_fraction=0)) == {"train": 80, "test": 20}


@pytest.mark.parametrize("columns", [{}, {"split": lambda i: SPLITS[i // 40]}, {"group": lambda i: i // 10}])
def test_folds_validate_on_everything_but_the_test_split_once(make, columns):
    table = records(**columns)
    test = images(make(questions=table), "test")
    rest = {row["image"] for row in table} - test
    validated = []
    for fold in range(3):
        dataset = make(questions=table, fold=fold, folds=3)
        assert images(dataset, "test") == test
        assert images(dataset, "train") == rest - images(dataset, "val")
        validated += images(dataset, "val")
    assert sorted(validated) == sorted(rest)


def test_separate_files(make):
    assert make(train=records()).splits == ("train", "val")
    dataset = make(train=records(), val=records(4), test=records(6))
    assert sizes(dataset) == {"train": 100, "val": 4, "test": 6}
    assert [dataset.files(split)[0].stem for split in SPLITS] == list(SPLITS)


def test_a_new_test_file_leaves_the_other_splits_alone(make, caplog):
    before, after = make(questions=records()), make(questions=records(), test=records(4))
    assert [before.read(split) for split in SPLITS[:2]] == [after.read(split) for split in SPLITS[:2]]
    after.require(["train", "val"], images=False, download=False)
    assert f"{len(before.read('test'))} test questions" in caplog.text


def test_predicting_needs_neither_answers_nor_the_training_table_nor_its_headers(make):
    columns = {"image": "Scan", "answer": "Finding", "group": "Patient"}
    dataset = make(questions="gone.xlsx", columns=columns, test=[{"image": "a.png", "question": "q"}])
    dataset.require(["test"], images=False, download=False)
    assert "test" in dataset.splits
    assert [(e.question_id, e.answer) for e in dataset.read("test")] == [(0, None)]


def test_a_table_without_answers_is_all_test(make):
    dataset = make(questions=records(answer=lambda i: ""))
    assert len(dataset.read("test")) == 100
    with pytest.raises(VQAError, match=r"has no answers.*data\.columns\.answer"):
        dataset.read("train")


def test_a_picture_in_two_splits_is_reported(make, tmp_path, caplog):
    caplog.set_level("WARNING")
    for i in range(50):
        (tmp_path / f"{i}.png").write_bytes(bytes([i]))

    def report(first_test_row):
        caplog.clear()
        table = records(split=lambda i: "train" if i < first_test_row else "test")
        make(questions=table, images=tmp_path, val_fraction=0).require(["train"], images=True, download=False)
        return caplog.text

    assert not report(80)
    assert "(1 in all): 40.png (train, test)" in report(81)
    (tmp_path / "45.png").write_bytes(bytes([3]))
    assert "(1 in all): 3.png = 45.png (train, test)" in report(80)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"questions": None}, "add data.questions=FILE"),
        ({"questions": "gone.csv"}, "gone.csv does not exist"),
        ({"questions": None, "test": records()}, "no table for the train split"),
        ({"train": records()}, "both name the training questions"),
        ({"fold": 5}, "from 0 to 4"),
        ({"fold": 0, "val": records()}, "both choose the validation"),
        ({"folds": 1}, "2 or more"),
        ({"val_fraction": 10}, "less than 1"),
        ({"task": "mc"}, "open_ended or multiple_choice"),
        ({"task": "multiple_choice"}, "has no choices"),
        ({"questions": records(2)}, "no questions for the val split"),
        ({"questions": records(split=lambda i: "holdout")}, "row 2: the split 'holdout' is not"),
        ({"questions": records(group=lambda i: i or "")}, "row 2: 'group' is empty"),
        ({"questions": records(question_id=lambda i: i // 2)}, r"question_id \d+ is also on row"),
        ({"questions": records(answer=lambda i: "x" * (i % 4 == 0))}, "75 of 100 rows have no answer"),
        ({"questions": records(image=lambda i: f"https://example.invalid/{i}.png")}, "is an address"),
        ({}, "Add data.images=DIR"),
        ({"images": "gone"}, "gone is not a folder"),
    ],
)
def test_refusals(make, keys, message):
    with pytest.raises(VQAError, match=message):
        make(**{"questions": records()} | keys).require(["train", "val"], images=True, download=False)
