"""Tables in memory, and tables that are read to be answered."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.custom.tables import FORMATS, write_table
from tests.custom.test_layouts import LAYOUTS, ROWS, png, saved, write_parquet
from vqa.data.custom import CustomDataset
from vqa.data.tables.frames import with_frames_stored
from vqa.data.tables.queries import read_queries
from vqa.errors import VQAError

TABLE = [{"image": f"{n}.png", "question": f"q{n}", "answer": n % 3} for n in range(20)]


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pictures").mkdir()
    for number in range(20):
        Path(f"pictures/{number}.png").write_bytes(png(number))


def opened(**keys):
    dataset = CustomDataset(Path(), **with_frames_stored(keys, Path("cache")))
    dataset.require(dataset.splits, images=True, download=False)
    return dataset


def contents(dataset):
    def shade(image):
        with Image.open(dataset.image_path(image)) as picture:
            return picture.getpixel((0, 0))

    return {s: [(shade(e.image), e.question, e.answer) for e in dataset.read(s)] for s in dataset.splits}


def with_images(make):
    return [row | {"image": make(Path("pictures", row["image"]))} for row in TABLE]


FRAMES = {
    "names": lambda: {"questions": pd.DataFrame(TABLE), "images": "pictures"},
    "index": lambda: {"questions": pd.DataFrame(TABLE).set_index("image"), "images": "pictures"},
    "paths": lambda: {"questions": pd.DataFrame(with_images(Path))},
    "opened files": lambda: {"questions": pd.DataFrame(with_images(Image.open))},
    "bytes": lambda: {"questions": pd.DataFrame(with_images(Path.read_bytes))},
    "dataset": lambda: {
        "questions": datasets.Dataset.from_list(with_images(str))
        .cast_column("image", datasets.Image())
        .class_encode_column("answer")
    },
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_gives_its_files_examples_and_splits(name):
    expected = contents(opened(questions=write_table(Path("a.csv"), TABLE), images="pictures"))
    assert contents(opened(**FRAMES[name]())) == expected


def test_pixels_are_taken_as_they_are_in_memory():
    painted = Image.open("pictures/1.png")
    painted.paste(9, (0, 0, 4, 4))
    images = [painted, Image.new("CMYK", (4, 4), (1, 2, 3, 4)), np.full((4, 4), 7, np.uint8)]
    frame = pd.DataFrame([{"image": image, "question": "q"} for image in images])
    assert [shade for shade, *_ in contents(opened(test=frame))["test"]] == [9, (1, 2, 3, 4), 7]


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        ([2, None, 3], ["2", "3"]),
        (pd.array([2, None, 3], "Int64"), ["2", "3"]),
        (np.float32([0.1, 2, 2.5]), ["0.1", "2", "2.5"]),
        ([1234567.125, 0.1, 1e3], ["1234567.125", "0.1", "1000"]),
        ([2, "yes", True], ["2", "yes", "true"]),
        ([np.array(["a", "b", "b"]), ("c",), ["d"]], ["b", "c", "d"]),
    ],
)
def test_cells_of_pandas_types(cells, answers):
    frame = pd.DataFrame(TABLE[:3]).assign(answer=cells)
    assert [example.answer for example in opened(test=frame, images="pictures").read("test")] == answers


def test_a_dataset_dict_keeps_its_splits_its_label_names_and_its_selection():
    features = datasets.Features(
        image=datasets.Image(),
        question=datasets.Value("string"),
        answer=datasets.List(datasets.ClassLabel(names=["no", "yes"])),
    )
    rows = [{"image": Image.new("L", (4, 4), n), "question": "q", "answer": [n % 2]} for n in range(3)]
    whole = datasets.Dataset.from_list(rows, features)
    parts = datasets.DatasetDict(train=whole.select([2, 0]), validation=whole.select([1]))
    found = contents(opened(train=parts))
    assert found == {"train": [(2, "q", "no"), (0, "q", "no")], "val": [(1, "q", "yes")]}


OWN = [
    {"SKU": "007", "Photo": "1.png", "question": "Why?", "note": "first"},
    {"SKU": "008", "Photo": "", "question": "How?", "note": ""},
    {"SKU": "009", "Photo": "", "question": "", "note": "to do"},
    {"SKU": "007", "Photo": "2", "question": "Who?", "note": ""},
]


@pytest.mark.parametrize("kind", [*FORMATS, "parquet", "frame", "dataset"])
def test_queries_keep_every_row_and_column_in_order(kind):
    makers = {"frame": pd.DataFrame, "dataset": datasets.Dataset.from_list}
    write = write_parquet if kind == "parquet" else write_table
    table = makers[kind](OWN) if kind in makers else write(Path(f"a.{kind}"), OWN)
    queries = list(read_queries(table, "pictures", {"image": "Photo"}))
    assert [list(zip(q.header, q.values, strict=True)) for q in queries] == [list(r.items()) for r in OWN]
    assert [(q.question, q.image) for q in queries if not q.error] == [
        ("Why?", Path("pictures/1.png")),
        ("Who?", Path("pictures/2.png")),
    ]
    assert [q.error.split(".")[0] for q in queries[1:3]] == ["'image' is empty", "'question' is empty"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_queries_in_any_layout(name):
    document, columns = LAYOUTS[name]
    queries = read_queries(saved(Path("a.json"), document), columns=columns)
    assert [(query.image.name, query.question) for query in queries] == [row[:2] for row in ROWS]


def test_queries_have_choices_and_pass_over_a_faulty_answer():
    rows = [{"image": "1.png", "image_2": "2.png", "question": "q", "A": "x", "B": "y", "answer": "Z"}]
    path = saved(Path("a.json"), json.dumps(rows))
    assert [query.choices for query in read_queries(path)] == [()]
    (query,) = read_queries(path, task="multiple_choice")
    assert (query.choices, query.error) == (("x", "y"), None)
    assert "'image_2'" in query.warning


def test_a_table_of_queries_without_its_column_is_refused():
    with pytest.raises(VQAError, match=r"data\.columns\.image=Photo"):
        list(read_queries(write_table(Path("a.csv"), OWN)))
