"""DAQUAR (Malinowski and Fritz, 2014): questions about indoor scenes from NYU Depth v2."""

import re
from pathlib import Path
from typing import ClassVar

from vqa.data.benchmark import TrainTestBenchmark, parsing, read_lines
from vqa.data.dataset import check_option
from vqa.data.download import Source
from vqa.data.example import Example
from vqa.data.splitting import check_fold, in_fold

HOME = "https://datasets.d2.mpi-inf.mpg.de/mateusz14visual-turing/"
REDUCED_MIRROR = (
    "https://raw.githubusercontent.com/jayantk/lsp/5eb2e416694283ded927878b58fcb4559782a049"
    "/data/daquar/reduced/"
)

# Images with neighbouring numbers show the same room, and the test split has other rooms. So a fold
# takes whole blocks of this many numbers.
FOLD_BLOCK = 20

_IMAGE_PHRASE = re.compile(
    r"(?: (?:in|of|on))?(?: the| this| th e)? ?image(\d+) ?\?$"
)  # `th e` is a typo there
_IMAGE_TOKEN = re.compile(r"image\d+")


class Daquar(TrainTestBenchmark):
    title = "DAQUAR"
    scoring = "wups"
    image_counts: ClassVar = {"train": 794, "test": 653}

    def __init__(
        self,
        data_dir: Path,
        train_on: str = "train",
        val_fraction: float = 0.1,
        single_answer: bool = True,
        fold: int | None = None,
        folds: int = 5,
    ) -> None:
        super().__init__(data_dir, train_on, val_fraction)
        check_option("single_answer", single_answer, (True, False))
        check_fold(fold, folds, train_on)
        self.single_answer = single_answer
        self.fold = fold
        self.folds = folds
        self.folder = self.data_dir / "daquar"

    def url(self, part: str) -> str:
        return f"{HOME}qa.894.raw.{part}.txt"

    def question_sources(self, split: str) -> dict[Path, Source]:
        source = Source(self.url(self.part(split)), self.folder)
        return {self.folder / source.name: source}

    def image_sources(self, split: str) -> dict[Path, Source]:
        source = Source(f"{HOME}nyu_depth_images.tar", self.folder, pictures=1_449)
        return {self.folder / "nyu_depth_images": source}

    def image_path(self, image: str) -> Path:
        png = self.folder / "nyu_depth_images" / f"{image.removeprefix('daquar/')}.png"
        jpeg = png.with_suffix(".jpg")
        return jpeg if not png.exists() and jpeg.exists() else png

    def held_out(self, images: set[str]) -> set[str]:
        if self.fold is None:
            return super().held_out(images)
        blocks = {image: str(int(image.removeprefix("daquar/image")) // FOLD_BLOCK) for image in images}
        held = in_fold(blocks.values(), self.fold, self.folds)
        return {image for image, block in blocks.items() if block in held}

    def read(self, split: str) -> list[Example]:
        # Filtered last, so that neither ids nor held-out images depend on `single_answer`.
        return [e for e in super().read(split) if not (self.single_answer and "," in str(e.answer))]

    def read_part(self, part: str) -> list[Example]:
        (path,) = self.files(part)
        lines = [(number, line) for number, line in enumerate(read_lines(path), 1) if line]
        examples: list[Example] = []
        with parsing(path):
            for (number, line), (_, answer) in zip(lines[::2], lines[1::2], strict=False):
                phrase = _IMAGE_PHRASE.search(" ".join(line.split()))
                if phrase is None or _IMAGE_PHRASE.search(answer):
                    raise ValueError(f"line {number} is not a question ending in `imageN ?` above its answer")
                question = _IMAGE_TOKEN.sub("image", phrase.string[: phrase.start()]) + "?"
                image = f"daquar/image{phrase[1]}"
                examples.append(
                    Example(len(examples), image, question, answer, question_type=_kind(question))
                )
            if len(lines) % 2 or not lines:
                raise ValueError("it does not end with an answer")
        return examples


class DaquarReduced(Daquar):
    """The questions about 37 classes of object, with 25 test images."""

    title = "DAQUAR-REDUCED"
    image_counts: ClassVar = {"train": 781, "test": 25}

    def url(self, part: str) -> str:
        return REDUCED_MIRROR + ("qa.37.raw.train.txt" if part == "train" else "qa.37.raw.reduced.test.txt")


def _kind(question: str) -> str:
    if "how many" in question:
        return "how many"
    return "color" if re.search(r"\bcolou?rs?\b", question) else "other"
