"""easy-VQA (Victor Zhou): one coloured shape per image. Its files come with the `easy-vqa` package."""

from importlib.resources import files
from pathlib import Path
from typing import ClassVar

from vqa.data.benchmark import TrainTestBenchmark, read_json
from vqa.data.download import Source
from vqa.data.example import Example

_ANSWER_TYPES = {
    "yes": "yes/no",
    "no": "yes/no",
    "circle": "shape",
    "rectangle": "shape",
    "triangle": "shape",
}


class EasyVQA(TrainTestBenchmark):
    title = "easy-VQA"
    image_counts: ClassVar = {"train": 4_000, "test": 1_000}

    def __init__(self, data_dir: Path, train_on: str = "train", val_fraction: float = 0.1) -> None:
        super().__init__(data_dir, train_on, val_fraction)
        self.folder = Path(str(files("easy_vqa"))) / "data"

    def question_sources(self, split: str) -> dict[Path, Source]:
        return {}

    def image_sources(self, split: str) -> dict[Path, Source]:
        return {}

    def files(self, split: str) -> list[Path]:
        self.check_split(split)
        return [self.folder / self.part(split) / "questions.json"]

    def image_path(self, image: str) -> Path:
        _, part, number = image.split("/")
        return self.folder / part / "images" / f"{number}.png"

    def read_part(self, part: str) -> list[Example]:
        (path,) = self.files(part)
        return [
            # Image numbers restart at 0 in the test part, so an id names its part.
            Example(
                i, f"easy_vqa/{part}/{n}", question, answer, answer_type=_ANSWER_TYPES.get(answer, "color")
            )
            for i, (question, answer, n) in enumerate(read_json(path))
        ]
