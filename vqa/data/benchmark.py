"""What the published data sets share: how splits are made of official parts, and how files are found."""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from vqa.data.dataset import Dataset, check_option
from vqa.data.download import Source, fetching
from vqa.data.download.source import count_image_files, is_present
from vqa.data.example import Example
from vqa.data.splitting import hold_out
from vqa.errors import VQAError

log = logging.getLogger(__name__)


class Benchmark(Dataset):
    """A data set whose files have official names and addresses."""

    title: str
    image_counts: ClassVar[dict[str, int]]  # of each official part

    def __init__(self, data_dir: Path, train_on: str = "train") -> None:
        check_option("train_on", train_on, ("train", "train+val"))
        self.data_dir = Path(data_dir)
        self.trains_on_val = train_on == "train+val"

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "test") if self.trains_on_val else ("train", "val", "test")

    @property
    def is_public(self) -> bool:
        return type(self).__module__.startswith("vqa.data.")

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
        fetching.require(self.title, self.data_dir, lambda: self._missing(splits, images, download), download)

    def check_room(
        self, splits: Sequence[str], images: bool, cache_dir: Path, cache_bytes: Callable[[int], int]
    ) -> None:
        missing = self._missing(splits, images, download=True)
        # Images that are here may be cached already, and extraction checks for those that are not.
        arriving = self.count_images(
            [split for split in splits if missing.keys() & self.image_sources(split)]
        )
        cache = fetching.Need("cache_dir", cache_dir, cache_bytes(arriving) if arriving else 0)
        fetching.check_room(missing, self.data_dir, cache)

    def _missing(self, splits: Sequence[str], images: bool, download: bool) -> dict[Path, Source]:
        missing: dict[Path, Source] = {}
        folders: dict[Path, Source] = {}
        for split in splits:
            self.check_split(split)
            sources = self.question_sources(split)
            missing |= {path: source for path, source in sources.items() if not path.is_file()}
            folders |= self.image_sources(split) if images else {}
        for folder, source in folders.items():
            held = count_image_files(folder)
            if held >= source.pictures:
                continue
            if held and not download and not source.on_disk(self.data_dir):  # it may be a chosen subset
                share = f"{held:,} of its {source.pictures:,} pictures"
                log.info("%s holds %s. If the questions need more, add download=true.", folder, share)
            elif not held or not self._serves_questions(folder, splits):
                missing[folder] = source
        return missing

    def _serves_questions(self, folder: Path, splits: Sequence[str]) -> bool:
        """Whether the folder is known to have every image that is asked about. This reads the questions."""
        served = [split for split in splits if folder in self.image_sources(split)]
        if not all(path.is_file() for split in served for path in self.question_sources(split)):
            return False
        paths = map(self.image_path, {example.image for split in served for example in self.read(split)})
        return all(path.is_file() for path in paths if path.parent == folder)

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

    def is_divided(self, split: str) -> bool:
        return split != "test" and not self.trains_on_val

    def count_images(self, splits: Sequence[str]) -> int:
        train = self.image_counts["train"]
        held = 0 if self.trains_on_val else round(self.val_fraction * train)
        counts = {"train": train - held, "val": held, "test": self.image_counts["test"]}
        return sum(count for split, count in counts.items() if split in splits)

    @abstractmethod
    def read_part(self, part: str) -> list[Example]:
        """All of the official `train` or `test`, with positions as ids."""

    def read(self, split: str) -> list[Example]:
        self.check_split(split)
        examples = self.read_part(self.part(split))
        if split == "test" or self.trains_on_val:
            return examples
        held = self.held_out({example.image for example in examples})
        return [example for example in examples if (example.image in held) == (split == "val")]

    def held_out(self, images: set[str]) -> set[str]:
        return hold_out(images, self.val_fraction)


def locate(*places: Path) -> Path:
    """The first place that holds something; else the first, which is where a download puts it."""
    return next(filter(is_present, places), places[0])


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
