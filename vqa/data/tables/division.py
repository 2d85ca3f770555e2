"""One table into training, validation and test questions, with a picture's or group's in one of them."""

from dataclasses import dataclass

from vqa.data.splitting import check_fold, hold_out, in_fold
from vqa.data.tables.question_table import Entry
from vqa.data.tables.selection import SPLITS
from vqa.errors import VQAError


@dataclass(frozen=True)
class Division:
    val_fraction: float
    test_fraction: float
    fold: int | None
    folds: int

    def __post_init__(self) -> None:
        shares = (self.val_fraction, self.test_fraction)
        if not all(isinstance(share, int | float) and share >= 0 for share in shares) or sum(shares) >= 1:
            raise VQAError(
                "data.val_fraction and data.test_fraction must be 0 or more, and add up to less than 1."
            )
        check_fold(self.fold, self.folds)

    def divide(self, entries: list[Entry]) -> dict[str, list[Entry]]:
        is_marked = entries[0].split is not None
        if is_marked:
            parts = {split: [entry for entry in entries if entry.split == split] for split in SPLITS}
        elif not has_answers(entries):
            return {"train": [], "val": [], "test": entries}
        else:
            train, test = _divide(entries, self.test_fraction)
            parts = {"train": train, "val": [], "test": test}
        if self.fold is not None:
            pool = sorted(parts["train"] + parts["val"], key=lambda entry: entry.position)
            parts["train"], parts["val"] = _part(pool, in_fold(_groups(pool), self.fold, self.folds))
        elif not parts["val"]:
            share_left = 1 if is_marked else 1 - self.test_fraction
            parts["train"], parts["val"] = _divide(parts["train"], self.val_fraction / share_left)
        return parts


def has_answers(entries: list[Entry]) -> bool:
    return any(entry.example.answer is not None for entry in entries)


def _group_of(entry: Entry) -> str:
    return entry.group or entry.example.image


def _groups(entries: list[Entry]) -> set[str]:
    return set(map(_group_of, entries)) - {""}  # rows without a picture are left out later


def _divide(entries: list[Entry], fraction: float) -> tuple[list[Entry], list[Entry]]:
    return _part(entries, hold_out(_groups(entries), fraction))


def _part(entries: list[Entry], held_out: set[str]) -> tuple[list[Entry], list[Entry]]:
    kept = [entry for entry in entries if _group_of(entry) not in held_out]
    return kept, [entry for entry in entries if _group_of(entry) in held_out]
