"""The table that opens docs/own-data.md: each command reads the same questions from its own layout."""

import base64
import re
import shlex
from pathlib import Path

import pytest

from tests.custom.tables import write_table
from tests.custom.test_cases import opened
from tests.custom.test_layouts import png, saved, write_parquet

PAGE = (Path(__file__).parents[2] / "docs" / "own-data.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"\| `python train.py data=custom (.*)` \|", PAGE)
ROWS = [(n, f"What is number {n}?", f"thing {n}") for n in range(6)]
SPLITS = {"train": ROWS[:2], "val": ROWS[2:4], "test": ROWS[4:]}


def flat(rows, image=lambda n: f"{n}.png", names=("image", "question", "answer")):
    return [dict(zip(names, (image(n), q, a), strict=True)) for n, q, a in rows]


def inside(n):
    return {"bytes": png(n), "path": None}


def write_pictures(folder, rows, name="{}.png"):
    folder.mkdir(parents=True)
    for n, _, _ in rows:
        (folder / name.format(n)).write_bytes(png(n))


def chat(n, question, answer):
    turns = [{"from": "human", "value": f"<image>\n{question}"}, {"from": "gpt", "value": answer}]
    return {"id": n, "image": f"{n}.png", "conversations": turns}


def task(n, question, answer):
    entered = {"from_name": "reply", "type": "textarea", "value": {"text": [answer]}}
    data = {"image": f"/data/upload/1/5be0c1d7-{n}.png", "question": question}
    return {"id": n, "data": data, "annotations": [{"result": [entered]}]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    write_pictures(folder / "pictures", ROWS)
    write_pictures(folder / "coco" / "train2014", ROWS, "COCO_train2014_{:012}.png")
    for split, rows in SPLITS.items():
        write_table(folder / f"{split}.jsonl", flat(rows))
        write_parquet(folder / f"hub-repo/data/{split}-00000-of-00001.parquet", flat(rows, inside))
        write_pictures(folder / "image-folder" / split, rows)
        named = flat(rows, names=("file_name", "question", "answer"))
        write_table(folder / "image-folder" / split / "metadata.jsonl", named)

    documents = {
        "charts.json": flat(ROWS, names=("imgname", "query", "label")),
        "chats.json": [chat(*row) for row in ROWS],
        "export.json": [task(*row) for row in ROWS],
        "keyed.json": {
            f"0{n}": {"imageId": str(n), "question": q, "answer": a, "types": {"semantic": "obj"}}
            for n, q, a in ROWS
        },
        "asked.json": {"questions": [{"question_id": n, "image_id": n, "question": q} for n, q, _ in ROWS]},
        "annotations.json": {
            "annotations": [{"question_id": n, "answers": [{"answer": a}] * 10} for n, _, a in ROWS]
        },
        "questions.json": {
            "questions": [{"id": n, "img_id": n, "question": q, "active": True} for n, q, _ in ROWS]
            + [{"id": 9, "active": False}]
        },
        "answers.json": {"answers": [{"id": 9 - n, "question_id": n, "answer": a} for n, _, a in ROWS]},
        "panel.json": [
            {"image_id": n, "question": q, "direct_answers": [a] * 10}
            | {"choices": ["x", "y"], "correct_choice_idx": 1}
            for n, q, a in ROWS
        ],
        "pairs.txt": "".join(f"{n}|{q}|{a}\n" for n, q, a in ROWS),
    }
    for name, content in documents.items():
        saved(folder / name, content)
    write_table(folder / "questions.csv", flat(ROWS))
    encoded = flat(ROWS, lambda n: base64.b64encode(png(n)).decode(), ("image", "question", "B"))
    write_table(folder / "letters.tsv", [row | {"A": "x", "answer": "B"} for row in encoded])
    indexed = [row | {"choices": ["x", row["answer"]], "answer": 1} for row in flat(ROWS, inside)]
    write_parquet(folder / "science.parquet", indexed)
    parts = ["old"] * 4 + ["new", "held"]
    mixed = [
        row | {"language": language, "part": part}
        for row, part in zip(flat(ROWS), parts, strict=True)
        for language in ("en", "de")
    ]
    write_table(folder / "mixed.csv", mixed)
    return folder


def test_the_page_opens_with_the_table():
    lines = PAGE.split("\n\n")[1].splitlines()
    assert len(lines[2:]) == len(COMMANDS) > 10


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_every_question_is_read_with_its_picture(folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    dataset = opened(folder, shlex.split(command))
    dataset.require(["train", "val"], images=True, download=False)
    examples = [example for split in dataset.splits for example in dataset.read(split)]
    read = [(e.question, e.answer, dataset.image_path(e.image).read_bytes()) for e in examples]
    assert sorted(read) == [(question, answer, png(n)) for n, question, answer in ROWS]
