"""Which file a name in a table stands for."""

import logging
import shutil
import unicodedata

import pytest

from tests.custom.tables import write_table
from tests.custom.test_layouts import png, write_parquet
from vqa.batching.parsed import SplitCache
from vqa.data.custom import CustomDataset
from vqa.data.tables import question_table
from vqa.errors import VQAError


def put(folder, *names):
    """Files that all differ."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name, encoding="utf-8")


def table(path, *images):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_table(path, [{"image": image, "question": "q", "answer": "x"} for image in images])


def found(dataset, split="test"):
    dataset.require([split], images=True, download=False)
    paths = [dataset.image_path(example.image) for example in dataset.read(split)]
    return [path.read_text(encoding="utf-8") if path.exists() else None for path in paths]


def naming(tmp_path, *images):
    return CustomDataset(tmp_path, test=table(tmp_path / "q.csv", *images), images=tmp_path / "pictures")


@pytest.mark.parametrize(
    "name",
    [
        "a/Röntgen.JPG",
        "A/röntgen.jpg",
        "a/Röntgen",
        "Röntgen",
        "pictures/a/Röntgen.JPG",
        "C:\\me\\Pictures\\a\\Röntgen.jpg",
        "/home/me/scans/Röntgen.jpg",
        "https://example.invalid/x/R%C3%B6ntgen.jpg?size=2",
        "/data/upload/3/5be0c1d7-Röntgen.jpg",
        "/data/local-files/?d=scans/R%C3%B6ntgen.jpg",
    ],
)
def test_a_picture_is_found_as_people_name_it(tmp_path, name):
    file = unicodedata.normalize("NFD", "pictures/a/Röntgen.JPG")
    put(tmp_path, file, file.replace("JPG", "xml"), "pictures/.trash/Röntgen.JPG")
    assert found(naming(tmp_path, name)) == [file]


def test_a_number_finds_the_name_that_ends_in_it(tmp_path):
    files = ["pictures/val/COCO_val2014_000000000042.jpg", "pictures/000000000142.jpg"]
    put(tmp_path, *files)
    names = ["42", "000000000042.jpg", "142.0", "COCO_val2014_000000000142.jpg", "42.jpg", "2"]
    assert found(naming(tmp_path, *names)) == [files[0], files[0], files[1], files[1], None, None]


def test_a_relative_name_must_fit_whole(tmp_path):
    put(tmp_path, "pictures/1.png", "pictures/all/train/1.png")
    assert found(naming(tmp_path, "test/1.png", "train/1.png")) == [None, "pictures/all/train/1.png"]


@pytest.mark.parametrize(
    "files",
    [
        ("pictures/1.jpg", "pictures/1.png"),
        ("pictures/x/1.png", "pictures/y/1.png"),
        ("1.png", "pictures/x/1.png"),
    ],
)
def test_two_files_that_fit_a_name_are_shown_unless_they_are_the_same(tmp_path, files):
    put(tmp_path, *files)
    with pytest.raises(VQAError, match=f"could be .*{files[0]} or .*{files[1]}"):
        found(naming(tmp_path, "1"))
    shutil.copy(tmp_path / files[0], tmp_path / files[1])
    assert found(naming(tmp_path, "1")) == [files[0]]


def test_two_addresses_do_not_share_a_file(tmp_path):
    put(tmp_path, "pictures/scan.png")
    with pytest.raises(VQAError, match="would both be"):
        found(
            naming(tmp_path, "https://example.invalid/ann/scan.png", "https://example.invalid/bob/scan.png")
        )


def test_data_images_comes_before_the_main_tables_folder_and_that_is_said(tmp_path, caplog):
    put(tmp_path, "a.png", "pictures/a.png")
    assert found(naming(tmp_path, "a.png")) == ["pictures/a.png"]
    assert "and not from" in caplog.text


def two_tables(tmp_path, images):
    tables = {split: table(tmp_path / split / "q.csv", "a.png", "b.png") for split in ("train", "test")}
    return CustomDataset(tmp_path, **tables, images=images and tmp_path / images, val_fraction=0)


@pytest.mark.parametrize("images", [None, "train", "."])
def test_a_missing_test_picture_is_not_taken_from_the_training_folder(tmp_path, images):
    put(tmp_path, "train/a.png", "train/b.png", "test/a.png")
    assert found(two_tables(tmp_path, images)) == ["test/a.png", None]


def test_a_further_tables_picture_that_differs_from_the_one_in_data_images(tmp_path):
    put(tmp_path, "pictures/a.png", "pictures/b.png", "test/a.png")
    with pytest.raises(VQAError, match=r"could be .*test/a.png or .*pictures/a.png"):
        found(two_tables(tmp_path, "pictures"))


def test_pictures_as_deep_below_the_test_table_as_below_the_training_table(tmp_path):
    put(tmp_path, "train/png/a.png", "train/png/b.png", "test/test_png/a.png")
    assert found(two_tables(tmp_path, "train/png")) == ["test/test_png/a.png", None]


@pytest.mark.parametrize(("images", "other"), [("all/train_png", "all/test_png"), ("all", "all/test")])
def test_a_training_picture_is_not_taken_if_the_test_folder_has_its_namesake(tmp_path, images, other):
    put(tmp_path, f"{images}/a.png", f"{other}/a.png")
    tables = {split: table(tmp_path / f"{split}.csv", "a.png") for split in ("train", "test")}
    with pytest.raises(VQAError, match=f"could be .*{images}/a.png or .*{other}/a.png"):
        found(CustomDataset(tmp_path, **tables, images=tmp_path / images, val_fraction=0))


def test_cached_questions_follow_pictures_that_arrive_later(tmp_path):
    def files():
        dataset = two_tables(tmp_path, "train")
        images = SplitCache(dataset, {}, "test", tmp_path / "cache").parsed.images
        return [dataset.image_path(image).read_text() for image in images]

    put(tmp_path, "train/a.png", "train/b.png")
    assert files() == ["train/a.png", "train/b.png"]
    put(tmp_path, "test/a.png", "test/b.png")
    assert files() == ["test/a.png", "test/b.png"]


def test_a_large_table_is_read_once_unless_its_pictures_leave_the_cache(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(question_table, "LARGE_BYTES", 100)
    rows = [{"image": png(1), "question": "q", "answer": answer} for answer in ("x", "y", "")]
    path = write_parquet(tmp_path / "a.parquet", rows)

    def start():
        caplog.clear()
        dataset = CustomDataset(tmp_path, test=path)
        dataset.cache_dir = tmp_path / "cache"
        dataset.require(["test"], images=True, download=False)
        (image,) = SplitCache(dataset, {}, "test", tmp_path / "cache").parsed.images
        return caplog.messages, dataset.notes("test"), dataset.image_path(image).read_bytes()

    first = start()
    assert first[1:] == ({"rows_without_answer": 1}, png(1))
    shutil.rmtree(tmp_path / "cache" / "pictures")
    assert start() == first
    monkeypatch.delattr(question_table.TableFormat, "readers")
    assert start() == first
