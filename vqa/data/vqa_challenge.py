"""The real-image VQA data sets: v1 (Antol et al., 2015) and v2 (Goyal et al., 2017)."""

from collections.abc import Sequence
from pathlib import Path
from sys import intern
from typing import Any, ClassVar

from vqa.data import coco
from vqa.data.benchmark import Benchmark, locate, parsing, read_json
from vqa.data.dataset import Task, check_option
from vqa.data.download import Source
from vqa.data.example import Example
from vqa.data.splitting import hold_out

HOME = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/"
SHA256 = {
    "Questions_Train": "c3b2bb6155528eeae95e0a914af394d6f0d98f8f2b51012c44b27778e1a96707",
    "Questions_Val": "e8839be5de2d711989bf0adc82e6717d1ce307d27c9b1dfb0abf413b79a5d4d0",
    "Questions_Test": "bd080c297fc863bf8258caa4864d3b5afab29373375a6637f8546338291e28c0",
    "Annotations_Train": "a5f5f97c162a4ad44896be08bac6deaa258aa3fec281afcc84fe85ae44cb1ebc",
    "Annotations_Val": "29377c35186d90aeab3e61bdad890f51215d1f88b700bd22ef19004d73bf284f",
    "v2_Questions_Train": "05a64b6e2582d06d7585f5429674a9a33851878be1bff9f8668cdcf792df611e",
    "v2_Questions_Val": "e71f6c5c3e97a51d050f28243e262b28cd0c48d11a6b4632d769d30d3f93222a",
    "v2_Questions_Test": "982e2e687a86514b78ea83af356d151976c5e3fb4168a29ca543610574082ad7",
    "v2_Annotations_Train": "fb101bcefe91422c543c2bb6d70af11eb3119d0ff745ae283d09acdf66250853",
    "v2_Annotations_Val": "0caae7c8d1dafd852727f5ac046bc1efca9b72026bd6ffa34fc489f3a7b3291e",
}

OFFICIAL_NAMES = {"train": "train2014", "val": "val2014", "test": "test2015", "test-dev": "test-dev2015"}
TASK_NAMES = {"open_ended": "OpenEnded", "multiple_choice": "MultipleChoice"}


class VQA(Benchmark):
    title = "VQA v1"
    scoring = "vqa"
    folder_name = "vqa"
    prefix = ""
    tasks: tuple[Task, ...] = ("open_ended", "multiple_choice")
    image_counts: ClassVar = {
        "train": coco.PICTURES["train2014"],
        "val1": coco.PICTURES["val2014"] // 2,
        "val2": coco.PICTURES["val2014"] // 2,
        "test": coco.PICTURES["test2015"],
        "test-dev": 20_288,
    }

    def __init__(
        self, data_dir: Path, train_on: str = "train", task: Task = "open_ended", halves: bool = False
    ) -> None:
        super().__init__(data_dir, train_on)
        check_option("task", task, self.tasks)
        check_option("halves", halves, (True, False))
        self.task = task
        self.halves = halves
        self.folder = self.data_dir / self.folder_name
        self.images = coco.CocoImages(self.data_dir)

    @property
    def splits(self) -> tuple[str, ...]:
        if not self.trains_on_val:
            return ("train", "val", "test", "test-dev", "val1", "val2")
        return ("train", "test", "test-dev", *(("val2",) if self.halves else ()))

    def parts(self, split: str) -> list[str]:
        """What the split is made of: official parts, or the halves `val1` and `val2`."""
        if split == "train" and self.trains_on_val:
            return ["train", *self.parts("val")]
        return [{"val": "val1", "test": "val2"}.get(split, split) if self.halves else split]

    def is_divided(self, split: str) -> bool:
        return any(part in ("val1", "val2") for part in self.parts(split))

    def question_sources(self, split: str) -> dict[Path, Source]:
        sources = {}
        for part in map(_whole, self.parts(split)):
            sources[self._questions_file(part, split)] = self._source("Questions", part)
            if part in ("train", "val"):
                sources[self._annotations_file(part)] = self._source("Annotations", part)
        return sources

    def image_sources(self, split: str) -> dict[Path, Source]:
        return {k: v for part in self.parts(split) for k, v in self.images.sources(_coco_part(part)).items()}

    def count_images(self, splits: Sequence[str]) -> int:
        parts = {part for split in splits for part in self.parts(split)}
        if "val" in parts:
            parts |= {"val1", "val2"}
        if "test" in parts:  # which includes it
            parts.discard("test-dev")
        return sum(count for part, count in self.image_counts.items() if part in parts)

    def image_path(self, image: str) -> Path:
        return self.images.path(image)

    def read(self, split: str) -> list[Example]:
        self.check_split(split)
        examples = []
        for part in self.parts(split):
            whole = self._read_part(_whole(part), split)
            if part in ("val1", "val2"):
                second = hold_out((example.image for example in whole), 0.5)
                whole = [example for example in whole if (example.image in second) == (part == "val2")]
            examples += whole
        return examples

    def _read_part(self, part: str, split: str) -> list[Example]:
        labels: dict[int, dict[str, Any]] | None = None
        if part in ("train", "val"):
            with parsing(path := self._annotations_file(part)):
                labels = dict(read_json(path, _compact_annotation)["annotations"])
        images = _coco_part(part)
        with parsing(path := self._questions_file(part, split)):
            questions = read_json(path, _compact_question)["questions"]
            ids = {question[0] for question in questions}
            if len(ids) != len(questions):
                raise ValueError("a question_id is repeated")
            if labels is not None and (unpaired := ids ^ labels.keys()):
                other = self._annotations_file(part).name
                raise ValueError(
                    f"{len(unpaired):,} ids, such as {min(unpaired)}, are only in it or in {other}"
                )
            return [
                Example(
                    question_id,
                    intern(coco.image_id(images, image)),
                    text,
                    choices=choices,
                    **(labels.pop(question_id) if labels is not None else {}),
                )
                for question_id, image, text, choices in questions
            ]

    def _questions_file(self, part: str, split: str) -> Path:
        def file(task: Task) -> Path:
            name = f"{self.prefix}{TASK_NAMES[task]}_mscoco_{OFFICIAL_NAMES[part]}_questions.json"
            return locate(self.folder / name, self.folder / "Questions" / name)

        # v1's multiple-choice file is the open-ended one plus candidates, so it gives both scores.
        if split != "train" and "multiple_choice" in self.tasks and file("multiple_choice").is_file():
            return file("multiple_choice")
        return file(self.task)

    def _annotations_file(self, part: str) -> Path:
        name = f"{self.prefix}mscoco_{OFFICIAL_NAMES[part]}_annotations.json"
        return locate(self.folder / name, self.folder / "Annotations" / name)

    def _source(self, kind: str, part: str) -> Source:
        archive = f"{self.prefix}{kind}_{part.removesuffix('-dev').title()}"
        return Source(f"{HOME}{archive}_mscoco.zip", self.folder, f"sha256:{SHA256[archive]}")


class VQA2(VQA):
    title = "VQA v2"
    folder_name = "vqa2"
    prefix = "v2_"
    tasks = ("open_ended",)
    image_counts: ClassVar = VQA.image_counts | {"test-dev": 36_807}


def _whole(part: str) -> str:
    return "val" if part in ("val1", "val2") else part


def _coco_part(part: str) -> str:
    return OFFICIAL_NAMES[_whole(part).removesuffix("-dev")]


# These shrink each record as it is parsed: v2's 4.4 million answer records would take gigabytes as dicts.
def _compact_annotation(record: dict[str, Any]) -> Any:
    if "answer" in record:
        return intern(record["answer"])
    if "question_id" not in record:
        return record
    return int(record["question_id"]), {
        "answer": intern(record["multiple_choice_answer"]),
        "answers": tuple(record["answers"]),
        "question_type": intern(record["question_type"]),
        "answer_type": intern(record["answer_type"]),
    }


def _compact_question(record: dict[str, Any]) -> Any:
    if "question_id" not in record:
        return record
    choices = tuple(map(intern, record.get("multiple_choices", ())))
    return int(record["question_id"]), int(record["image_id"]), intern(record["question"]), choices
