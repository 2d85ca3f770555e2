"""Further files of the kinds in `cases/`."""

import base64
import io
import json
import logging
import shlex
import sys
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from PIL import Image

from tests.custom.tables import write_table
from vqa.cli.overrides import as_hydra_overrides
from vqa.data.custom import CustomDataset, read_examples
from vqa.data.tables import delimited, parquet
from vqa.errors import VQAError
from vqa.evaluation.outputs import write_outputs
from vqa.evaluation.predictions import Prediction

ROWS = [("a.png", "Is it red?", "no"), ("a.png", "How many?", "2"), ("b.png", "What is it?", "a cup")]
FLAT = [dict(zip(("image", "question", "answer"), row, strict=True)) for row in ROWS]
GROUPS = {"a.png": FLAT[:2], "b.png": FLAT[2:]}


def pairs(rows, question="question", answer="answer"):
    return [{question: row["question"], answer: row["answer"]} for row in rows]


def chat(rows, picture):
    turns = [{"role": "system", "content": "Be brief."}]
    for row in rows:
        shown = [{"type": "image_url", "image_url": {"url": picture}}] if row is rows[0] else []
        turns.append({"role": "user", "content": [*shown, {"type": "text", "text": row["question"]}]})
        turns.append({"role": "assistant", "content": row["answer"]})
    return turns


def column(rows, name):
    return [row[name] for row in rows]


LAYOUTS = {
    "pairs": ([{"image": "c.png", "qa": []}, *({"image": i, "qa": pairs(g)} for i, g in GROUPS.items())], {}),
    "wrapped pairs": ({"v": 1, "images": [{"image": i, "qa": pairs(g)} for i, g in GROUPS.items()]}, {}),
    "named pairs": (
        [{"image": i, "qa": pairs(g, "q", "a")} for i, g in GROUPS.items()],
        {"question": "qa.q", "answer": "qa.a"},
    ),
    "parallel lists": (
        [
            {"image": i, "question": column(g, "question"), "answer": column(g, "answer")}
            for i, g in GROUPS.items()
        ],
        {},
    ),
    "keyed by picture": ({i: pairs(g) for i, g in GROUPS.items()}, {}),
    "wrapped keys": ({"info": {"year": 2020}, "data": {f"q{n}": row for n, row in enumerate(FLAT)}}, {}),
    "columns": ({name: column(FLAT, name) for name in FLAT[0]}, {}),
    "data frame": ({name: dict(enumerate(column(FLAT, name))) for name in FLAT[0]}, {}),
    "lists": ([[q, a, i] for i, q, a in ROWS], {"image": "2", "question": "0", "answer": "1"}),
    "messages": ([{"messages": chat(g, i)} for i, g in GROUPS.items()], {}),
    "texts": ([{"images": [i], "texts": pairs(g, "user", "assistant")} for i, g in GROUPS.items()], {}),
    "printed messages": ([{"question": json.dumps(chat(g, i))} for i, g in GROUPS.items()], {}),
    "bare messages": ([chat(g, i) for i, g in GROUPS.items()], {}),
    "turns by field": (
        [{"image": i, "chat": {"from": ["human", "gpt"], "value": [f"<image>\n{q}", a]}} for i, q, a in ROWS],
        {},
    ),
    "prompt": (
        [{"image": i, "prompt": [{"role": "user", "content": q}], "answer": a} for i, q, a in ROWS],
        {},
    ),
    "completion": (
        [{"prompt": chat([row], row["image"])[:2], "completion": chat([row], "")[2:]} for row in FLAT],
        {"answer": "completion"},
    ),
    "list of images": (
        {
            "images": [{"id": n, "file_name": i} for n, i in enumerate(GROUPS)],
            "annotations": [{"image_id": int(i == "b.png"), "question": q, "answer": a} for i, q, a in ROWS],
        },
        {},
    ),
    "nested": (
        [{"item": {"file": i}, "question": q, "labels": [{"text": a}]} for i, q, a in ROWS],
        {"image": "item.file", "answer": "labels.0.text"},
    ),
}


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def triples(examples):
    return [(example.image, example.question, example.answer) for example in examples]


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


@pytest.mark.parametrize("name", LAYOUTS)
def test_json_layouts(tmp_path, name):
    document, columns = LAYOUTS[name]
    assert triples(read_examples(saved(tmp_path / "a.json", document), columns)) == ROWS


@pytest.mark.parametrize(
    "name", ["pairs", "named pairs", "parallel lists", "texts", "turns by field", "nested"]
)
def test_the_same_layouts_in_parquet(tmp_path, name):
    rows, columns = LAYOUTS[name]
    assert triples(read_examples(write_parquet(tmp_path / "a.parquet", rows), columns)) == ROWS


@pytest.mark.parametrize("name", ["parallel lists", "printed messages"])
def test_lists_printed_into_a_csv(tmp_path, name):
    rows = [{"image": image} | row for image, row in zip(GROUPS, LAYOUTS[name][0], strict=True)]
    assert triples(read_examples(write_table(tmp_path / "a.csv", rows))) == ROWS


def test_questions_and_annotations_are_joined_by_id(tmp_path):
    questions = [{"question_id": n, "image_id": i, "question": q} for n, (i, q, _) in enumerate(ROWS)]
    notes = [
        {"question_id": n, "answers": [{"answer": a}], "kind": q[:2]} for n, (_, q, a) in enumerate(ROWS)
    ]
    files = [saved(tmp_path / "a.json", {"annotations": notes[::-1]}), saved(tmp_path / "q.json", questions)]
    examples = CustomDataset(tmp_path, test=files, columns={"image": "image_id", "type": "kind"}).read("test")
    assert triples(examples) == ROWS
    assert [example.question_type for example in examples] == ["Is", "Ho", "Wh"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_answers_with_ids_of_their_own_are_joined_by_the_questions(tmp_path, suffix):
    questions = [{"id": n, "image": i, "question": q} for n, (i, q, _) in enumerate(ROWS)]
    notes = [{"id": 2 - n, "question_id": n, "answer": a} for n, (*_, a) in enumerate(ROWS)]
    files = [write_table(tmp_path / f"{n}.{suffix}", rows) for n, rows in enumerate([questions, notes])]
    assert triples(CustomDataset(tmp_path, test=files, columns={"question_id": "id"}).read("test")) == ROWS
    with pytest.raises(VQAError, match=r"data\.columns\.question_id=NAME"):
        CustomDataset(tmp_path, test=files).read("test")


def test_questions_of_one_record_get_ids_of_their_own(tmp_path):
    records = [{"question_id": i, "messages": chat(g, i)} for i, g in GROUPS.items()]
    ids = [example.question_id for example in read_examples(saved(tmp_path / "a.json", records))]
    assert ids == ["a.png-0", "a.png-1", "b.png"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": ["Why?", "How?"], "answer": ["so"]}, "2 questions, but not as many answers"),
        ({"question": {"text": "Why?", "language": "en"}}, "data.columns.question=COLUMN.FIELD"),
        ({"question": "Why?", "image": ["a.png", "b.png"]}, "2 pictures"),
        ({"question": "Why?", "image": "/9j/" + "A" * 41}, "not valid base64"),
        ({"question": [{"from": "narrator", "value": "Why?"}]}, "speaker 'narrator'"),
    ],
)
def test_records_that_cannot_be_rows(tmp_path, record, message):
    with pytest.raises(VQAError, match=f"row 1: .*{message}"):
        read_examples(saved(tmp_path / "a.json", [{"image": "a.png"} | record]))


@pytest.mark.parametrize("top", ["", "Survey\n\n", "image\tquestion\tanswer\n", "0\t1\t2\n"])
def test_positions(tmp_path, top):
    path = saved(tmp_path / "a.tsv", top + "0\tHow many, then?\t1\n1\tAnd, now, here?\t2\n")
    examples = read_examples(path, {"image": "0", "question": "1", "answer": "2"})
    assert triples(examples) == [("0", "How many, then?", "1"), ("1", "And, now, here?", "2")]


def test_stray_quotes_swallow_no_rows(tmp_path):
    answers = ['"open', "plain", 'a 12"', '"one" or "two"', '"last']
    text = "image\tquestion\tanswer\n" + "".join(f"a\tq\t{answer}\n" for answer in answers)
    assert [example.answer for example in read_examples(saved(tmp_path / "a.tsv", text))] == answers


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_unused_columns_are_not_held_in_memory(tmp_path, suffix):
    rows = [FLAT[0] | {"notes": f"{n}".ljust(140_000, "x")} for n in range(100)]
    path = write_table(tmp_path / f"a.{suffix}", rows)
    tracemalloc.start()
    examples = read_examples(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(examples) == len(rows)
    assert peak < 7_000_000


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_ROWS", 2)
    with pytest.raises(VQAError, match=r"has 3 rows.*limits"):
        read_examples(write_parquet(tmp_path / "a.parquet", FLAT))
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 22)
    with pytest.raises(VQAError, match="row of more than 22 characters"):
        read_examples(write_table(tmp_path / "a.csv", FLAT))
    with pytest.raises(VQAError, match="cannot be read as Parquet"):
        read_examples(saved(tmp_path / "b.parquet", "version https://git-lfs.github.com/spec/v1"))


def test_parquets_numbers_and_class_labels(tmp_path):
    features = {"answer": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    table = pyarrow.table({"image": [7, 8], "question": ["q", "q"], "answer": [1, -1]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert triples(read_examples(tmp_path / "a.parquet")) == [("7", "q", "yes"), ("8", "q", None)]


LABEL = {"_type": "ClassLabel", "names": ["no", "yes"]}


@pytest.mark.parametrize(
    ("cell", "feature", "column"),
    [
        ([1], {"_type": "List", "feature": LABEL}, "answer"),
        ([1], [LABEL], "answer"),
        ({"said": 1, "n": 0}, {"said": LABEL, "n": {"_type": "Value"}}, "answer.said"),
        ([{"answer": 1}], {"_type": "List", "feature": {"answer": LABEL}}, "answer"),
        ({"said": [1]}, {"_type": "Sequence", "feature": {"said": LABEL}}, "answer.said"),
    ],
)
def test_class_labels_in_lists_and_structs(tmp_path, cell, feature, column):
    table = pyarrow.Table.from_pylist([FLAT[0] | {"answer": cell}])
    about = json.dumps({"info": {"features": {"answer": feature}}})
    pyarrow.parquet.write_table(table.replace_schema_metadata({"huggingface": about}), tmp_path / "a.parquet")
    read = [read_examples(tmp_path / "a.parquet", {"answer": column}, version=v)[0].answer for v in (2, 1)]
    assert read == ["yes", "1"]


@pytest.mark.parametrize(
    ("first", "other", "is_said"),
    [
        ("image", "image_2", True),
        ("Image 0", "Image 1", True),
        ("img_A", "img_B", True),
        ("left_url", "right_url", True),
        ("image", "image_id", False),
    ],
)
def test_further_pictures(tmp_path, caplog, first, other, is_said):
    rows = [{first: "a.png", other: cell, "question": "q"} for cell in ("", "b.png", "a.png")]
    read_examples(write_table(tmp_path / "a.csv", rows), {"image": first})
    assert (f"{other!r}, which 1 rows fill (row 3)" in caplog.text) == is_said


def png(shade):
    buffer = io.BytesIO()
    Image.new("L", (4, 4), shade).save(buffer, "PNG")
    return buffer.getvalue()


def test_a_picture_in_a_cell_is_known_by_its_content(tmp_path):
    encoded = base64.b64encode(png(1)).decode()
    cells = [
        encoded,
        f"data:image/png;base64,{encoded}",
        str([encoded]),
        str({"bytes": png(1), "path": None}),
    ]
    table = write_table(tmp_path / "a.csv", [FLAT[0] | {"image": cell} for cell in cells])
    packed = write_parquet(tmp_path / "a.parquet", [FLAT[0] | {"image": png(shade)} for shade in (1, 2)])
    dataset = CustomDataset(tmp_path, test=[table, packed])
    dataset.cache_dir = tmp_path / "cache"
    examples = dataset.read("test")
    assert [dataset.image_path(e.image).read_bytes() for e in examples] == [png(1)] * 5 + [png(2)]
    assert len({e.image for e in examples}) == len(list(tmp_path.glob("cache/pictures/*/*"))) == 2
    assert [e.question_id for e in examples] == list(range(6))


def test_a_cell_may_name_the_row_that_holds_its_picture(tmp_path):
    cells = {7: base64.b64encode(png(1)).decode(), 8: base64.b64encode(png(2)).decode(), 1007: "7"}
    rows = [FLAT[0] | {"index": index, "image": cell} for index, cell in cells.items()]
    first, second, third = read_examples(write_table(tmp_path / "a.tsv", rows))
    assert first.image == third.image != second.image


@pytest.mark.parametrize("setting", ["hub", "hub/data/*.parquet"])
def test_shards_go_to_the_split_in_their_name(tmp_path, setting):
    for name, rows in {
        "train-0": FLAT[:1],
        "train-1": FLAT[1:2],
        "validation-0": FLAT[2:],
        "test-0": FLAT,
    }.items():
        write_parquet(tmp_path / "hub" / "data" / f"{name}.parquet", rows)
    dataset = CustomDataset(tmp_path, questions=tmp_path / setting)
    assert [triples(dataset.read(split)) for split in dataset.splits] == [ROWS[:2], ROWS[2:], ROWS]

    write_parquet(tmp_path / "hub" / "data" / "testmini-0.parquet", FLAT[:1])
    with pytest.raises(VQAError, match=r"testmini-0.parquet does not say its split"):
        CustomDataset(tmp_path, questions=tmp_path / setting).read("train")
    dataset = CustomDataset(tmp_path, questions=tmp_path / setting, splits={"test": "testmini"})
    assert triples(dataset.read("test")) == ROWS[:1]


def test_split_folders_with_one_table_each(tmp_path):
    for folder, row in zip(["train", "valid", "test"], FLAT, strict=True):
        saved(tmp_path / folder / "annotations.jsonl", row)
    dataset = CustomDataset(tmp_path, questions=tmp_path)
    assert triples(example for split in dataset.splits for example in dataset.read(split)) == ROWS


def test_a_name_with_two_splits_is_in_neither(tmp_path):
    for name in ("train", "dev", "test_dev"):
        write_parquet(tmp_path / f"{name}.parquet", FLAT)
    with pytest.raises(VQAError, match=r"test_dev.parquet does not say its split"):
        CustomDataset(tmp_path, questions=tmp_path).read("val")


def test_one_metadata_file_above_the_splits_folders(tmp_path):
    names = ["train/a.png", "validation/a.png", "test/a.png"]
    write_table(tmp_path / "metadata.csv", [{"file_name": n, "question": "q", "answer": "x"} for n in names])
    dataset = CustomDataset(tmp_path, questions=tmp_path)
    assert [example.image for split in dataset.splits for example in dataset.read(split)] == names


def table_of(tmp_path, rows, **keys):
    rows = [{"image": f"{n}.png", "question": "q", "answer": "x"} | row for n, row in enumerate(rows)]
    return CustomDataset(tmp_path, **{keys.pop("key", "test"): saved(tmp_path / "a.json", rows)}, **keys)


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("Body part=CHEST", [0, 2]),
        ("body_part=[chest,head (left)]", [0, 1, 2]),
        ("Größe (cm)=007", [0, 1]),
        ("meta.checked=true", [1]),
        ("body_part=null", [0, 1, 2]),
    ],
)
def test_where_as_it_is_typed(tmp_path, typed, kept):
    override = OverridesParser.create().parse_overrides(as_hydra_overrides([f"data.where.{typed}"], []))[0]
    where = override.value()
    for key in reversed(override.key_or_group.split(".")[2:]):
        where = {key: where}
    cells = [("Chest", 7, False), ("head (left)", 7.0, True), ("chest", 70, False)]
    rows = [{"Body Part": part, "Größe (cm)": size, "meta": {"checked": ok}} for part, size, ok in cells]
    assert [e.question_id for e in table_of(tmp_path, rows, where=where).read("test")] == kept


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": {"part": "arm"}}, "leaves no row.*'part' holds 'old', 'new'"),
        ({"where": {"prat": "old"}}, "no column 'prat'"),
        ({"columns": {"split": "part"}}, r"data.splits.test=\[A,B\].*'old', 'new'"),
        ({"columns": {"split": "part"}, "splits": {"test": "knew"}}, "names 'knew', but the values are"),
        ({"splits": {"test": "new"}}, "needs a split column"),
        ({"answer_kind": "list"}, "auto, text, alternatives"),
    ],
)
def test_a_misspelt_selection_is_refused(tmp_path, keys, message):
    with pytest.raises(VQAError, match=message):
        table_of(tmp_path, [{"part": "old"}, {"part": "new"}], key="train", **keys).read("train")


def test_values_that_no_split_takes_are_left_out(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = [{"split": name} for name in ("old", "new", "val", "test", "spare")]
    dataset = table_of(tmp_path, rows, key="questions", splits={"train": "old", "test": ["new"]})
    dataset.require(["train", "val"], images=False, download=False)
    assert [[e.question_id for e in dataset.read(split)] for split in dataset.splits] == [[0], [2], [1]]
    assert "2 by data.splits" in caplog.text


def scored(tmp_path, dataset, *answers, split="test"):
    dataset.require(dataset.splits, images=False, download=False)
    examples = dataset.read(split)
    predictions = [Prediction(e.question_id, answer) for e, answer in zip(examples, answers, strict=True)]
    return write_outputs(tmp_path / "out", dataset, split, examples, predictions)


def test_each_type_column_is_a_breakdown(tmp_path):
    rows = [{"organ": "lung", "form": "open"}, {"organ": "Lung", "form": "closed"}]
    summary = scored(tmp_path, table_of(tmp_path, rows, columns={"type": ["organ", "form"]}), "x", "y")
    assert summary["by_organ"] == {"lung": {"accuracy": 50, "count": 2}}
    assert summary["by_form"] == {
        "closed": {"accuracy": 0, "count": 1},
        "open": {"accuracy": 100, "count": 1},
    }


def test_rows_without_an_answer_are_counted_unless_they_are_most(tmp_path):
    cells = [("train", "x"), ("train", ""), ("train", "x"), ("val", "x"), ("val", None), *[("test", "")] * 9]
    rows = [{"split": split, "answer": answer} for split, answer in cells]
    dataset = table_of(tmp_path, rows, key="questions")
    summary = scored(tmp_path, dataset, "x", split="val")
    assert [summary[key] for key in ("questions", "rows_without_answer", "train_rows_without_answer")] == [
        1
    ] * 3
    assert len(dataset.read("test")) == 9
    with pytest.raises(VQAError, match="2 of 3 rows have no answer"):
        table_of(tmp_path, [{}, {"answer": ""}, {"answer": ""}]).read("test")


def test_rows_without_a_picture_are_counted(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    summary = scored(tmp_path, table_of(tmp_path, [{"image": None}, {}, {"image": []}]), "x")
    assert (summary["questions"], summary["rows_without_picture"]) == (1, 2)
    assert "2 with no picture in test (row 1, 3)" in caplog.text
    with pytest.raises(VQAError, match="has no pictures"):
        table_of(tmp_path, [{"image": None}]).read("test")


@pytest.mark.parametrize(
    ("kind", "cell", "prediction", "accuracy", "said"),
    [
        ("auto", list("abcdefghij"), "j", 30, "VQA accuracy for the 1 questions"),
        ("alternatives", list("abcdefghij"), "j", 100, "any of the alternatives"),
        ("auto", {"red": 8, "pink": 2}, "pink", 60, "VQA accuracy"),
        ("auto", {"red": 1.0, "pink": 0.3}, "pink", 0, "exact match"),
        ("auto", "[4, 11]", "[4, 11]", 100, "read as one answer"),
        ("auto", "['a', 'b']", "b", 100, "read as a list"),
        ("text", "['a', 'b']", "['a', 'b']", 100, "exact match"),
        ("auto", "B", "B", 100, "If they point at choices"),
        ("set", ["cup", "Spoon"], "spoon,cup", 100, "set of items"),
        ("set", ["cup", "spoon"], "cup", 0, "set of items"),
        ("auto", "Crohn’s disease", "crohn's disease", 100, "exact match"),
    ],
)
def test_answer_kinds(tmp_path, caplog, kind, cell, prediction, accuracy, said):
    caplog.set_level(logging.INFO)
    summary = scored(tmp_path, table_of(tmp_path, [{"answer": cell}], answer_kind=kind), prediction)
    assert summary["accuracy"] == pytest.approx(accuracy)
    assert said in caplog.text


@pytest.mark.parametrize(
    ("row", "keys", "answer", "choices"),
    [
        ({"choices": ["x", "y"], "answer": "(B)"}, {}, "y", "xy"),
        ({"choices": {"B": "y", "A": "x"}, "answer": "a"}, {}, "x", "xy"),
        ({"choices": ["B", "A"], "answer": "A"}, {}, "A", "BA"),
        ({"option_a": "x", "option_b": "", "option_c": "z", "answer": "C"}, {}, "z", "xz"),
        ({"option1": "x", "option2": "y", "answer": 1}, {"answer_kind": "index"}, "y", "xy"),
        ({"p": "x", "r": "y", "answer": "B"}, {"columns": {"choices": ["p", "r"]}}, "y", "xy"),
        (
            dict(zip("stuvw", "STUVW", strict=True)) | {"answer": "C"},
            {"columns": {"choices": [*"wvtus"]}},
            "T",
            "WVTUS",
        ),
        ({"options": "['x', 'y']", "answer": "B"}, {}, "y", "xy"),
        ({"options": "none set", "answer": "wood"}, {}, "wood", ""),
        ({"Choice A": " A:x ", "Choice B": "B:y", "answer": "y"}, {}, "y", "xy"),
        ({"choices": ["(A) x", "(B) y"], "answer": "B"}, {}, "y", "xy"),
        ({"choices": ["A. x", "B. y"], "answer": "B. y"}, {}, "B. y", ["A. x", "B. y"]),
        ({"A": "x", "B": "y", "C": "nan", "answer": "B. y"}, {}, "y", "xy"),
        ({"option1": "x", "option2": "y", "answer": "option1"}, {}, "x", "xy"),
        ({"option1": "x", "option2": "y", "answer": 1}, {}, "x", "xy"),
        ({"A": "12", "B": "30", "answer": "wood"}, {}, "wood", ""),
        ({"A": "x", "B": "y", "answer": "B"}, {"answer_kind": "text"}, "B", ""),
    ],
)
def test_choices(tmp_path, row, keys, answer, choices):
    (example,) = table_of(tmp_path, [row], **keys).read("test")
    assert (example.answer, example.choices) == (answer, tuple(choices))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.json",
            [
                {"img_id": 1, "img_name": i, "Frage": q, "answer_type": "x", "gt answer": a}
                for i, q, a in ROWS
            ],
        ),
        ("a.json", [{"item": {"photo": i, "query": q}, "label": a} for i, q, a in ROWS]),
        ("a.json", [{"image": i, "question": q, "label": a} for i, q, a in ROWS]),
        ("a.json", {f"q{n}": {"photo": i, "question": q, "answer": a} for n, (i, q, a) in enumerate(ROWS)}),
        ("a.txt", "\n".join(map("|".join, ROWS))),
        (
            "a.csv",
            "id,image,chat\n"
            + "".join(f'1,{i},"{pairs(g, "user", "assistant")}"\n' for i, g in GROUPS.items()),
        ),
        ("a.json", [{"image": i, "question": q, "choices": ["x", a], "correct_idx": 1} for i, q, a in ROWS]),
    ],
)
def test_the_suggested_command_works(tmp_path, monkeypatch, name, content):
    path = saved(tmp_path / name, content)
    typed = ["data=custom", f"data.train={path}", "data.images=my pictures", "seed=1"]
    monkeypatch.setattr(sys, "argv", ["train.py", *as_hydra_overrides(typed, [])])
    with pytest.raises(VQAError) as refusal:
        CustomDataset(tmp_path, train=path, val_fraction=0).read("train")
    command = shlex.split(str(refusal.value).splitlines()[-1])
    assert command[:6] == ["python", "train.py", *typed]
    columns = dict(word.removeprefix("data.columns.").split("=") for word in command[6:])
    assert triples(CustomDataset(tmp_path, train=path, columns=columns, val_fraction=0).read("train")) == ROWS


def test_the_look_before_training(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    cells = [("train", "x"), ("train", "y"), ("val", "Y"), ("val", "z")]
    dataset = table_of(tmp_path, [{"split": split, "answer": answer} for split, answer in cells], key="train")
    for _ in range(2):
        dataset.require(["train", "val"], images=False, download=False)
    assert "\n".join(caplog.messages).splitlines() == [
        "Questions: train 2 on 2 pictures; val 2 on 2 pictures",
        "Columns: image = 'image', question = 'question', answer = 'answer', split = 'split'",
        "Metric: exact match",
        "Rows left out: none",
        "Validation answers never seen in training: 50.0% (1 of 2)",
        "Row 1 of a.json, as read: image '0.png', question 'q', answer 'x'",
    ]
