"""Tiny made-up data sets under the official file names, and the readers as their YAML files build them."""

import json
from pathlib import Path

import yaml

from vqa.data.opening import open_dataset

CONF = Path(__file__).parents[2] / "conf" / "data"
COLORS = ["red", "green", "blue"]


def build(name, data_dir, **overrides):
    keys = yaml.safe_load((CONF / f"{name}.yaml").read_text(encoding="utf-8"))
    keys.pop("defaults", None)  # Hydra's choice of profile, which the reader never sees
    assert keys["name"] == name
    assert overrides.keys() <= keys.keys()
    return open_dataset(keys | overrides, data_dir)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def write_all(root):
    write_daquar(root)
    write_cocoqa(root)
    write_vqa(root / "vqa")
    write_vqa(root / "vqa2", prefix="v2_")
    write_visual7w(root)
    return root


def write_daquar(root):
    def text(images):
        return "".join(
            f"what is on the desk in the image{n} ?\nlamp, book\n"
            f"what color is the bed in the image{n} ?\n{COLORS[n % 3]}\n"
            f"how many chairs are there in the image{n} ?\n2\n"
            for n in images
        )

    for name in ("qa.894.raw.train.txt", "qa.37.raw.train.txt"):
        write(root / "daquar" / name, text(range(1, 21)))
    for name in ("qa.894.raw.test.txt", "qa.37.raw.reduced.test.txt"):
        write(root / "daquar" / name, text(range(21, 25)))


def write_cocoqa(root):
    for part, images in (("train", range(1, 21)), ("test", range(101, 105))):
        rows = [("what is the color of the bus", COLORS[n % 3], n, 2) for n in images]
        rows += [("how many dogs are there", "two", n, 1) for n in images]
        for name, column in zip(
            ("questions", "answers", "img_ids", "types"), zip(*rows, strict=True), strict=True
        ):
            write(root / "cocoqa" / part / f"{name}.txt", "".join(f"{value}\n" for value in column))


def write_vqa(folder, prefix="", questions_in="", annotations_in=""):
    parts = {
        "train2014": range(1, 11),
        "val2014": range(101, 111),
        "test2015": range(201, 205),
        "test-dev2015": range(201, 203),
    }
    kinds = [
        ("How many dogs?", "how many", "number", ["2"] * 8 + ["3"] * 2),
        ("Is it day?", "is it", "yes/no", ["yes"] * 10),
    ]
    for part, images in parts.items():
        questions, annotations = [], []
        for image in images:
            for index, (text, question_type, answer_type, answers) in enumerate(kinds):
                ids = {"question_id": image * 10 + index, "image_id": image}
                questions.append(ids | {"question": text})
                people = [
                    {"answer": answer, "answer_id": i, "answer_confidence": "yes"}
                    for i, answer in enumerate(answers, 1)
                ]
                types = {"question_type": question_type, "answer_type": answer_type}
                annotations.append(ids | types | {"multiple_choice_answer": answers[0], "answers": people})
        name = f"mscoco_{part}_questions.json"
        write(folder / questions_in / f"{prefix}OpenEnded_{name}", {"info": {}, "questions": questions})
        if not prefix:
            choices = [question | {"multiple_choices": ["no", "3", "yes", "2"]} for question in questions]
            write(folder / questions_in / f"MultipleChoice_{name}", {"info": {}, "questions": choices})
        if "2014" in part:  # reversed: the two files are joined by id, not by position
            path = folder / annotations_in / f"{prefix}mscoco_{part}_annotations.json"
            write(path, {"info": {}, "annotations": annotations[::-1]})


def write_visual7w(root, name="dataset_v7w_telling.json"):
    pair = {
        "type": "how",
        "question": "How many?",
        "answer": "Two.",
        "multiple_choices": ["Zero.", "Six.", "One."],
    }
    images = [
        {"image_id": n, "split": split, "qa_pairs": [pair | {"qa_id": n * 10}]}
        for n, split in enumerate(["train"] * 4 + ["val"] * 2 + ["test"] * 3, 1)
    ]
    write(root / "visual7w" / name, {"images": images})
