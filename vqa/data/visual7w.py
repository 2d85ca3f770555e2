"""Visual7W Telling (Zhu et al., 2016): what, where, when, who, why and how, with four candidates each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from sys import intern
from typing import Any, ClassVar

from vqa.data.benchmark import Benchmark, locate, parsing, read_json
from vqa.data.dataset import Task, check_option
from vqa.data.download import Source
from vqa.data.example import Example
from vqa.data.vqa_challenge import VQA
from vqa.metrics.answers import answer_key

QUESTIONS_URL = "https://ai.stanford.edu/~yukez/papers/resources/dataset_v7w_telling.zip"
IMAGES_URL = "http://vision.stanford.edu/yukezhu/visual7w_images.zip"


class Visual7W(Benchmark):
    title = "Visual7W"
    scoring = "visual7w"
    image_counts: ClassVar = {"train": 14_366, "val": 5_678, "test": 8_609}

    def __init__(
        self, data_dir: Path, train_on: str = "train", task: Task = "multiple_choice", with_vqa: bool = False
    ) -> None:
        super().__init__(data_dir, train_on)
        check_option("task", task, ("multiple_choice", "open_ended"))
        check_option("with_vqa", with_vqa, (True, False))
        self.task = task
        self.with_vqa = with_vqa
        self.folder = self.data_dir / "visual7w"
        self.vqa = VQA(self.data_dir, train_on="train+val")  # MemVQA's Table 3 borrows both

    def question_sources(self, split: str) -> dict[Path, Source]:
        borrowed = self.vqa.question_sources(split) if self._borrows(split) else {}
        return {self._file(): Source(QUESTIONS_URL, self.folder)} | borrowed

    def image_sources(self, split: str) -> dict[Path, Source]:
        borrowed = self.vqa.image_sources(split) if self._borrows(split) else {}
        return {self.folder / "images": Source(IMAGES_URL, self.folder, pictures=47_300)} | borrowed

    def count_images(self, splits: Sequence[str]) -> int:
        parts = {part for split in splits for part in self._parts(split)}
        borrowed = self.vqa.count_images(list(filter(self._borrows, splits)))
        return sum(self.image_counts[part] for part in parts) + borrowed

    def image_path(self, image: str) -> Path:
        if image.startswith("coco/"):
            return self.vqa.image_path(image)
        return self.folder / "images" / f"v7w_{image.removeprefix('visual7w/')}.jpg"

    def read(self, split: str) -> list[Example]:
        self.check_split(split)
        parts = self._parts(split)
        with parsing(path := self._file()):
            images = read_json(path)["images"]
            if unknown := {image["split"] for image in images} - {"train", "val", "test"}:
                raise ValueError(f"it has a split {unknown.pop()!r}")
            examples = [
                _example(int(image["image_id"]), pair)
                for image in images
                if image["split"] in parts
                for pair in image["qa_pairs"]
            ]
            if len({example.question_id for example in examples}) != len(examples):
                raise ValueError("a qa_id is repeated")
        return examples + _respelled(self.vqa.read(split), examples) if self._borrows(split) else examples

    def _parts(self, split: str) -> tuple[str, ...]:
        return ("train", "val") if split == "train" and self.trains_on_val else (split,)

    def _borrows(self, split: str) -> bool:
        return self.with_vqa and split == "train"

    def _file(self) -> Path:
        return locate(self.folder / "dataset_v7w_telling.json", self.folder / "dataset.json")


def _example(image: int, pair: dict[str, Any]) -> Example:
    return Example(
        question_id=int(pair["qa_id"]),
        image=intern(f"visual7w/{image}"),
        question=intern(pair["question"]),
        answer=intern(pair["answer"]),
        # The file lists only the wrong candidates. Sorted, a position says nothing about the truth.
        choices=tuple(sorted(map(intern, [pair["answer"], *pair["multiple_choices"]]))),
        question_type=intern(pair["type"]),
    )


def _respelled(borrowed: list[Example], own: list[Example]) -> list[Example]:
    """VQA's examples with ids of their own and Visual7W's spellings, for whose scorer `2` is not `Two.`."""
    spellings: dict[str, str] = {}
    for answer, _ in Counter(str(example.answer) for example in own).most_common():
        spellings.setdefault(answer_key(answer, "visual7w"), answer)

    @cache
    def respell(answer: str) -> str:
        return spellings.get(answer_key(answer, "visual7w"), answer)

    return [
        replace(
            example,
            question_id=f"vqa-{example.question_id}",
            answer=respell(example.answer),
            answers=tuple(map(respell, example.answers)),
        )
        for example in borrowed
    ]
