"""Where a table is divided, a picture's split follows from its content alone."""

import random

import pytest

from tests.custom.tables import write_table
from vqa.data.custom import SPLITS, CustomDataset
from vqa.data.opening import open_dataset
from vqa.migrations.tables import upgrade_data


def table(folder, images, **columns):
    rows = [{"image": image, "question": "q", "answer": "x"} for image in images]
    rows = [row | {name: cells[i] for name, cells in columns.items()} for i, row in enumerate(rows)]
    return write_table(folder / "questions.csv", rows)


def splits_by_content(dataset):
    found = {}
    for split in dataset.splits:
        for example in dataset.read(split):
            assert found.setdefault(dataset.image_path(example.image).read_bytes(), split) == split
    return found


@pytest.mark.parametrize("keys", [{}, {"fold": 1, "folds": 3}, {"val_fraction": 0.3}])
@pytest.mark.parametrize("seed", range(3))
def test_no_picture_changes_its_split_as_a_table_with_duplicates_grows_and_shrinks(tmp_path, seed, keys):
    chance = random.Random(seed)
    pictures = tmp_path / "pictures"
    pictures.mkdir()
    for number in range(200):
        (pictures / f"p{number}.jpg").write_text(f"{seed} {chance.randrange(150)}")
    known = {}
    for size in (100, 300, 80, 150):
        spellings = ["p{}.jpg", "pictures/p{}.jpg", "P{}"]
        names = [chance.choice(spellings).format(chance.randrange(200)) for _ in range(size)]
        found = splits_by_content(CustomDataset(tmp_path, table(tmp_path, names), pictures, **keys))
        assert set(found.values()) == set(SPLITS)
        assert all(known.setdefault(content, split) == split for content, split in found.items())


def held_out(dataset):
    return [{example.image for example in dataset.read(split)} for split in ("val", "test")]


@pytest.fixture
def names(tmp_path):
    for number in range(50):
        (tmp_path / f"{number}.png").write_bytes(bytes([number]))
    return [f"{number}.png" for number in range(50)]


def test_one_fraction_does_not_move_the_other_split(tmp_path, names):
    val, test = held_out(CustomDataset(tmp_path, table(tmp_path, names)))
    same_val, more_test = held_out(CustomDataset(tmp_path, table(tmp_path, names), test_fraction=0.4))
    assert val == same_val
    assert test < more_test


def test_groups_that_share_a_picture_stay_together(tmp_path, names):
    for number in range(0, 50, 2):
        (tmp_path / names[number + 1]).write_bytes(bytes([number]))
    dataset = CustomDataset(tmp_path, table(tmp_path, names, group=range(50)))
    assert len(splits_by_content(dataset)) == 25


def test_stored_checkpoints_keep_their_division(tmp_path, names):
    settings = {"_target_": "vqa.data.custom.CustomDataset", "questions": table(tmp_path, names)}
    assert held_out(open_dataset(settings, tmp_path))[1] == {
        f"{n}.png" for n in (2, 14, 27, 30, 31, 33, 41, 42, 48)
    }
    upgrade_data(settings)
    assert held_out(open_dataset(settings, tmp_path))[1] == {f"{n}.png" for n in (0, 6, 33, 40, 42)}


def test_a_division_by_name_is_said(tmp_path, names, caplog):
    dataset = CustomDataset(tmp_path, table(tmp_path, [*names, "gone.png"]))
    dataset.require(["train"], images=False, download=False)
    assert "1 pictures were not found, such as 'gone.png'" in caplog.text
