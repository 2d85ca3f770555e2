"""What a data set must provide: its files, its examples and how they are scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from vqa.data.example import Example
from vqa.errors import VQAError
from vqa.metrics.scoring import BUILT_IN, Scoring

Task = Literal["open_ended", "multiple_choice"]
TASKS: tuple[Task, ...] = ("open_ended", "multiple_choice")


class Dataset(ABC):
    """Built from `data_dir` and the keys of its YAML file. Building one reads nothing."""

    scoring: Scoring | str = "exact"  # its own, or the name of a built-in one
    task: Task = "open_ended"
    ordered_choices = False  # whether `Example.choices` are in their published order, so that B is the second
    # `open_dataset` sets these before anything is read.
    cache_dir: Path | None = None  # where it may keep what it derives from its files
    skip_bad_images = False

    @property
    @abstractmethod
    def splits(self) -> tuple[str, ...]:
        """The splits on offer. Training reads `train`, and `val` if it is among them."""

    @abstractmethod
    def files(self, split: str) -> list[Path]:
        """Every file that `read(split)` depends on. Their digests key the cache of parsed questions."""

    @abstractmethod
    def read(self, split: str) -> list[Example]:
        """The split's examples, the same on every call and for every seed."""

    @abstractmethod
    def image_path(self, image: str) -> Path:
        """The file of `Example.image`."""

    @property
    def is_public(self) -> bool:
        """Whether this is a built-in public benchmark. A user's subclass of one may read other files."""
        return False

    def is_divided(self, split: str) -> bool:
        """Whether this package drew the split, as opposed to the user or the benchmark's authors."""
        return False

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:  # noqa: B027
        """Fetch what is missing if `download`, else raise a `VQAError` that says how to get it."""

    def count_images(self, splits: Sequence[str]) -> int | None:
        """How many images the splits have as published, with no file on disk. None if that is unknown."""
        return None

    def check_room(  # noqa: B027
        self, splits: Sequence[str], images: bool, cache_dir: Path, cache_bytes: Callable[[int], int]
    ) -> None:
        """Before a download, say what disk it needs and raise a `VQAError` if that is too much.

        `cache_bytes` gives what the features of so many images will take in `cache_dir`.
        """

    def fingerprint(self, split: str) -> str:
        """Stands for whatever `read(split)` depends on beside the settings and `files(split)`."""
        return ""

    def notes(self, split: str) -> dict[str, int]:
        """Counts that `metrics.json` holds beside the split's scores."""
        return {}


def check_option(key: str, value: object, options: Sequence[object]) -> None:
    if value not in options:
        *others, last = (str(option).lower() for option in options)
        raise VQAError(f"data.{key} must be {', '.join(others)}{' or ' * bool(others)}{last}, not {value!r}.")


def scoring_of(dataset: Dataset) -> Scoring:
    scoring = dataset.scoring
    if isinstance(scoring, Scoring):
        return scoring
    if not isinstance(scoring, str) or scoring not in BUILT_IN:
        raise VQAError(
            f"{type(dataset).__name__}.scoring is {scoring!r}. "
            f"Set it to one of {', '.join(BUILT_IN)}, or to a vqa.metrics.Scoring."
        )
    return BUILT_IN[scoring]
