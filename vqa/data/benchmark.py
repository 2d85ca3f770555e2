"""What the published data sets share: how splits are made of official parts, and how files are found."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vqa.data import download as downloads
from vqa.data.dataset import Dataset
from vqa.data.download import Source
from vqa.data.example import Example
from vqa.data.splitting import hold_out
from vqa.errors import VQAError


class Benchmark(Dataset):
    """A data set whose files have official names and addresses."""

    title: str

    def __init__(self, data_dir: Path, train_on: str = "train") -> None:
        check_option("train_on", train_on, ("train", "train+val"))
        self.data_dir = Path(data_dir)
        self.trains_on_val = train_on == "train+val"

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "test") if self.trains_on_val else ("train", "val", "test")

    @abstractmethod
    def question_sources(self, split: str) -> dict[Path, Source]:
        """The split's question and answer files, each with its origin."""

    @abstractmethod
    def image_sources(self, split: str) -> dict[Path, Source]:
        """The split's image folders, each with its origin."""

    def files(self, split: str) -> list[Path]:
        self.check_split(split)
        return list(self.question_sources(split))

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:
        def needs() -> dict[Path, Source]:
            paths: dict[Path, Source] = {}
            for split in splits:
                self.check_split(split)
                paths |= self.question_sources(split) | (self.image_sources(split) if images else {})
            return paths

        downloads.require(self.title, self.data_dir, needs, download)

    def check_split(self, split: str) -> None:
        if split not in self.splits:
            trained_on = self.trains_on_val and split in ("val", "val1", "val2")
            why = " with data.train_on=train+val" if trained_on else ""
            raise VQAError(f"{self.title} has no split {split!r}{why}. Choose from {', '.join(self.splits)}.")


class TrainTestBenchmark(Benchmark):
    """A benchmark published without a validation split: some training images are held out as one."""

    def __init__(self, data_dir: Path, train_on: str = "train", val_fraction: float = 0.1) -> None:
        super().__init__(data_dir, train_on)
        if not isinstance(val_fraction, int | float) or not 0 < val_fraction < 1:
            raise VQAError(
                f"data.val_fraction must lie between 0 and 1, not {val_fraction!r}. "
                "To hold nothing out, use data.train_on=train+val."
            )
        self.val_fraction = val_fraction

    @staticmethod
    def part(split: str) -> str:
        """The official part that holds the split."""
        return "test" if split == "test" else "train"

    @abstractmethod
    def read_part(self, part: str) -> list[Example]:
        """All of the official `train` or `test`, with positions as ids."""

    def read(self, split: str) -> list[Example]:
        self.check_split(split)
        examples = self.read_part(self.part(split))
        if split == "test" or self.trains_on_val:
            return examples
        held = hold_out((example.image for example in examples), self.val_fraction)
        return [example for example in examples if (example.image in held) == (split == "val")]


def check_option(key: str, value: object, options: Sequence[object]) -> None:
    if value not in options:
        allowed = " or ".join(str(option).lower() for option in options)
        raise VQAError(f"data.{key} must be {allowed}, not {value!r}.")


def locate(*places: Path) -> Path:
    """The first place that holds something; else the first, which is where a download puts it."""
    return next(filter(downloads.is_present, places), places[0])


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report a failure to read or understand an official file as the user's problem, by name."""
    try:
        yield
    except OSError as error:
        raise VQAError(
            f"Cannot read {path}: {error.strerror}. Check data_dir, or add download=true."
        ) from error
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise VQAError(
            f"{path} is damaged or not the official file: {cause}. "
            "Replace it, or delete it and add download=true."
        ) from error


def read_lines(path: Path) -> list[str]:
    with parsing(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    with parsing(path):
        return json.loads(path.read_text(encoding="utf-8-sig"), object_hook=object_hook)
