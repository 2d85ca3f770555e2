"""A data set from outside the package, with a metric of its own: a reading may be 5% off, as in ChartQA."""

import csv
from collections.abc import Sequence
from pathlib import Path

from vqa.data.dataset import Dataset
from vqa.data.example import Example
from vqa.metrics import Scoring


def exact_match(prediction: str, answers: Sequence[str]) -> float:
    return float(prediction in answers)


def relaxed_accuracy(prediction: str, answers: Sequence[str]) -> float:
    try:
        return float(abs(float(prediction) - float(answers[0])) <= 0.05 * abs(float(answers[0])))
    except ValueError:  # not a number
        return exact_match(prediction, answers)


class Readings(Dataset):
    """`train.csv` and `val.csv`, with the columns gauge, question and reading, beside their pictures."""

    scoring = Scoring(key="text", scorers={"accuracy": relaxed_accuracy, "exact_match": exact_match})

    def __init__(self, data_dir: Path, folder: str) -> None:
        self.folder = data_dir / folder

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val")

    def files(self, split: str) -> list[Path]:
        return [self.folder / f"{split}.csv"]

    def read(self, split: str) -> list[Example]:
        with self.files(split)[0].open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return [Example(i, row["gauge"], row["question"], row["reading"]) for i, row in enumerate(rows)]

    def image_path(self, image: str) -> Path:
        return self.folder / image
