"""What a data set must provide: its files, its examples and the name of its official score."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from vqa.data.example import Example

Scoring = Literal["exact", "wups", "vqa", "visual7w", "custom"]
Task = Literal["open_ended", "multiple_choice"]


class Dataset(ABC):
    """Built from `data_dir` and the keys of its YAML file. Building one reads nothing."""

    scoring: Scoring = "exact"
    task: Task = "open_ended"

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

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:  # noqa: B027
        """Fetch what is missing if `download`, else raise a `VQAError` that says how to get it."""
