"""A fifth of DAQUAR, written out as a table, reads as it does through its own reader."""

import pytest

from tests.custom.tables import write_table
from vqa.data.custom import SPLITS, CustomDataset
from vqa.data.daquar import Daquar

pytestmark = pytest.mark.slow

RENAMED = {"image": "Bild (Datei)", "question": "Frage, wörtlich", "answer": "[Antwort]"}
TITLE = [["DAQUAR, all questions"], []]
VARIANTS = {
    "plain.jsonl": {},
    "excel.csv": {"encoding": "utf-8-sig", "delimiter": ";", "above": TITLE, "upper": True, "windows": True},
    "Fragen (1), neu.xlsx": {"columns": RENAMED, "above": TITLE, "numbers": True},
}


@pytest.fixture(scope="module")
def daquar(shared):
    dataset = Daquar(shared / "data" / "full", single_answer=False)
    return dataset, {split: dataset.read(split)[::5] for split in SPLITS}


def write(path, examples, upper=False, windows=False, numbers=False, columns=None, **options):
    records = []
    for split in SPLITS:
        for example in examples[split]:
            record = {
                "question_id": example.question_id,
                "image": example.image.replace("/", "\\") if windows else example.image,
                "question": example.question,
                "answer": int(example.answer) if numbers and example.answer.isdigit() else example.answer,
                "type": example.question_type,
                "split": split,
            }
            records.append({(columns or {}).get(k, k.upper() if upper else k): v for k, v in record.items()})
    return write_table(path, records, **options)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_examples(tmp_path, daquar, name):
    _, examples = daquar
    path = write(tmp_path / name, examples, **VARIANTS[name])
    custom = CustomDataset(tmp_path, questions=path, columns=VARIANTS[name].get("columns"))
    assert {split: custom.read(split) for split in custom.splits} == examples
    assert sum(map(len, examples.values())) > 2_400


def test_the_same_pictures_from_names_without_an_extension(tmp_path, daquar):
    dataset, examples = daquar
    custom = CustomDataset(tmp_path, questions="unread.csv", images=dataset.folder / "nyu_depth_images")
    for image in {example.image for example in examples["val"]}:
        assert custom.image_path(image.removeprefix("daquar/")) == dataset.image_path(image)
