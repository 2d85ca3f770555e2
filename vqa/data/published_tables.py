"""A published data set whose files are tables: `data=custom` with its keys filled in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqa.data.custom import CustomDataset
from vqa.data.dataset import check_option
from vqa.data.splitting import check_fold
from vqa.errors import VQAError
from vqa.metrics.scoring import table_scoring


class PublishedTables(CustomDataset):
    title: str
    home_page: str  # where a user gets the files
    answer_rule = "phrase"
    path_keys = ()

    def __init__(
        self, tables: dict[str, Path], images: Path, train_on: str, fold: int | None, folds: int, **keys: Any
    ) -> None:
        check_option("train_on", train_on, ("train", "train+val"))
        check_fold(fold, folds, train_on)
        self.trains_on_val = train_on == "train+val"
        self.images = images
        is_pooled = self.trains_on_val or fold is not None
        super().__init__(
            images,
            images=images,
            train=[tables["train"], tables["val"]] if is_pooled else tables["train"],
            val=None if is_pooled else tables["val"],
            test=tables["test"],
            val_fraction=0,
            fold=fold,
            folds=folds,
            reader_version=1,  # the folds that the published figures were measured on
            **keys,
        )
        overlaps = ("token_f1", "token_recall")
        self.scoring = table_scoring(self.answer_rule, counts_votes=False, broken_down=overlaps)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "test") if self.trains_on_val else ("train", "val", "test")

    @property
    def is_public(self) -> bool:
        return type(self).__module__.startswith("vqa.data.")

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:
        if unknown := [split for split in splits if split not in self.splits]:
            raise VQAError(f"{self.title} has no split {unknown[0]!r}. Choose from {', '.join(self.splits)}.")
        needed = [file for split in splits for file in self.files(split)] + [self.images] * images
        if missing := "".join(f"\n  {path}" for path in needed if not path.exists()):
            raise VQAError(
                f"{self.title} is missing:{missing}\nIt cannot be downloaded from here. Unpack it from "
                f"{self.home_page}, or set data_dir=DIR (or VQA_DATA_DIR) to where it is."
            )
        super().require(splits, images, download)


def find_file(folder: Path, *names: str) -> Path:
    """A file with one of the names, in any case, in the folder or as archives unpack below it."""
    wanted = {name.casefold() for name in names}
    for pattern in ("*", "*/*", "*/*/*"):
        if found := sorted(path for path in folder.glob(pattern) if path.name.casefold() in wanted):
            return found[0]
    return folder / names[0]
