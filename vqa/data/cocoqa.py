"""COCO-QA (Ren, Kiros and Zemel, 2015): one-word questions made from COCO's captions."""

from pathlib import Path
from sys import intern
from typing import ClassVar

from vqa.data import coco
from vqa.data.benchmark import TrainTestBenchmark, locate, parsing, read_lines
from vqa.data.download import Source
from vqa.data.example import Example

URL = "http://www.cs.toronto.edu/~mren/imageqa/data/cocoqa/cocoqa-2015-05-17.zip"

_COLUMNS = ("questions.txt", "answers.txt", "img_ids.txt", "types.txt")
_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}
_COCO_PART = {"train": "train2014", "test": "val2014"}


class CocoQA(TrainTestBenchmark):
    title = "COCO-QA"
    scoring = "wups"
    image_counts: ClassVar = {"train": 46_293, "test": 22_879}

    def __init__(self, data_dir: Path, train_on: str = "train", val_fraction: float = 0.1) -> None:
        super().__init__(data_dir, train_on, val_fraction)
        self.folder = self.data_dir / "cocoqa"
        self.images = coco.CocoImages(self.data_dir)

    def question_sources(self, split: str) -> dict[Path, Source]:
        part = self.part(split)
        folder = locate(self.folder / part, self.folder / "cocoqa-2015-05-17" / part)
        return {folder / name: Source(URL, self.folder) for name in _COLUMNS}

    def image_sources(self, split: str) -> dict[Path, Source]:
        return self.images.sources(_COCO_PART[self.part(split)])

    def image_path(self, image: str) -> Path:
        return self.images.path(image)

    def read_part(self, part: str) -> list[Example]:
        paths = self.files(part)
        columns = [read_lines(path) for path in paths]
        rows = max(map(len, columns))
        checks = (bool, bool, str.isdecimal, _TYPES.__contains__)
        for path, column, is_valid in zip(paths, columns, checks, strict=True):
            with parsing(path):
                for number, line in enumerate(column, 1):
                    if not is_valid(line):
                        raise ValueError(f"line {number} is {line[:40]!r}")
        for path, column in zip(paths, columns, strict=True):
            with parsing(path):
                if len(column) != rows:
                    raise ValueError(f"it has {len(column):,} lines and a file beside it has {rows:,}")
        return [
            Example(
                question_id=position,
                image=intern(coco.image_id(_COCO_PART[part], int(image))),
                question=question,
                answer=intern(answer),
                question_type=_TYPES[kind],
            )
            for position, (question, answer, image, kind) in enumerate(zip(*columns, strict=True))
        ]
