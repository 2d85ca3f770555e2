"""The user's own questions and pictures, and their division into splits."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from vqa.data.dataset import Dataset, Task
from vqa.data.example import Example, QuestionId
from vqa.data.splitting import hold_out
from vqa.data.tables.image_folder import ImageFolder
from vqa.data.tables.question_table import Entry, TableFormat
from vqa.errors import VQAError

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
LARGE_BYTES = 16 * 2**20


def read_examples(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    sheet: str | None = None,
) -> list[Example]:
    """Every row of a table, whatever its split. `ImageFolder.find` gives the file of each image."""
    table = TableFormat(columns or {}, separator, encoding, sheet)
    return [entry.example for entry in table.read(Path(path))]


class CustomDataset(Dataset):
    """One main table (`questions` or `train`) is divided; a `val` or `test` table replaces that split."""

    scoring = "custom"
    path_keys = ("questions", "images", "train", "val", "test")

    def __init__(
        self,
        data_dir: Path,
        questions: str | None = None,
        images: str | None = None,
        train: str | None = None,
        val: str | None = None,
        test: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        task: Task = "open_ended",
        separator: str | None = None,
        encoding: str = "utf-8",
        sheet: str | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        fold: int | None = None,
        folds: int = 5,
    ) -> None:
        if questions is not None and train is not None:
            raise VQAError("data.questions and data.train both name the training questions. Set one to null.")
        if task not in ("open_ended", "multiple_choice"):
            raise VQAError(f"data.task={task} is not known. Use open_ended or multiple_choice.")
        _check_shares(val_fraction, test_fraction, fold, folds)
        self.task = task
        self._main = _path(train if questions is None else questions)
        self._separate = {
            split: path for split, name in (("val", val), ("test", test)) if (path := _path(name))
        }
        if self._main is None and not self._separate:
            raise VQAError("data=custom needs your files: add data.questions=FILE data.images=DIR.")
        self._folder = ImageFolder(root) if (root := _path(images)) else None
        # Hydra reads a header or a sheet named 2024 as a number.
        renamed = {role: str(name) for role, name in (columns or {}).items() if name is not None}
        self._format = TableFormat(renamed, _string(separator), str(encoding), _string(sheet))
        self._val_fraction = 0 if val is not None else val_fraction
        # Not affected by `test`, so that predicting on a new file leaves a trained run's splits as they were.
        self._test_fraction = test_fraction if train is None else 0
        self._whole = questions is not None
        self._fold, self._folds = fold, folds
        self._entries: dict[str, list[Entry]] = {}
        self._postponed: tuple[Sequence[str], bool] | None = None

    @property
    def splits(self) -> tuple[str, ...]:
        offered = set(self._separate)
        if self._main is not None:
            offered.add("train")
            # Where it can, this reads nothing: a checkpoint's training table may be on another machine.
            held_out = {"val": self._val_fraction > 0 or self._fold is not None, "test": self._whole}
            for split, certain in held_out.items():
                if split not in offered and (certain or (self._main.is_file() and self._divided[split])):
                    offered.add(split)
        return tuple(split for split in SPLITS if split in offered)

    def files(self, split: str) -> list[Path]:
        return [self._source(split)]

    def read(self, split: str) -> list[Example]:
        if self._postponed:
            postponed, self._postponed = self._postponed, None
            self._inspect(*postponed)
        if split not in self._entries:
            entries = self._load(split)
            self._check(split, entries)
            self._entries[split] = entries
        return [entry.example for entry in self._entries[split]]

    def image_path(self, image: str) -> Path:
        return self._folder.find(image) if self._folder else Path(image)

    def require(self, splits: Sequence[str], images: bool, download: bool) -> None:
        if "train" in splits and self._fold is not None and "val" in self._separate:
            raise VQAError("data.fold and data.val both choose the validation questions. Set one to null.")
        if images and self._folder and not self._folder.root.is_dir():
            raise VQAError(f"data.images: {self._folder.root} is not a folder.")
        tables = {self._source(split) for split in splits}
        if all(map(Path.is_file, tables)) and sum(path.stat().st_size for path in tables) > LARGE_BYTES:
            # Reading takes seconds, and a later start finds these questions parsed in the cache.
            self._postponed = (splits, images)
        else:
            self._inspect(splits, images)

    def _inspect(self, splits: Sequence[str], images: bool) -> None:
        examples = [example for split in splits for example in self.read(split)]
        if images:
            self._check_image_names({example.image for example in examples})
        if "train" in splits and "test" in self._separate and self._divided["test"]:
            log.warning(
                f"The {len(self._divided['test']):,} test questions of {self._main} are not used, as "
                "data.test takes their place. To hold none out, use data.train in place of data.questions."
            )
        self._report_shared_pictures(splits, compare_files=images)

    def _source(self, split: str) -> Path:
        if split not in SPLITS:
            raise VQAError(f"data=custom has no split {split!r}. Use train, val or test.")
        path = self._separate.get(split, self._main)
        if path is None:
            raise VQAError(f"There is no table for the {split} split. Add data.{split}=FILE.")
        return path

    def _load(self, split: str) -> list[Entry]:
        path = self._source(split)
        if split not in self._separate:
            return self._divided[split]
        return self._format.read(path, strict=False)

    @cached_property
    def _divided(self) -> dict[str, list[Entry]]:
        entries = self._format.read(self._source("train"), divided=True)
        if entries[0].split is not None:
            parts = {split: [entry for entry in entries if entry.split == split] for split in SPLITS}
        elif not _has_answers(entries):
            return {"train": [], "val": [], "test": entries}
        else:
            train, test = _divide(entries, self._test_fraction)
            parts = {"train": train, "val": [], "test": test}
        if self._fold is not None:
            pool = sorted(parts["train"] + parts["val"], key=lambda entry: entry.row)
            parts["train"], parts["val"] = _divide_at_fold(pool, self._fold, self._folds)
        elif not parts["val"]:
            share_left = 1 - self._test_fraction if entries[0].split is None else 1
            parts["train"], parts["val"] = _divide(parts["train"], self._val_fraction / share_left)
        return parts

    def _check(self, split: str, entries: list[Entry]) -> None:
        path = self._source(split)
        answered = _has_answers(entries or [entry for part in self._divided.values() for entry in part])
        if split != "test" and not answered:
            raise VQAError(
                f"{path} has no answers, so it can only be predicted on, with split=test. "
                "If its answers are under another header, name it with data.columns.answer=NAME."
            )
        if not entries:
            raise VQAError(
                f"{path} leaves no questions for the {split} split. Mark some rows `{split}` in a split "
                f"column, add more images or groups, or give the split its own table with data.{split}=FILE."
            )
        rows: dict[QuestionId, int] = {}
        for example, row, _, _ in entries:
            if answered and example.answer is None:
                raise VQAError(f"{path}, row {row}: the answer is empty. Fill it in, or remove the row.")
            if self.task == "multiple_choice" and not example.choices:
                raise VQAError(
                    f"{path}, row {row}: it has no choices. Add them, or use data.task=open_ended."
                )
            if (first := rows.setdefault(example.question_id, row)) != row:
                raise VQAError(
                    f"{path}, row {row}: question_id {example.question_id} is also on row {first}. "
                    "Give each question its own, and put a question's answers in one list."
                )

    def _check_image_names(self, images: set[str]) -> None:
        if address := min((image for image in images if "://" in image), default=None):
            raise VQAError(f"The image {address} is an address. Download the pictures, and list their files.")
        if self._folder is None and not all(Path(image).is_absolute() for image in images):
            raise VQAError("Add data.images=DIR, the folder that holds the pictures.")

    def _report_shared_pictures(self, asked: Sequence[str], compare_files: bool) -> None:
        splits_of = defaultdict(set)
        for split in SPLITS:
            if split == "test" and split in self._separate and split not in asked:
                continue  # training never opens a test table
            try:
                entries = self._entries.get(split) or self._load(split)
            except VQAError:
                continue  # a split that this run does not use; its faults are reported when one does
            for entry in entries if _has_answers(entries) else ():
                splits_of[entry.example.image].add(split)
        copies = (self._folder or ImageFolder(Path())).copies(splits_of) if compare_files else []
        copied = {image for names in copies for image in names}
        shared = []
        for names in [[image] for image in splits_of if image not in copied] + copies:
            splits = [split for split in SPLITS if any(split in splits_of[image] for image in names)]
            if len(splits) > 1:
                shared.append(f"{' = '.join(names[:4])} ({', '.join(splits)})")
        if shared:
            log.warning(
                f"The same picture is in more than one split, which flatters the scores "
                f"({len(shared):,} in all): {'; '.join(shared[:10])}{'; ...' if len(shared) > 10 else ''}. "
                "Give a picture's questions one split, or one group."
            )


def _string(value: object) -> str | None:
    return None if value is None else str(value)


def _path(value: object) -> Path | None:
    return None if value is None else Path(str(value)).expanduser()


def _check_shares(val_fraction: float, test_fraction: float, fold: int | None, folds: int) -> None:
    shares = (val_fraction, test_fraction)
    if not all(isinstance(share, int | float) and share >= 0 for share in shares) or sum(shares) >= 1:
        raise VQAError(
            "data.val_fraction and data.test_fraction must be 0 or more, and add up to less than 1."
        )
    if not isinstance(folds, int) or folds < 2:
        raise VQAError(f"data.folds={folds} must be a whole number, 2 or more.")
    if fold is not None and not (isinstance(fold, int) and 0 <= fold < folds):
        raise VQAError(f"data.fold={fold} must be from 0 to {folds - 1}, as data.folds={folds}.")


def _has_answers(entries: list[Entry]) -> bool:
    return any(entry.example.answer is not None for entry in entries)


def _group_of(entry: Entry) -> str:
    return entry.group or entry.example.image


def _divide(entries: list[Entry], fraction: float) -> tuple[list[Entry], list[Entry]]:
    return _part(entries, hold_out(map(_group_of, entries), fraction))


def _divide_at_fold(entries: list[Entry], fold: int, folds: int) -> tuple[list[Entry], list[Entry]]:
    groups = set(map(_group_of, entries))
    # A larger share holds out the same groups and more, so the differences are disjoint.
    up_to_here = groups if fold + 1 == folds else hold_out(groups, (fold + 1) / folds)
    return _part(entries, up_to_here - hold_out(groups, fold / folds))


def _part(entries: list[Entry], held_out: set[str]) -> tuple[list[Entry], list[Entry]]:
    kept = [entry for entry in entries if _group_of(entry) not in held_out]
    return kept, [entry for entry in entries if _group_of(entry) in held_out]
